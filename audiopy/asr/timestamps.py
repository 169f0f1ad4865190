"""Converts a chunk's times to the recording's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from audiopy.audio import AudioChunk
from audiopy.tasks import Segment, Word

type _Interval = tuple[float, float]

_TIMESTAMP_ERROR_SECONDS = 0.4  # of a model's own times
_SENTENCE_PAUSE_SECONDS = 0.6
_MIN_WORD_SECONDS = 0.08


def to_absolute_times(segments: Sequence[Segment], chunk: AudioChunk, duration: float) -> Iterator[Segment]:
    """The `segments` of `chunk`, timed within a recording that lasts at least `duration` seconds."""
    latest = min(chunk.end, duration)
    pauses = [(chunk.start + start, chunk.start + end) for start, end in chunk.pauses]

    def shift_interval(start: float, end: float) -> _Interval:
        end = min(chunk.start + end, latest)
        return min(chunk.start + start, end), end

    intervals = [shift_interval(segment.start, segment.end) for segment in segments]
    for segment, (start, end), separated in zip(
        segments, intervals, _separate_at_pauses(intervals, pauses), strict=True
    ):
        timed_words = ((word, shift_interval(word.start, word.end)) for word in segment.words)
        shifted_words = [replace(word, start=interval[0], end=interval[1]) for word, interval in timed_words]
        words = _move_words_out_of_pauses(shifted_words, pauses, latest)
        if words:
            start, end = words[0].start, words[-1].end
        elif segment.speaker is None:  # a model that times speaker turns is more exact than the pauses
            start, end = _trim_silence(*separated, pauses)
        inner_pauses = tuple(pause for pause in pauses if start < pause[0] and pause[1] < end)
        yield replace(segment, start=start, end=end, words=words, pauses=inner_pauses)


def _move_words_out_of_pauses(words: Sequence[Word], pauses: Sequence[_Interval], latest: float) -> tuple[Word, ...]:
    """`words`, of which one that starts late in a pause starts at its end instead. No time exceeds `latest`.

    Models time the first word after a pause too early, typically by 0.2 s.
    """
    moved: list[Word] = []
    for word in words:
        start = max(word.start, moved[-1].end if moved else 0)
        for pause_start, pause_end in pauses:
            is_late = pause_end - word.end < min(_TIMESTAMP_ERROR_SECONDS, word.start - pause_start)
            if pause_start <= start < pause_end < latest and is_late:
                start = pause_end
        end = word.end if start == word.start else min(max(word.end, start + _MIN_WORD_SECONDS), latest)
        moved.append(replace(word, start=start, end=end))
    return tuple(moved)


def _separate_at_pauses(intervals: Sequence[_Interval], pauses: Sequence[_Interval]) -> list[_Interval]:
    """Move the joint of two adjacent `intervals` into a long pause near it, if both have speech beyond that pause."""
    separated = list(intervals)
    for index in range(1, len(separated)):
        (start, joint), (next_start, end) = separated[index - 1 : index + 1]
        for pause_start, pause_end in pauses if joint == next_start else ():
            is_near = (
                start < pause_start - _TIMESTAMP_ERROR_SECONDS < joint < pause_end + _TIMESTAMP_ERROR_SECONDS < end
            )
            if is_near and pause_end - pause_start >= _SENTENCE_PAUSE_SECONDS:
                separated[index - 1 : index + 1] = (start, pause_start), (pause_end, end)
    return separated


def _trim_silence(start: float, end: float, pauses: Sequence[_Interval]) -> _Interval:
    for pause_start, pause_end in pauses:
        if pause_start <= start < pause_end < end:
            start = pause_end
        elif start < pause_start < end <= pause_end:
            end = pause_start
    return start, end
