"""Replaces the text of intervals of a chunk with that of their retries.

If new text repeats the old text beside it, a word may be on the wrong side of a boundary, so all text of the chunk is
replaced instead. No word is ever removed for being a repetition.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from audiopy.asr.chunk_request import (
    ChunkRequest,
    DecodedChunk,
    count_letters,
    create_problem,
    extract_letters,
    split_segment,
)
from audiopy.asr.fallbacks import Retry
from audiopy.asr.speakers import concatenate_segments
from audiopy.audio import AudioChunk
from audiopy.audio.vad import FRAME_SECONDS, ONSET_THRESHOLD, VoiceActivityDetector
from audiopy.generation import Finish
from audiopy.problems import Reason
from audiopy.tasks import Segment

_MIN_OVERLAP_LETTERS, _NEAR_OVERLAP_LETTERS = 2, 5
_PHRASE_LETTERS, _SENTENCE_LETTERS = 12, 80
_FAINT_PEAK_RATIO, _MIN_FAINT_AVG_LOGPROB = 0.2, -0.7  # a quiet speaker passes, and a television in the room does not
_VERY_FAINT_PEAK_RATIO = 0.05


class Boundary(NamedTuple):
    """A time in the chunk, and the position in its text that corresponds to it."""

    time: float
    segment_index: int
    text_offset: int


class Replacement(NamedTuple):
    start: Boundary
    end: Boundary
    chunks: Sequence[AudioChunk]  # the audio from `start` to `end`


def request_replacements(decoded: DecodedChunk, replacements: Sequence[Replacement]) -> Retry:
    """The retry that transcribes the audio of `replacements`, which are in order, and applies them to `decoded`."""
    requests = _create_requests(decoded, (chunk for replacement in replacements for chunk in replacement.chunks))
    return Retry(requests, partial(_apply_replacements, decoded, replacements))


def measure_speech(chunk: AudioChunk) -> float:
    """Seconds of speech in `chunk`. A new detector scores every frame, whereas the chunker's skips some."""
    detector = VoiceActivityDetector(chunk.sample_rate, score_every_frame=True)
    probabilities = detector.compute_speech_probabilities(chunk.samples, is_final=True)
    return FRAME_SECONDS * int(np.count_nonzero(np.array(probabilities) >= ONSET_THRESHOLD))


def _create_requests(decoded: DecodedChunk, chunks: Iterable[AudioChunk]) -> list[ChunkRequest]:
    request = decoded.request
    deeper = replace(
        request,
        options=decoded.retry_options,
        gap_depth=request.gap_depth + 1,
        is_language_inherited=request.is_language_inherited or bool(decoded.result.language_probabilities),
    )
    return [deeper.replace_chunk(chunk) for chunk in chunks]


def _apply_replacements(
    decoded: DecodedChunk, replacements: Sequence[Replacement], retries: Sequence[DecodedChunk]
) -> DecodedChunk | Retry:
    """Replace each interval's text if its retry found more. Unless old text stays, the retry's problems count."""
    segments, finish, problems = list(decoded.result.segments), decoded.result.finish, decoded.problems
    remaining, chunk = list(retries), decoded.request.chunk
    for start, end, chunks in reversed(replacements):  # so that the earlier text positions stay valid
        own_retries = [remaining.pop() for _ in chunks][::-1]
        own_problems = tuple(problem for retry in own_retries for problem in retry.problems)
        if failed := [retry for retry in own_retries if retry.result.finish is not Finish.STOP]:
            finish, problems = failed[0].result.finish, problems + own_problems
            continue
        up_to_end, after = _split_segments(segments, end)
        before, old = _split_segments(up_to_end, start)
        used_labels = {segment.speaker for segment in (*before, *after) if segment.speaker is not None}
        new = concatenate_segments((retry.shift_segments(chunk) for retry in own_retries), used_labels)
        is_doubtful = count_letters(old) and not all(retry.is_reliable for retry in own_retries)
        if is_doubtful or any(_is_background(retry, chunk) for retry in own_retries):
            if count_letters(new) > count_letters(old):
                problems += (create_problem(chunks[0].start, chunks[-1].end, Reason.UNRELIABLE_TEXT),)
        elif count_letters(new) <= count_letters(old):
            problems += () if count_letters(old) else own_problems
        elif _has_overlap(before, new) or _has_overlap(new, after):
            return _request_other_parts(decoded, replacements, retries)
        else:
            problems += own_problems
            # An empty segment stays in `before`, since the earlier boundaries count on its index.
            segments = [
                *(_clamp_times(segment, 0, start.time) for segment in before),
                *new,
                *(_clamp_times(segment, end.time, max(end.time, segment.end)) for segment in after),
            ]
    return _replace_segments(
        replace(decoded, result=replace(decoded.result, finish=finish), problems=problems), segments
    )


