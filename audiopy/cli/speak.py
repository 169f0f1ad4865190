"""The `speak` subcommand. Slow imports are deferred until the arguments have been parsed."""

import codecs
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from audiopy.cli.completion import complete_path
from audiopy.cli.exit_status import describe_failure
from audiopy.cli.loading import load_model
from audiopy.cli.options import (
    AUDIO_OUTPUT_HELP,
    TTS_SHORTHANDS,
    Flags,
    add_model_options,
    add_voice_option,
    parse_request_options,
)
from audiopy.cli.output import is_stdout, print_metrics, print_problems, print_values, write_stdout
from audiopy.errors import AudioError, AudiopyError, OptionError


@click.command("speak")
@click.argument("text")
@add_voice_option
@click.option("--out", metavar="FILE", shell_complete=complete_path, required=True, help=AUDIO_OUTPUT_HELP)
@add_model_options(*TTS_SHORTHANDS)
def run_speak(**flags: Any) -> None:
    """Say TEXT. With - it is read from stdin as it arrives."""
    speak_text(flags, prints_summary=False)


def speak_text(flags: Flags, *, prints_summary: bool) -> None:
    """Synthesize the text in `flags`. With `prints_summary`, print key=value lines after writing a file."""
    from audiopy.audio import check_destination, encode_pcm16

    options = parse_request_options(flags)
    output_path, is_raw = Path(flags["out"]), is_stdout(Path(flags["out"]))
    if not flags["text"].strip():
        raise OptionError("the text is empty")
    if not is_raw:
        check_destination(output_path)
        if output_path.exists() and any(
            Path(voice).exists() and output_path.samefile(voice) for voice in flags["voice"]
        ):
            raise AudioError(f"{output_path}: it is also the voice, which would be overwritten")
    model, load_ms = load_model(flags, "tts", options)
    text = _read_stdin_text() if flags["text"] == "-" else flags["text"]
    speech = model.speak_stream(text, voice=list(flags["voice"]), **model.resolve_options("tts", options))

    if is_raw:
        for block in speech:
            write_stdout(encode_pcm16(block))
    else:
        speech.save(output_path)
        if prints_summary:
            print_values({"family": model.spec.family, "task": "tts", "mode": "offline", "audio_out": output_path})
            print_problems(speech.problems)
    if flags["metrics"]:
        print_metrics(speech.metrics, load_ms, model.threads, to_stderr=is_raw)
    if failure := describe_failure("stdout" if is_raw else output_path, "speech", speech.problems):
        raise AudiopyError(failure)


def _read_stdin_text() -> Iterator[str]:
    try:
        yield from codecs.iterdecode(iter(partial(os.read, sys.stdin.fileno(), 4096), b""), "utf-8")
    except UnicodeError as error:
        raise OptionError("stdin: the text is not UTF-8") from error
