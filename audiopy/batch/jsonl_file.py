"""A JSON Lines file with a row for each recording of a batch.

Rows are appended to a partial file as they finish, so an interrupted run keeps them. At the end they replace the file.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from audiopy.batch.file_job import Destination, FileJob
from audiopy.batch.local_executor import FileResult
from audiopy.batch.source_records import read_source_record, write_source_record
from audiopy.batch.writing import report_write_errors, write_output
from audiopy.errors import AudiopyError
from audiopy.formats.atomic import open_output
from audiopy.output import render, render_failure_row
from audiopy.output.json_transcript import replace_surrogates
from audiopy.problems import Problem, is_incomplete


class _Row(msgspec.Struct):
    source: str
    error: str | None
    problems: list[Problem]


class _RowLocation(NamedTuple):
    path: Path
    offset: int
    is_complete: bool


class JsonlFile:
    """With `keeps_rows`, the existing rows of `path` remain unless their recordings are transcribed again."""

    def __init__(self, path: Path, *, keeps_rows: bool) -> None:
        self._path = path
        self.partial_path = Destination(path, "jsonl").partial_path
        self._locations: dict[str, _RowLocation] = {}  # by source; the rows themselves stay on disk
        self._partial_size = 0
        if keeps_rows and self.partial_path:
            self._index_rows(path)
            self._partial_size = self._index_rows(self.partial_path)

    @property
    def has_pending_rows(self) -> bool:
        return self._partial_size > 0

    def is_up_to_date(self, job: FileJob) -> bool:
        """Whether a row holds a complete transcript of the source of `job` as it is now."""
        key = replace_surrogates(str(job.source))
        if not (location := self._locations.get(key)) or not location.is_complete:
            return False
        return job.is_unchanged_since(location.path, read_source_record(self._path, key))

    def append_row(self, result: FileResult) -> None:
        """Write the row for `result`, unless it is incomplete and would replace an up-to-date row or add nothing."""
        transcript = result.transcript
        if result.is_interrupted and transcript and not transcript.segments:
            return
        if (not transcript or _has_missing_words(transcript.problems)) and self.is_up_to_date(result.job):
            return
        row = render_result_row(result)
        if not self.partial_path:
            write_output(self._path, row)
            return
        with report_write_errors(self.partial_path):
            self.partial_path.parent.mkdir(parents=True, exist_ok=True)
            with self.partial_path.open("ab") as file:
                file.truncate(self._partial_size)  # drops an earlier run's rows, or a row that was cut off
                file.write(data := row.encode())
        key = self._index_row(data, self.partial_path, self._partial_size)
        self._partial_size += len(data)
        if result.job.source_record:
            write_source_record(self._path, result.job.source_record, key)

    def commit_rows(self) -> None:
        """Replace the file with the latest row of each recording, and delete the partial file."""
        if not (self.partial_path and self.has_pending_rows):
            return
        with report_write_errors(self._path), open_output(self._path) as output:
            for path, offset, _ in self._locations.values():
                with path.open("rb") as file:
                    file.seek(offset)
                    output.write(file.readline().rstrip() + b"\n")
        with suppress(OSError):  # the rows are saved either way
            self.partial_path.unlink()

    def _index_rows(self, path: Path) -> int:
        """Index the rows of `path` if it exists, and return their size in bytes."""
        offset = 0
        with suppress(FileNotFoundError), path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                if path == self.partial_path and not line.endswith(b"\n"):
                    break
                try:
                    if line.strip():
                        self._index_row(line, path, offset)
                except (msgspec.DecodeError, UnicodeError) as error:
                    raise AudiopyError(f"{path}:{line_number}: not a row of transcripts ({error})") from error
                offset += len(line)
        return offset

    def _index_row(self, line: bytes, path: Path, offset: int) -> str:
        row = msgspec.json.decode(line, type=_Row)
        is_complete = not (row.error or _has_missing_words(row.problems))
        self._locations[row.source] = _RowLocation(path, offset, is_complete)
        return row.source


def render_result_row(result: FileResult) -> str:
    """The line for the transcript of `result`, or else for its error."""
    if result.transcript:
        return render(result.transcript, "jsonl")
    return render_failure_row(os.fspath(result.job.source), result.error or "")


def _has_missing_words(problems: Sequence[Problem]) -> bool:
    return is_incomplete(problem.reason for problem in problems)