def _is_background(retry: DecodedChunk, parent: AudioChunk) -> bool:
    """Whether the audio of `retry` is faint within `parent`, and the model is not sure of its text."""
    retry_peak, parent_peak = np.ptp(retry.request.chunk.samples), np.ptp(parent.samples)
    if retry.result.is_doubtful and retry_peak < _VERY_FAINT_PEAK_RATIO * parent_peak:
        return True
    segments = retry.result.segments
    total_logprob = sum((segment.avg_logprob or 0) * count_letters([segment]) for segment in segments)
    is_improbable = total_logprob < _MIN_FAINT_AVG_LOGPROB * count_letters(segments) or not retry.is_reliable
    return bool(is_improbable and retry_peak < _FAINT_PEAK_RATIO * parent_peak)


def _replace_segments(decoded: DecodedChunk, segments: Sequence[Segment]) -> DecodedChunk:
    return replace(decoded, result=replace(decoded.result, segments=tuple(s for s in segments if s.text), gaps=None))


def _has_overlap(first: Sequence[Segment], second: Sequence[Segment]) -> bool:
    """Whether `second` repeats text near the end of `first`, so that the same speech may be in both."""
    tail, head = (extract_letters("".join(segment.text for segment in part)) for part in (first, second))
    # A model's attention can jump between the occurrences of a repeated phrase, which misplaces a gap in the text.
    starts = range(min(len(head), _SENTENCE_LETTERS) - _PHRASE_LETTERS + 1)
    if any(head[start : start + _PHRASE_LETTERS] in tail[-_SENTENCE_LETTERS:] for start in starts):
        return True
    if len(head) >= _NEAR_OVERLAP_LETTERS and head[:_NEAR_OVERLAP_LETTERS] in tail[-3 * _NEAR_OVERLAP_LETTERS :]:
        return True  # the last word of `first` may be a misheard fragment
    return any(tail.endswith(head[:length]) for length in range(_MIN_OVERLAP_LETTERS, min(len(tail), len(head)) + 1))


def _request_other_parts(
    decoded: DecodedChunk, replacements: Sequence[Replacement], retries: Sequence[DecodedChunk]
) -> Retry:
    """Transcribe the speech outside `replacements` too, so that with their `retries` it replaces all text."""
    chunk = decoded.request.chunk
    outside = chunk.split_at_times([boundary.time for start, end, _ in replacements for boundary in (start, end)])[::2]

    def replace_all(other_retries: Sequence[DecodedChunk]) -> DecodedChunk | Retry:
        parts = sorted((*retries, *other_retries), key=lambda part: part.request.chunk.offset)
        whole = Replacement(Boundary(0.0, 0, 0), get_end_boundary(decoded), [part.request.chunk for part in parts])
        return _apply_replacements(decoded, [whole], parts)

    return Retry(_create_requests(decoded, filter(measure_speech, outside)), replace_all)


def get_end_boundary(decoded: DecodedChunk) -> Boundary:
    segments = decoded.result.segments
    return Boundary(decoded.request.chunk.duration_seconds, len(segments) - 1, len(segments[-1].text))


def _split_segments(segments: Sequence[Segment], boundary: Boundary) -> tuple[list[Segment], list[Segment]]:
    head, tail = split_segment(segments[boundary.segment_index], boundary.text_offset)
    return [*segments[: boundary.segment_index], head], [tail, *segments[boundary.segment_index + 1 :]]


def _clamp_times(segment: Segment, earliest: float, latest: float) -> Segment:
    def clamp_time(time: float) -> float:
        return min(max(time, earliest), latest)

    words = tuple(replace(word, start=clamp_time(word.start), end=clamp_time(word.end)) for word in segment.words)
    return replace(segment, start=clamp_time(segment.start), end=clamp_time(segment.end), words=words)
