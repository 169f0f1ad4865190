"""The fallback for speech that a model skipped: a gap in its text in which the VAD finds speech.

A retry takes the whole interval between the pauses around the gap, and replaces all text of that interval. Since the
boundaries lie in pauses, no word is split.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from audiopy.asr.chunk_request import (
    DecodedChunk,
    count_letters,
    create_problem,
)
from audiopy.asr.fallbacks import Retry
from audiopy.asr.replacements import Boundary, Replacement, get_end_boundary, measure_speech, request_replacements
from audiopy.audio.vad import FRAME_SECONDS
from audiopy.generation import Finish
from audiopy.problems import Reason
from audiopy.tasks import Gap, Options, Segment

_MAX_DEPTH = 10  # a model may write a repeated sentence only once, so that each retry recovers one
_MIN_SPEECH_SECONDS = 0.8  # less is within the error of a gap's times
_MIN_SIGNALED_SPEECH_SECONDS = 0.15  # where the model itself signaled that it stopped early
_MIN_UNBOUNDED_SPEECH_SECONDS = 2.5  # where no pause bounds the gap; one token, such as a year, can span less
_MAX_LETTERS_PER_SECOND = 50  # twice the fastest speech
_GAP_TOLERANCE_SECONDS = 0.3  # how far outside a gap its pause may lie
_MAX_WORD_OVERHANG_SECONDS = 0.5  # how far into a gap the word beside it may last
_PAUSE_PADDING_SECONDS = 0.15  # of a long pause, the part that stays with the text outside a retry


def is_gap_search_enabled(options: Options) -> bool:
    """Whether the pipeline checks all gaps under `options`, and not only one that the model signals."""
    return bool(options["loop_guard"] and options["audio_chunk_mode"] != "none")


def find_gaps_between(segments: Sequence[Segment], duration: float) -> Iterator[Gap]:
    """The gaps that the times of `segments` leave in a chunk of `duration` seconds."""
    covered = 0.0
    for index, segment in enumerate(segments):
        yield Gap(covered, segment.start, index, 0)
        covered = max(covered, segment.end)
    if segments:
        yield Gap(covered, duration, len(segments) - 1, len(segments[-1].text))


@dataclass(frozen=True)
class GapRecovery:
    """Retries the gaps of a result that hold speech. Audio is split at multiples of `frame_samples`."""

    frame_samples: int

    def plan_retry(self, decoded: DecodedChunk) -> Retry | None:
        request, result = decoded.request, decoded.result
        if result.finish is not Finish.STOP or not result.segments or not result.gaps:
            return None
        if request.gap_depth and _is_hallucinated(decoded):
            no_text = replace(result, segments=(Segment(0, 0, ""),))
            gaps = tuple(Gap(gap.start, gap.end, 0, 0) for gap in result.gaps)
            decoded = replace(decoded, result=replace(no_text, gaps=gaps))
        if request.gap_depth == _MAX_DEPTH:
            return request_replacements(_report_gaps(decoded), [])
        return request_replacements(decoded, self._plan_replacements(decoded))

    def _plan_replacements(self, decoded: DecodedChunk) -> list[Replacement]:
        chunk, result, gaps = decoded.request.chunk, decoded.result, decoded.result.gaps or ()
        end = get_end_boundary(decoded)
        if not is_gap_search_enabled(decoded.request.options):
            start = end._replace(time=gaps[-1].start)
            has_remainder = result.stops_early and end.time - start.time >= _MIN_SIGNALED_SPEECH_SECONDS
            return [Replacement(start, end, [chunk.slice_seconds(start.time, end.time)])] if has_remainder else []

        intervals: list[tuple[Boundary, Boundary]] = []
        for index, gap in enumerate(gaps):
            is_signaled = result.stops_early and gap is gaps[-1] and gap.end >= end.time - _GAP_TOLERANCE_SECONDS
            min_speech = _MIN_SIGNALED_SPEECH_SECONDS if is_signaled else _MIN_SPEECH_SECONDS
            if (
                gap.end - gap.start < min_speech
                or (speech := measure_speech(chunk.slice_seconds(gap.start, gap.end))) < min_speech
            ):
                continue
            start = _find_start_boundary(gaps[: index + 1], chunk.pauses) or Boundary(0.0, 0, 0)
            stop = _find_end_boundary(gaps[index:], chunk.pauses, end.time) or end
            if stop.time - start.time < min_speech:  # a single pause, beside the end of a word
                continue
            if intervals and start.time < intervals[-1][1].time:
                start = intervals.pop()[0]
            intervals.append((start, stop))
            if start[1:] == (0, 0) and stop[1:] == end[1:] and count_letters(result.segments):
                # The same audio would give the same text again.
                is_certain = is_signaled or speech >= _MIN_UNBOUNDED_SPEECH_SECONDS
                halves = chunk.split_in_half(self.frame_samples)
                return [Replacement(start._replace(time=0.0), end, halves)] if is_certain else []
        return [Replacement(start, stop, [chunk.slice_seconds(start.time, stop.time)]) for start, stop in intervals]


def _report_gaps(decoded: DecodedChunk) -> DecodedChunk:
    """`decoded` with a problem for each gap that has more speech than one word can take."""
    chunk = decoded.request.chunk
    problems = tuple(
        create_problem(chunk.start + gap.start, chunk.start + gap.end, Reason.NO_TEXT)
        for gap in decoded.result.gaps or ()
        if measure_speech(chunk.slice_seconds(gap.start, gap.end)) >= _MIN_UNBOUNDED_SPEECH_SECONDS
    )
    return replace(decoded, problems=decoded.problems + problems)


def _list_pauses_in(gap: Gap, pauses: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    earliest, latest = gap.start - _GAP_TOLERANCE_SECONDS, gap.end + _GAP_TOLERANCE_SECONDS
    # If the word before the gap was located inside a pause, it is the speech after that pause.
    return [(start, end) for start, end in pauses if (earliest < start or not gap.start) and start < latest]


def _find_start_boundary(gaps: Sequence[Gap], pauses: Sequence[tuple[float, float]]) -> Boundary | None:
    """The pause between the last of `gaps` and the word before it, or else the nearest pause in an earlier gap."""
    if gaps[-1].start <= 0:
        return None
    for gap in reversed(gaps):
        inside = _list_pauses_in(gap, pauses)
        if inside and (gap is not gaps[-1] or inside[0][0] <= gap.start + _MAX_WORD_OVERHANG_SECONDS):
            start, end = inside[0]
            return Boundary(min(start + _PAUSE_PADDING_SECONDS, (start + end) / 2), gap.segment_index, gap.text_offset)
    return None


def _find_end_boundary(gaps: Sequence[Gap], pauses: Sequence[tuple[float, float]], duration: float) -> Boundary | None:
    """The pause between the first of `gaps` and the word after it, or else the nearest pause in a later gap."""
    if gaps[0].end >= duration - FRAME_SECONDS:
        return None
    for gap in gaps:
        inside = _list_pauses_in(gap, pauses)
        if inside and (gap is not gaps[0] or inside[-1][1] >= gap.end - _MAX_WORD_OVERHANG_SECONDS):
            start, end = inside[-1]
            return Boundary(max(end - _PAUSE_PADDING_SECONDS, (start + end) / 2), gap.segment_index, gap.text_offset)
    return None


def _is_hallucinated(decoded: DecodedChunk) -> bool:
    """Whether the text is far longer than the audio outside its gaps could hold, as happens on short retries."""
    covered_seconds = decoded.request.chunk.duration_seconds - sum(g.end - g.start for g in decoded.result.gaps or ())
    return sum(len(segment.text) for segment in decoded.result.segments) > _MAX_LETTERS_PER_SECOND * covered_seconds
