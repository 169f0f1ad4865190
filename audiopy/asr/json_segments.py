"""Parses the JSON segments (times, speaker and text) that a language model generates, tolerating invalid JSON."""

import json
import math
import re
from typing import Any

from audiopy.tasks.transcript import Segment

SILENCE_MARKER = "[Silence]"  # VibeVoice-ASR writes it as a segment's text, sometimes over speech

# A key and its quoted or unquoted value. The closing quote may be missing if the completion was truncated.
_FIELD = re.compile(
    r'"(?P<key>Start|End|Speaker|Content)(?: time| ID)?"\s*:\s*'
    r'(?:"(?P<string>(?:[^"\\]|\\["\\]|\\(?!(?:u[0-9a-f]{0,3})?$)|"(?!\s*+(?:,\s*"|[}\]]|,?\s*$)))*+)'
    r"|(?P<bare>[-+.\w]+))",
    re.IGNORECASE,
)
_NO_CONTENT = re.compile(r'[\s\[\]{}]*|\s*+\[?\s*\{\s*"[\w ]*"?:?\s*')  # empty, or truncated at the first key
_STRAY_BACKSLASH_OR_QUOTE = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|([\\"])')


def parse_segments(completion: str, duration_seconds: float) -> tuple[Segment, ...]:
    """Return every segment that can be recovered from `completion`, with times clamped to `duration_seconds`.

    A completion that has none of the expected keys is treated as plain text.
    """
    records: list[dict[str, Any]] = []
    for field in _FIELD.finditer(completion):
        key = field["key"].lower()
        if not records or key in records[-1]:
            records.append({})
        records[-1][key] = field["bare"] if field["string"] is None else _unescape_string(field["string"])
    if not records:
        return (Segment(0.0, duration_seconds, completion.strip()),) if not _NO_CONTENT.fullmatch(completion) else ()

    segments: list[Segment] = []
    for record in records:
        if text := record.get("content", "").replace(SILENCE_MARKER, "").strip():
            start = _parse_time(record.get("start"), segments[-1].end if segments else 0.0, duration_seconds)
            end = max(start, _parse_time(record.get("end"), duration_seconds, duration_seconds))
            speaker = record.get("speaker")
            segments.append(Segment(start, end, text, None if speaker == "null" else speaker))
    return tuple(segments)


def is_well_formed(completion: str) -> bool:
    """Return whether `completion` contains one complete JSON value, ignoring surrounding prose and code fences."""
    start = re.search(r"[\[{]", completion)
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(completion, start.start() if start else len(completion))
        return not _FIELD.search(completion, end)
    except ValueError, RecursionError:
        return False


def _unescape_string(string: str) -> str:
    escaped = _STRAY_BACKSLASH_OR_QUOTE.sub(lambda match: match[1] or "\\" + match[2], string)
    try:
        text: str = json.loads(f'"{escaped}"', strict=False)
    except ValueError:
        return string
    return text.encode(errors="ignore").decode()  # drops unpaired surrogates


def _parse_time(value: Any, default: float, duration_seconds: float) -> float:
    try:
        time_seconds = float(value)
    except TypeError, ValueError:
        return default
    return min(max(time_seconds, 0.0), duration_seconds) if math.isfinite(time_seconds) else default
