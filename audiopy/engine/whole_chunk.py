"""Runs a simple `Recognizer` under the scheduler."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from threading import Event

from audiopy.backend import Backend
from audiopy.generation import LogitsProcessor, Operation, Stage, StageTimer, Steps
from audiopy.tasks import (
    AutoregressiveRecognizer,
    Capabilities,
    ChunkInput,
    Options,
    PieceResult,
    Recognizer,
    Resources,
)


def to_autoregressive(
    session: Recognizer | AutoregressiveRecognizer, option_names: Collection[str], backend: Backend
) -> AutoregressiveRecognizer:
    """`session` under the protocol that the scheduler runs. It takes `option_names`, and computes on `backend`."""
    if isinstance(session, AutoregressiveRecognizer):
        return session
    return _WholeChunkRecognizer(session, option_names, backend.max_batch_size)


class _WholeChunkRecognizer:
    """Presents `recognizer` as a session with one step for each chunk. Chunks with equal options share a call.

    Unless `recognizer` declares them, its capabilities follow from `option_names` and its rows are `default_rows`.
    """

    def __init__(self, recognizer: Recognizer, option_names: Collection[str], default_rows: int) -> None:
        self._recognizer = recognizer
        self.sample_rate, self.frame_samples = recognizer.sample_rate, recognizer.frame_samples
        self.max_samples = recognizer.most_samples
        self.budget = Resources(getattr(recognizer, "max_batch_size", default_rows))
        self.capabilities: Capabilities = getattr(recognizer, "capabilities", None) or Capabilities(
            word_timestamps="word_timestamps" in option_names,
            hotwords=bool(recognizer.token_ids("a")),
            translation="translate" in option_names,
            speakers=recognizer.tracks_speakers,
        )

    def estimate_resources(self, chunk: ChunkInput) -> Resources:
        return Resources(1)

    def recognize_chunk(self, chunk: ChunkInput) -> Steps[PieceResult]:
        recognize = _BatchRecognition(self._recognizer, chunk.options, chunk.logits_processors)
        (result,) = yield from Operation(Stage.WHOLE_CHUNK, recognize, self.budget.rows).call(chunk)
        return replace(result, piece=0)

    def tokenize(self, text: str) -> list[int]:
        return self._recognizer.token_ids(text)


@dataclass(frozen=True)
class _BatchRecognition:
    """A function that compares equal for the chunks that may share a call."""

    recognizer: Recognizer
    options: Options
    logits_processors: Sequence[LogitsProcessor]

    def __call__(self, chunks: Sequence[ChunkInput]) -> list[PieceResult]:
        cancel, batch_timer = _AllSet([chunk.cancel for chunk in chunks]), StageTimer()
        samples = [chunk.samples for chunk in chunks]
        results = self.recognizer.recognize(
            samples, self.options, rules=self.logits_processors, cancel=cancel, stopwatch=batch_timer
        )
        ordered = sorted(results, key=lambda result: result.piece)
        if (indices := [result.piece for result in ordered]) != list(range(len(chunks))):
            raise ValueError(f"recognize() must yield one PieceResult for each of {len(chunks)} chunks, not {indices}")
        for timer in {chunk.timer for chunk in chunks}:
            for stage, ms in batch_timer.ms.items():
                timer.ms[stage] += ms
        return ordered


class _AllSet(Event):
    """Counts as set once all `events` are."""

    def __init__(self, events: Sequence[Event]) -> None:
        super().__init__()
        self._events = events

    def is_set(self) -> bool:
        return all(event.is_set() for event in self._events)
