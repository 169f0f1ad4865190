"""Writes and reads JSON transcripts, and writes the rows of JSON Lines files."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import msgspec

from audiopy.errors import AudiopyError
from audiopy.tasks import Metrics, Problem, Segment, SpeakerTurn, Transcript, Word

_FORMAT_VERSION = 1
_DECIMAL_COUNT = 3
_MAX_TIME_SECONDS = 1e9
_NO_METRICS = Metrics(0, 0, 0, 0, 0, 0, 0)
_SURROGATES = re.compile(r"[\ud800-\udfff]")  # the undecodable bytes of a file name
_LINE_SEPARATORS = re.compile(r"[\x85\u2028\u2029]")  # JSON allows these in strings, but some readers split at them


class _Document(msgspec.Struct):
    segments: tuple[Segment, ...]
    duration: float
    truncated: bool = False
    language: str | None = None
    problems: tuple[Problem, ...] = ()
    source: str | None = None
    model: str | None = None
    options: dict[str, object] = {}
    speaker_turns: tuple[SpeakerTurn, ...] = ()


def round_transcript(transcript: Transcript) -> Transcript:
    """`transcript` with the precision of its JSON form, so that it renders the same before and after it is saved."""
    return replace(
        transcript,
        segments=tuple(map(_round_segment, transcript.segments)),
        duration=_round_number(transcript.duration),
        speaker_turns=tuple(
            SpeakerTurn(_round_number(start), _round_number(end), speaker)
            for start, end, speaker in transcript.speaker_turns
        ),
    )


def render_json(transcript: Transcript) -> str:
    """Return `transcript`, a result of `round_transcript`, as a JSON document."""
    return _encode_json(_serialize_transcript(transcript), indent=2)


def render_row(transcript: Transcript) -> str:
    """Return `transcript`, a result of `round_transcript`, as one line of JSON."""
    return _encode_json(_serialize_transcript(transcript) | {"error": None})


def render_failure_row(source: str, error: str) -> str:
    """Return a line with the keys of `render_row` for the recording `source`, which failed with `error`."""
    row = _serialize_transcript(Transcript((), 0, True, _NO_METRICS, source=source))
    return _encode_json(row | {"text": None, "duration": None, "error": error})


def render_problems(problems: Sequence[Problem]) -> str:
    """Return `problems` as a JSON array on one line, with the keys that they have in a JSON transcript."""
    return json.dumps([_serialize_problem(problem) for problem in problems])


def read_transcript(path: str | os.PathLike[str]) -> Transcript:
    """Read the JSON transcript at `path`. Its `metrics` are zero, since they are not saved."""
    try:
        fields = json.loads(Path(path).read_bytes())
        if not isinstance(fields, dict) or "format_version" not in fields:
            raise ValueError("it has no format_version")
        if fields["format_version"] != _FORMAT_VERSION:
            raise ValueError(f"its format_version is {fields['format_version']!r}, not {_FORMAT_VERSION}")
        document = msgspec.convert(fields, _Document)
        _validate_times(document)
    except OSError as error:
        raise AudiopyError(f"{path}: cannot be read ({error.strerror})") from error
    except UnicodeError as error:
        raise AudiopyError(f"{path}: not a JSON transcript in UTF-8") from error
    except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        raise AudiopyError(f"{path}: not a valid JSON transcript ({error})") from error
    return Transcript(metrics=_NO_METRICS, **msgspec.structs.asdict(document))


def replace_surrogates(text: str) -> str:
    """`text` with U+FFFD in place of each code point that UTF-8 cannot encode."""
    return _SURROGATES.sub("\N{REPLACEMENT CHARACTER}", text)


def _validate_times(document: _Document) -> None:
    def validate_order(location: str, *times: float) -> None:
        if not all(earlier <= later for earlier, later in pairwise([0, *times, _MAX_TIME_SECONDS])):
            values = ", ".join(map(str, times))
            raise ValueError(f"{location} needs ascending times from 0 to {_MAX_TIME_SECONDS:.0f} s, not {values}")

    validate_order("duration", document.duration)
    for index, turn in enumerate(document.speaker_turns):
        validate_order(f"speaker_turns[{index}]", turn.start, turn.end)
    for index, segment in enumerate(document.segments):
        validate_order(f"segments[{index}]", segment.start, segment.end)
        validate_order(f"segments[{index}].pauses", *chain.from_iterable(segment.pauses))
        for word_index, word in enumerate(segment.words):
            validate_order(f"segments[{index}].words[{word_index}]", word.start, word.end)


def _round_number(value: float) -> float:
    return round(float(value), _DECIMAL_COUNT)


def _round_segment(segment: Segment) -> Segment:
    return replace(
        segment,
        start=_round_number(segment.start),
        end=_round_number(segment.end),
        words=tuple(
            replace(
                word,
                start=_round_number(word.start),
                end=_round_number(word.end),
                probability=_round_number(word.probability),
            )
            for word in segment.words
        ),
        pauses=tuple((_round_number(start), _round_number(end)) for start, end in segment.pauses),
        avg_logprob=None if segment.avg_logprob is None else _round_number(segment.avg_logprob),
    )


def _encode_json(document: Mapping[str, object], indent: int | None = None) -> str:
    text = replace_surrogates(json.dumps(document, ensure_ascii=False, indent=indent))
    return _LINE_SEPARATORS.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def _serialize_transcript(transcript: Transcript) -> dict[str, object]:
    return {
        "format_version": _FORMAT_VERSION,
        "source": transcript.source,
        "model": transcript.model,
        "options": _serialize_option(transcript.options),
        "text": transcript.text,
        "language": transcript.language,
        "duration": transcript.duration,
        "truncated": transcript.truncated,
        "problems": [_serialize_problem(problem) for problem in transcript.problems],
        "segments": [_serialize_segment(segment) for segment in transcript.segments],
    } | ({"speaker_turns": transcript.speaker_turns} if transcript.speaker_turns else {})


def _serialize_option(value: object) -> object:
    """`value` as JSON data. A recording that is not a path, such as an array of samples, becomes None."""
    if isinstance(value, Mapping):
        return {key: _serialize_option(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value if isinstance(value, str | int | float) else None


def _serialize_problem(problem: Problem) -> dict[str, Any]:
    return _list_present_fields(problem) | {"start": _round_number(problem.start), "end": _round_number(problem.end)}


def _serialize_segment(segment: Segment) -> dict[str, Any]:
    return _list_present_fields(segment) | (
        {"words": list(map(_list_present_fields, segment.words))} if segment.words else {}
    )


def _list_present_fields(item: Segment | Word | Problem) -> dict[str, Any]:
    values = ((key, getattr(item, key)) for key in item.__dataclass_fields__)
    return {key: value for key, value in values if value not in (None, (), "") or key == "text"}
