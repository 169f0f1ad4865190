"""Renders a transcript as a table: segments as TSV, or speaker turns as RTTM."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePath

from audiopy.output.text_units import normalize_whitespace, split_into_units
from audiopy.tasks import Segment, Transcript

_MAX_TURN_PAUSE_SECONDS = 0.5


def render_tsv(segments: Sequence[Segment]) -> str:
    """Return a header, and a row for each of `segments` that has text."""
    table, columns = io.StringIO(), ["start", "end", "text", "speaker"]
    column_count = len(columns) - all(segment.speaker is None for segment in segments)
    rows: Iterator[Sequence[object]] = (
        [round(1000 * segment.start), round(1000 * segment.end), text, _escape_cell(segment.speaker or "")]
        for segment in segments
        if (text := _escape_cell(segment.text))
    )
    csv.writer(table, "excel-tab", lineterminator="\n").writerows(row[:column_count] for row in chain([columns], rows))
    return table.getvalue()


def render_rttm(transcript: Transcript) -> str:
    """Return a line for each speaker turn of `transcript`, in order of time: the diarizer's, or else its words'."""
    file_id = _escape_field(PurePath(transcript.source or "").stem) or "audio"
    return "".join(
        f"SPEAKER {file_id} 1 {start:.3f} {end - start:.3f} <NA> <NA> {_escape_field(speaker) or '<NA>'} <NA> <NA>\n"
        for start, end, speaker in transcript.speaker_turns or sorted(_iter_turns(transcript.segments))
    )


def _iter_turns(segments: Sequence[Segment]) -> Iterator[tuple[float, float, str]]:
    """Yield the start, end and speaker of each run of one speaker's words that has no long pause."""
    open_turns: dict[str, tuple[float, float]] = {}
    for unit in sorted(split_into_units(segments), key=lambda unit: unit.start):
        speaker = unit.speaker or ""
        start, end = open_turns.get(speaker, (unit.start, unit.end))
        if unit.start - end > _MAX_TURN_PAUSE_SECONDS:
            yield start, end, speaker
            start = unit.start
        open_turns[speaker] = start, max(end, unit.end)
    yield from ((start, end, speaker) for speaker, (start, end) in open_turns.items())


def _escape_cell(text: str) -> str:
    text = normalize_whitespace(text)
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text  # prevents formula injection


def _escape_field(text: str) -> str:
    return normalize_whitespace(text).replace(" ", "_")  # RTTM separates fields with spaces, and has no quoting
