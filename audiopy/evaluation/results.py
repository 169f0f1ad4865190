"""Transcribes a manifest's recordings, and scores them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from threading import Event

import jiwer

from audiopy.batch.local_executor import describe_error, iter_file_results
from audiopy.evaluation.manifest import ManifestEntry
from audiopy.evaluation.scoring import UNDETERMINED_LANGUAGE, ErrorCounts, Unit, align_texts, choose_unit
from audiopy.model import Model
from audiopy.problems import Reason
from audiopy.tasks import Progress, Transcript


@dataclass(frozen=True)
class ScoredFile:
    entry: ManifestEntry
    transcript: Transcript
    language: str
    unit: Unit
    alignment: jiwer.WordOutput

    @property
    def counts(self) -> ErrorCounts:
        return ErrorCounts.from_alignments([self.alignment])


@dataclass(frozen=True)
class FailedFile:
    entry: ManifestEntry
    error: str  # one line that names the file and the cause


@dataclass(frozen=True)
class Total:
    """The sum over the files that are scored in `unit`: those in `language`, or all of them if that is None."""

    language: str | None
    unit: Unit
    file_count: int
    counts: ErrorCounts


@dataclass(frozen=True)
class Evaluation:
    files: Sequence[ScoredFile]
    failures: Sequence[FailedFile]
    elapsed_seconds: float  # of reading and transcribing the audio

    @property
    def problem_file_count(self) -> int:
        return sum(bool(file.transcript.problems) for file in self.files)

    @property
    def audio_seconds(self) -> float:
        return sum(file.transcript.duration for file in self.files)

    @property
    def x_realtime(self) -> float:
        return self.audio_seconds / self.elapsed_seconds

    def compute_totals(self, *, by_language: bool) -> list[Total]:
        """A total for each unit or, with `by_language`, for each language and unit, in order of appearance."""
        groups: dict[tuple[str | None, Unit], list[jiwer.WordOutput]] = {}
        for file in self.files:
            groups.setdefault((file.language if by_language else None, file.unit), []).append(file.alignment)
        return [Total(*key, len(group), ErrorCounts.from_alignments(group)) for key, group in groups.items()]


def evaluate_model(
    model: Model,
    entries: Sequence[ManifestEntry],
    options: Mapping[str, object],
    *,
    cancel: Event | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Evaluation:
    """Transcribe `entries` with `model` under `options`, and score each by the rules of its language.

    `cancel` and `progress` are those of `Model.iter_transcripts`. Canceled files are omitted.
    """
    paths, start_time = [entry.path for entry in entries], time.perf_counter()
    results = list(iter_file_results(model, paths, options, cancel=cancel, progress=progress))
    elapsed_seconds = time.perf_counter() - start_time
    files, failures = [], []
    for entry, result in zip(entries, results, strict=True):
        if not isinstance(result, Transcript):
            failures.append(FailedFile(entry, describe_error(entry.path, result)))
        elif all(problem.reason != Reason.CANCELLED for problem in result.problems):
            language = entry.language or UNDETERMINED_LANGUAGE
            alignment = align_texts([entry.text], [result.text], language)
            files.append(ScoredFile(entry, result, language, choose_unit([entry.text], language), alignment))
    return Evaluation(files, failures, elapsed_seconds)
