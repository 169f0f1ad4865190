"""Applies speaker turns to a recognizer's input and output."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import numpy as np

from audiopy.asr.chunk_request import split_segment
from audiopy.audio import AudioChunk
from audiopy.tasks import Segment, SpeakerTurn, Word
from audiopy.tasks.transcript import SENTENCE_ENDS

_MIN_TURN_SECONDS = 0.25  # a shorter turn gets no chunk of its own
_UNKNOWN_SPEAKER = "1"  # for words in a recording in which the diarizer found no speech

# The costs of an assignment of speakers to a segment's words, in seconds of speech given to the wrong speaker.
_MIN_WORD_SECONDS = 0.1
_DISTANCE_COST, _MAX_DISTANCE_SECONDS = 0.2, 1.0  # for each second between a word and its speaker's nearest turn
_CHANGE_COST, _SENTENCE_CHANGE_COST = 0.5, 0.05
_LONG_PAUSE_SECONDS = 0.5  # the cost of a change falls with the pause before it, up to this length


class SpeakerTimeline:
    """The `turns` of one audio track, which are in order of their starts."""

    def __init__(self, turns: Sequence[SpeakerTurn]) -> None:
        self.turns = turns
        self._starts = [turn.start for turn in turns]
        self._latest_ends = list(accumulate((turn.end for turn in turns), max))

    def split_chunk(self, chunk: AudioChunk, frame_samples: int) -> Iterator[AudioChunk]:
        """Yield all of `chunk` in parts with one main speaker each, split at multiples of `frame_samples`."""
        main_turns: list[SpeakerTurn] = []
        for turn in self._find_turns(chunk.start, chunk.end):
            start, end = max(turn.start, main_turns[-1].end if main_turns else chunk.start), min(turn.end, chunk.end)
            if end - start >= _MIN_TURN_SECONDS:  # not counting its overlap with the previous one
                main_turns.append(turn)
        for previous, following in pairwise(main_turns):
            change_seconds = (previous.end + max(following.start, previous.end - _MIN_TURN_SECONDS)) / 2 - chunk.start
            index = round(change_seconds * chunk.sample_rate / frame_samples) * frame_samples
            if previous.speaker != following.speaker and 0 < index < len(chunk.samples):
                part, chunk = chunk.split(index)
                yield part
        yield chunk

    def label_segment(self, segment: Segment) -> Iterator[Segment]:
        """Yield `segment` with its speaker, in several parts if its words have several speakers."""
        if not segment.words:
            (speaker,) = self._assign_speakers([Word(segment.start, segment.end, segment.text, 1.0)])
            yield replace(segment, speaker=speaker)
            return
        for speaker, run in groupby(self._assign_speakers(segment.words)):
            part, segment = _split_after_words(segment, len(list(run)))
            start, end = part.words[0].start, part.words[-1].end
            pauses = tuple(pause for pause in part.pauses if start < pause[0] and pause[1] < end)
            yield replace(part, start=start, end=end, speaker=speaker, pauses=pauses)

    def _find_turns(self, start: float, end: float) -> list[SpeakerTurn]:
        """The turns that overlap the interval from `start` to `end`."""
        candidates = self.turns[bisect_right(self._latest_ends, start) : bisect_left(self._starts, end)]
        return [turn for turn in candidates if turn.end > start]

    def _assign_speakers(self, words: Sequence[Word]) -> list[str]:
        """A speaker for each of `words`. Word times are inexact, so a change within a phrase needs more evidence."""
        start, end = words[0].start, words[-1].end
        if not (turns := self._find_turns(start - _MAX_DISTANCE_SECONDS, end + _MAX_DISTANCE_SECONDS)):
            return [self._find_nearest_speaker(start, end)] * len(words)
        speakers = list(dict.fromkeys(turn.speaker for turn in turns))
        costs = np.transpose(
            [_compute_costs(words, [turn for turn in turns if turn.speaker == speaker]) for speaker in speakers]
        )
        change_costs = [_compute_change_cost(*pair) for pair in pairwise(words)]
        return [speakers[index] for index in _find_cheapest_path(costs, change_costs)]

    def _find_nearest_speaker(self, start: float, end: float) -> str:
        """The speaker of the turn nearest to the interval from `start` to `end`, which overlaps none."""
        following_index = bisect_left(self._starts, end)
        previous_index = bisect_left(self._latest_ends, self._latest_ends[following_index - 1]) if self.turns else 0
        neighbors = [
            *self.turns[previous_index : previous_index + 1],
            *self.turns[following_index : following_index + 1],
        ]
        nearest = min(neighbors, key=lambda turn: max(turn.start - end, start - turn.end), default=None)
        return nearest.speaker if nearest else _UNKNOWN_SPEAKER


def _compute_costs(words: Sequence[Word], turns: Sequence[SpeakerTurn]) -> list[float]:
    """The cost of giving each of `words` to the one speaker of `turns`."""
    costs = []
    for word in words:
        end = max(word.end, word.start + _MIN_WORD_SECONDS)
        overlaps = [min(end, turn.end) - max(word.start, turn.start) for turn in turns]  # negative for a distance
        distance = min(max(0.0, -max(overlaps)), _MAX_DISTANCE_SECONDS)
        costs.append(_DISTANCE_COST * distance - sum(overlap for overlap in overlaps if overlap > 0))
    return costs


def _compute_change_cost(previous: Word, following: Word) -> float:
    if previous.text.endswith(tuple(SENTENCE_ENDS)):
        return _SENTENCE_CHANGE_COST
    pause_seconds = following.start - previous.end
    return float(np.interp(pause_seconds, (0, _LONG_PAUSE_SECONDS), (_CHANGE_COST, _SENTENCE_CHANGE_COST)))


def _find_cheapest_path(costs: np.ndarray, change_costs: Sequence[float]) -> list[int]:
    """Viterbi: a column for each row of `costs`, where a change after row i adds `change_costs[i]`."""
    totals, origins = costs[0], []
    for row, change_cost in zip(costs[1:], change_costs, strict=True):
        changed_total = totals.min() + change_cost
        origins.append(np.where(totals <= changed_total, np.arange(len(row)), totals.argmin()))
        totals = np.minimum(totals, changed_total) + row
    path = [int(totals.argmin())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]


def _split_after_words(segment: Segment, word_count: int) -> tuple[Segment, Segment]:
    """The first `word_count` words of `segment`, and the rest. Their texts together are the segment's."""
    words, text_offset = segment.words, len(segment.text)
    if word_count < len(words):
        character_count = sum(len("".join(word.text.split())) for word in words[:word_count])
        text_offset = bisect_left(list(accumulate(not c.isspace() for c in segment.text)), character_count) + 1
    head, tail = split_segment(segment, text_offset)
    return replace(head, words=words[:word_count]), replace(tail, words=words[word_count:])
