"""One recording and the files that receive its transcript."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from audiopy.batch.source_records import SourceRecord, read_source_record
from audiopy.formats.atomic import is_stream
from audiopy.problems import is_incomplete

PARTIAL_SUFFIX = ".partial"
_MAX_NAME_BYTES = 255


class _SavedProblem(msgspec.Struct):
    reason: str


class _SavedTranscript(msgspec.Struct):
    problems: list[_SavedProblem]


@dataclass(frozen=True)
class Destination:
    path: Path
    format: str

    @property
    def partial_path(self) -> Path | None:
        """The path that receives an incomplete transcript. It is None if `path` is a stream."""
        return None if is_stream(self.path) else self.path.with_name(build_file_name(self.path.name, PARTIAL_SUFFIX))

    @property
    def paths(self) -> list[Path]:
        """The paths that may be written: `path`, and then any `partial_path`."""
        return [path for path in (self.path, self.partial_path) if path]


@dataclass(frozen=True)
class FileJob:
    source: Path
    destinations: tuple[Destination, ...] = ()
    source_record: SourceRecord | None = None  # from before the source is transcribed, since it may still change

    @property
    def has_foreign_destination(self) -> bool:
        """Whether a destination, or else its partial file, holds the transcript of another recording."""
        records = (
            next((read_source_record(path) for path in destination.paths if path.exists()), None)
            for destination in self.destinations
        )
        own_record = self.source_record
        return bool(own_record and any(record and not record.is_same_recording(own_record) for record in records))

    def drop_finished_destinations(self) -> FileJob:
        """This job without the destinations that exist, and that nothing shows to be incomplete or from other audio."""
        remaining = (
            destination
            for destination in self.destinations
            if not self.is_unchanged_since(destination.path, read_source_record(destination.path))
            or _is_incomplete_json(destination.path)
        )
        return replace(self, destinations=tuple(remaining))

    def is_unchanged_since(self, transcript_path: Path, record: SourceRecord | None) -> bool:
        """Whether the source is not newer than the file `transcript_path`, and has the content of any `record`."""
        if not (transcript_path.is_file() and self.source.exists()) or is_stream(transcript_path):
            return False
        if record and self.source_record and record.content_hash != self.source_record.content_hash:
            return False
        return transcript_path.stat().st_mtime_ns >= self.source.stat().st_mtime_ns


def build_file_name(stem: str, suffix: str) -> str:
    """`stem` followed by `suffix`. If that is too long for a file system, a hash replaces the end of `stem`."""
    if len(os.fsencode(stem + suffix)) <= _MAX_NAME_BYTES:
        return stem + suffix
    ending = f"~{hashlib.sha256(os.fsencode(stem)).hexdigest()[:8]}{suffix}"
    while len(os.fsencode(stem + ending)) > _MAX_NAME_BYTES:
        stem = stem[:-1]
    return stem + ending


def _is_incomplete_json(path: Path) -> bool:
    """Whether `path` is a JSON transcript that lists missing words, as one redirected from stdout may."""
    if path.suffix.lower() == ".json":
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            saved = msgspec.json.decode(path.read_bytes(), type=_SavedTranscript)
            return is_incomplete(problem.reason for problem in saved.problems)
    return False
