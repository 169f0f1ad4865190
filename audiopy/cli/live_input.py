"""Opens stdin or the microphone for the `transcribe` subcommand."""

import sys
from threading import Event

from audiopy.audio import AudioSource
from audiopy.audio.capture import open_microphone, open_pipe
from audiopy.cli.options import Flags
from audiopy.cli.output import print_message


def open_live_input(flags: Flags, stop_event: Event) -> AudioSource:
    """The microphone if `flags` select it, or else stdin. Reading ends when `stop_event` is set."""
    if not flags["microphone"]:
        return open_pipe(sys.stdin.fileno(), "stdin", flags["rate"], flags["channels"], stop_event)
    source = open_microphone(flags["channels"], stop_event)
    print_message("listening; press Ctrl-C to stop")
    return source
