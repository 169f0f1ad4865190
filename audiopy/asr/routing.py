"""Submits a call's chunks to the model's recognizer."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from audiopy.asr.chunk_request import ChunkRequest, DecodedChunk, center_chunk
from audiopy.asr.chunking import ChunkLimits
from audiopy.asr.language import LanguageFallback
from audiopy.asr.retries import RetryLoop
from audiopy.audio import AudioChunk
from audiopy.engine import Job, Scheduler
from audiopy.tasks import AutoregressiveRecognizer, Options


class Submission(NamedTuple):
    channel_index: int
    chunk: AudioChunk
    future: Future[DecodedChunk]


class Router(Protocol):
    """The recognizers of one call."""

    limits: ChunkLimits

    def submit_chunks(self, chunks: Iterator[tuple[int, AudioChunk]], *, is_live: bool) -> Iterator[Submission]:
        """Submit one track's `chunks`, each with its channel. Adjacent chunks may become one."""
        ...

    def replace_failure(self, decoded: DecodedChunk) -> DecodedChunk:
        """`decoded`, or another model's result if it has problems."""
        ...

    def apply_majority_language(self, decoded: DecodedChunk, language: str | None) -> DecodedChunk:
        """`decoded` after `LanguageFallback`."""
        ...


class DirectRouter:
    """Submits every chunk to `session`."""

    def __init__(self, scheduler: Scheduler, job: Job, session: AutoregressiveRecognizer, options: Options) -> None:
        self._retry_loop, self._options = RetryLoop(scheduler, job, session, options), options
        self.limits = ChunkLimits(
            session.sample_rate,
            session.frame_samples,
            session.max_samples,
            session.capabilities,
            getattr(session, "has_linear_cost", False),
        )

    def submit_chunks(self, chunks: Iterator[tuple[int, AudioChunk]], *, is_live: bool) -> Iterator[Submission]:
        for channel_index, chunk in chunks:
            request = ChunkRequest(center_chunk(chunk), self._options)
            yield Submission(channel_index, chunk, self._retry_loop.submit_request(request))

    def replace_failure(self, decoded: DecodedChunk) -> DecodedChunk:
        return decoded

    def apply_majority_language(self, decoded: DecodedChunk, language: str | None) -> DecodedChunk:
        return self._retry_loop.apply_policy(decoded, LanguageFallback(language)).result()
