"""Displays and renames the speakers of a transcript."""

import re
from collections.abc import Mapping
from dataclasses import replace

from audiopy.errors import OptionError
from audiopy.output.text_units import normalize_whitespace
from audiopy.tasks import Transcript

_NUMBERED_LABEL = re.compile(r"\d+(-\d+)*")


def get_display_name(speaker: str) -> str:
    """The name that readers see for the label `speaker`: "Speaker 1" for "1", and a name as it is."""
    return f"Speaker {speaker}" if _NUMBERED_LABEL.fullmatch(speaker) else normalize_whitespace(speaker)


def format_prefix(speaker: str | None) -> str:
    """The text that introduces the words of `speaker`, which is empty for None."""
    return f"{get_display_name(speaker)}: " if speaker else ""


def rename_speakers(transcript: Transcript, speaker_names: Mapping[str, str]) -> Transcript:
    """`transcript` with each label that is a key of `speaker_names` replaced by its value."""
    labels = dict.fromkeys(segment.speaker for segment in transcript.segments if segment.speaker)
    labels |= dict.fromkeys(turn.speaker for turn in transcript.speaker_turns)
    for label, name in speaker_names.items():
        if label not in labels:
            message = f"the transcript has no speaker {label!r}; it has {', '.join(map(repr, labels)) or 'none'}"
            raise OptionError(message, "speaker_names")
        if not (isinstance(name, str) and name.strip()):
            raise OptionError(f"the name for speaker {label!r} must be text, not {name!r}", "speaker_names")
    segments = (
        segment.replace_speaker(speaker_names.get(segment.speaker, segment.speaker)) if segment.speaker else segment
        for segment in transcript.segments
    )
    turns = (turn._replace(speaker=speaker_names.get(turn.speaker, turn.speaker)) for turn in transcript.speaker_turns)
    return replace(transcript, segments=tuple(segments), speaker_turns=tuple(turns))
