"""Fallback policies. Each maps a chunk's result to new requests, and their results to a replacement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

from audiopy.asr.chunk_request import ChunkRequest, DecodedChunk
from audiopy.asr.speakers import concatenate_segments
from audiopy.generation import Finish

_RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)  # OpenAI's, for Whisper
_MAX_SPLIT_DEPTH = 3
_MIN_SPLIT_SECONDS = 3.0


class Retry(NamedTuple):
    """`requests` for the scheduler, and a function from their results to the final result or another retry."""

    requests: Sequence[ChunkRequest]
    resolve: Callable[[Sequence[DecodedChunk]], DecodedChunk | Retry]


class FallbackPolicy(Protocol):
    def plan_retry(self, decoded: DecodedChunk) -> DecodedChunk | Retry | None:
        """What to transcribe again for `decoded`, a replacement that needs no retry, or None to accept it."""
        ...


class TemperatureFallback:
    """Samples unreliable text again at rising temperatures. If no attempt passes, the first result stays."""

    def plan_retry(self, decoded: DecodedChunk) -> Retry | None:
        request, retry_count = decoded.request, decoded.request.temperature_retry_count
        # A first attempt that loops or runs out of tokens is left to `SplitFallback`, which needs no sampling.
        is_retryable = retry_count or decoded.result.finish is Finish.STOP
        if decoded.is_reliable or not is_retryable or retry_count == len(_RETRY_TEMPERATURES):
            return None
        if not request.options["loop_guard"] or "temperature" not in request.options:
            return None
        options = {**decoded.retry_options, "temperature": _RETRY_TEMPERATURES[retry_count]}
        retry = replace(request, options=options, temperature_retry_count=retry_count + 1)
        return Retry(
            [retry], lambda retries: replace(retries[0], request=request) if retries[0].is_reliable else decoded
        )


@dataclass(frozen=True)
class SplitFallback:
    """Retries a chunk that loops, is cut off or gives no text in halves, split at a multiple of `frame_samples`."""

    frame_samples: int

    def plan_retry(self, decoded: DecodedChunk) -> Retry | None:
        request = decoded.request
        has_failed = decoded.result.finish in (Finish.LOOP, Finish.TOKEN_LIMIT) or decoded.is_empty_on_speech
        can_split = request.split_depth < _MAX_SPLIT_DEPTH and request.chunk.duration_seconds >= _MIN_SPLIT_SECONDS
        if not (has_failed and can_split and request.options["loop_guard"]):
            return None
        deeper = replace(request, options=decoded.retry_options, split_depth=request.split_depth + 1)
        halves = request.chunk.split_in_half(self.frame_samples)
        return Retry([deeper.replace_chunk(half) for half in halves], partial(_join_halves, decoded))


def _join_halves(whole: DecodedChunk, halves: Sequence[DecodedChunk]) -> DecodedChunk:
    """The halves' results if they improve on `whole`. A half that failed again contributes its problems."""
    finished = [half.result for half in halves if half.result.finish is Finish.STOP]
    if not any(result.segments for result in finished) and (len(finished) < len(halves) or whole.is_empty_on_speech):
        return whole
    return join_parts(whole, halves)


def join_parts(whole: DecodedChunk, parts: Sequence[DecodedChunk]) -> DecodedChunk:
    """`whole` with the segments and the problems of `parts`, which cover its audio."""
    segments = tuple(concatenate_segments((part.shift_segments(whole.request.chunk) for part in parts), set()))
    language = next((part.result.language for part in parts if part.result.language), None)
    result = replace(
        whole.result, segments=segments, finish=Finish.STOP, language=language, gaps=None, is_unreliable=False
    )
    return DecodedChunk(whole.request, result, tuple(problem for part in parts for problem in part.problems))
