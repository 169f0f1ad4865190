"""Transcribes planned files with a loaded model, and writes their transcripts."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any

from audiopy.batch.file_job import FileJob
from audiopy.batch.source_records import write_source_record
from audiopy.batch.writing import write_output
from audiopy.errors import AudioError, AudiopyError, ModelError
from audiopy.formats.atomic import is_stream
from audiopy.model import Model
from audiopy.output import render
from audiopy.problems import Reason, is_incomplete
from audiopy.tasks import Progress, Transcript


@dataclass(frozen=True)
class FileResult:
    job: FileJob
    transcript: Transcript | None = None
    written_paths: tuple[Path, ...] = ()
    error: str | None = None  # one line that names the file and the cause

    @property
    def is_interrupted(self) -> bool:
        return self.transcript is not None and _has_problem(self.transcript, Reason.CANCELLED)


def transcribe_files(
    model: Model,
    jobs: Sequence[FileJob],
    options: Mapping[str, object],
    render_options: Mapping[str, Any],
    *,
    cancel: Event | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Iterator[FileResult]:
    """Transcribe `jobs` with `model` under `options`, write their destinations, and yield the results in order.

    A file fails alone, unless the model's own files have changed. `render_options` are those of `render`, and
    `cancel` and `progress` those of `Model.iter_transcripts`. The caller reports the transcripts' problems.
    """
    sources = [job.source for job in jobs]
    results = iter_file_results(model, sources, options, cancel=cancel, progress=progress, log_problems=False)
    with closing(results):
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, ModelError):
                model.check_files()
            yield deliver_result(job, result, render_options)


def iter_file_results(
    model: Model,
    sources: Sequence[Path],
    options: Mapping[str, object],
    *,
    cancel: Event | None = None,
    progress: Callable[[Progress], object] | None = None,
    log_problems: bool = True,
) -> Generator[Transcript | AudioError | ModelError]:
    """Like `Model.iter_transcripts`, but after the model fails on one of `sources`, a new call takes the rest."""
    resolved, finished_count = model.resolve_options("asr", options), 0

    def report_progress(update: Progress) -> None:
        if progress:
            progress(replace(update, index=start_index + update.index))

    while (start_index := finished_count) < len(sources):
        try:
            results = model.iter_transcripts(
                sources[start_index:], cancel=cancel, progress=report_progress, log_problems=log_problems, **resolved
            )
            with closing(results):
                for result in results:
                    finished_count += 1
                    yield result
                    if isinstance(result, Transcript) and _has_problem(result, Reason.MODEL_FAILURE):
                        break
        except ModelError as error:
            finished_count += 1
            yield error


def deliver_result(job: FileJob, result: Transcript | AudiopyError, render_options: Mapping[str, Any]) -> FileResult:
    """Save `result` with `render_options` if it is the transcript of `job`, or else describe the error."""
    if isinstance(result, Transcript):
        return _save_transcript(job, result, render_options)
    return FileResult(job, error=describe_error(job.source, result))


def describe_error(source: Path, error: AudiopyError) -> str:
    """One line that names `source` and the cause of `error`."""
    return str(error) if isinstance(error, AudioError) else f"{source}: {error}"


def _save_transcript(job: FileJob, transcript: Transcript, render_options: Mapping[str, Any]) -> FileResult:
    """Write `transcript` to each destination of `job`, or to its partial path if it is incomplete."""
    if _has_problem(transcript, Reason.CANCELLED) and not transcript.segments:
        return FileResult(job, transcript)
    is_partial = is_incomplete(problem.reason for problem in transcript.problems)
    written_paths, errors = [], []
    for destination in job.destinations:
        path = destination.paths[-1 if is_partial else 0]
        try:
            write_output(path, render(transcript, destination.format, **render_options))
        except AudiopyError as error:
            errors.append(str(error))
            continue
        written_paths.append(path)
        if job.source_record and not is_stream(path):
            write_source_record(path, job.source_record)
        if not is_partial and destination.partial_path:
            with suppress(OSError):  # it rarely exists, and the transcript is saved either way
                destination.partial_path.unlink()
    return FileResult(job, transcript, tuple(written_paths), "; ".join(errors) or None)


def _has_problem(transcript: Transcript, reason: Reason) -> bool:
    return any(problem.reason == reason for problem in transcript.problems)
