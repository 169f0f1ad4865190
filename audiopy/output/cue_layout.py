"""Divides a transcript into subtitle cues and lines.

The words of all speakers are merged in order of time, and a cue is a contiguous range of them. Dynamic programming
finds the ranges with the lowest total cost. A cue's size is bounded, so the time is linear in the number of words.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from audiopy.output.line_breaks import compute_break_costs
from audiopy.output.speaker_labels import format_prefix
from audiopy.output.subtitle_style import SubtitleStyle
from audiopy.output.text_units import TextUnit, count_columns, has_clause_mark, join_units, split_into_units
from audiopy.tasks import Segment

type _Layouts = dict[int, tuple[float, tuple[int, ...]]]  # the cost and the line breaks, by stop index

MAX_CUE_SECONDS = 7.0
MIN_CUE_SECONDS = 1.0
MAX_HOLD_SECONDS = 2.0  # how long a cue may stay after its speech

# Costs, on the scale of those in line_breaks.py
_CUE_COST = 3.0
_EXTRA_LINE_COST = 1.6
_FULL_LINE_COST = 3.0  # scaled by the square of the line's length, which balances the lines of a cue
_LINE_BREAK_WEIGHT = 0.6  # relative to a cue break
_INNER_SENTENCE_END_COST = 2.0  # within a line
_SENTENCE_FRAGMENT_COST = 4.0  # for part of a sentence in a cue with another sentence
_SHARED_CUE_COST = 8.0  # for speakers that do not overlap
_COST_PER_MISSING_SECOND = 40.0  # of the time to read a cue
_COST_PER_PAUSE_SECOND = 10.0  # within a cue, beyond the free length
_FREE_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 3.0


class CueLine(NamedTuple):
    text: str
    speaker: str | None


class Cue(NamedTuple):
    speech_start: float
    speech_end: float
    lines: tuple[CueLine, ...]


class _Candidate(NamedTuple):
    """The last cue of a layout of the units before some index."""

    total_cost: float
    start: int
    line_breaks: tuple[int, ...] | None  # the indices at which later lines start, or None for a line for each speaker
    prefix: str


def lay_out_cues(segments: Sequence[Segment], style: SubtitleStyle, *, has_prefixes: bool) -> list[Cue]:
    """The cues of `segments` in order of time. With `has_prefixes`, a line names its speaker if that changed."""
    units = split_into_units(sorted(segments, key=lambda segment: segment.start), style.max_line_length)
    units_by_speaker: dict[str | None, list[TextUnit]] = {}
    for unit in units:
        units_by_speaker.setdefault(unit.speaker, []).append(unit)
    merged = _merge_speakers(list(units_by_speaker.values()), style.max_line_count)
    return _CueOptimizer([unit for unit, _ in merged], [cost for _, cost in merged], style, has_prefixes).find_cues()


def _merge_speakers(speakers: Sequence[Sequence[TextUnit]], max_line_count: int) -> list[tuple[TextUnit, float]]:
    """The units of `speakers` with their break costs, in order of time.

    A clause is delayed while `max_line_count` other speakers are in the middle of theirs.
    """
    clauses = []
    for units in speakers:
        for previous, unit in pairwise(units):
            unit.start = max(unit.start, previous.start)
        scored_units, start = list(zip(units, compute_break_costs(units), strict=True)), 0
        for stop, unit in enumerate(units, 1):
            if unit.ends_segment or has_clause_mark(unit.text):
                clauses.append(scored_units[start:stop])
                start = stop
    clauses.sort(key=lambda clause: clause[0][0].start)
    line_free_times, speaker_free_times = [0.0] * max_line_count, dict[str | None, float]()
    for clause in clauses:
        speaker = clause[0][0].speaker
        min_start = max(line_free_times[0], speaker_free_times.get(speaker, 0))
        for unit, _ in clause:
            unit.start, unit.end = max(unit.start, min_start), max(unit.end, unit.start, min_start)
        speaker_free_times[speaker] = clause[-1][0].start
        heapq.heapreplace(line_free_times, clause[-1][0].start)
    return sorted((scored for clause in clauses for scored in clause), key=lambda scored: scored[0].start)


class _CueOptimizer:
    def __init__(
        self, units: Sequence[TextUnit], break_costs: Sequence[float], style: SubtitleStyle, has_prefixes: bool
    ) -> None:
        self._units, self._break_costs, self._style = units, break_costs, style
        self._prefixes = {
            speaker: format_prefix(speaker) if has_prefixes else "" for speaker in {unit.speaker for unit in units}
        }
        self._widths = [count_columns(unit.text) + unit.has_leading_space for unit in units]
        self._offsets = list(accumulate(self._widths, initial=0))
        self._sentence_counts = list(accumulate((unit.ends_sentence for unit in units), initial=0))
        self._starts = [*(unit.start for unit in units), math.inf]

    def find_cues(self) -> list[Cue]:
        units = self._units
        best = [_Candidate(0.0, 0, None, "")] + [_Candidate(math.inf, 0, None, "")] * len(units)
        for start, first in enumerate(units):
            is_same_speaker = best[start].line_breaks is not None and units[start - 1].speaker == first.speaker
            prefix = "" if is_same_speaker else self._prefixes[first.speaker]
            for stop, cost, line_breaks in self._iter_candidates(start, count_columns(prefix)):
                if (total_cost := best[start].total_cost + cost) < best[stop].total_cost:
                    best[stop] = _Candidate(total_cost, start, line_breaks, prefix)
        cues, stop = [], len(units)
        while stop:
            cues.append(self._create_cue(best[stop], stop))
            stop = best[stop].start
        return cues[::-1]

    def _iter_candidates(self, start: int, prefix_width: int) -> Iterator[tuple[int, float, tuple[int, ...] | None]]:
        """Yield the stop index, the cost and the line breaks of each cue that can begin at the index `start`."""
        units, style, first = self._units, self._style, self._units[start]
        layouts = self._wrap_lines(start, prefix_width)
        starts_mid_sentence = start > 0 and self._break_costs[start - 1] > 0
        line_widths: dict[str | None, int] = {}  # if each speaker had one line
        last_indices: dict[str | None, int] = {}
        speech_end, pause_cost, sharing_cost = first.start, 0.0, _SHARED_CUE_COST
        for index in range(start, len(units)):
            unit, stop = units[index], index + 1
            pause = unit.start - speech_end
            speech_end = max(speech_end, unit.end)
            if index > start and (pause > _MAX_PAUSE_SECONDS or speech_end - first.start > MAX_CUE_SECONDS):
                return
            if pause > _FREE_PAUSE_SECONDS:
                pause_cost += _COST_PER_PAUSE_SECOND * (pause - _FREE_PAUSE_SECONDS)
            elif pause < 0 and unit.speaker != units[index - 1].speaker:
                sharing_cost = 0.0
            if unit.speaker not in line_widths:
                line_widths[unit.speaker] = count_columns(self._prefixes[unit.speaker]) - unit.has_leading_space
            line_widths[unit.speaker] += self._widths[index]
            last_indices[unit.speaker] = index

            line_breaks: tuple[int, ...] | None = None
            if len(line_widths) == 1:
                if stop not in layouts:
                    return
                cost, line_breaks = layouts[stop]
                cost += self._break_costs[index]
                if self._sentence_counts[index] > self._sentence_counts[start]:
                    cost += _SENTENCE_FRAGMENT_COST * (starts_mid_sentence + (not unit.ends_sentence))
                width = prefix_width + self._offsets[stop] - self._offsets[start]
            elif len(line_widths) > style.max_line_count or max(line_widths.values()) > style.max_line_length:
                return
            else:
                cost = sharing_cost + sum(self._break_costs[last] for last in last_indices.values())
                cost += sum(map(self._compute_length_cost, line_widths.values()))
                width = sum(line_widths.values())
            available_seconds = min(self._starts[stop], speech_end + MAX_HOLD_SECONDS) - first.start
            missing_seconds = max(width / style.max_reading_speed, MIN_CUE_SECONDS) - available_seconds
            yield stop, _CUE_COST + cost + pause_cost + _COST_PER_MISSING_SECOND * max(missing_seconds, 0), line_breaks

    def _wrap_lines(self, start: int, prefix_width: int) -> _Layouts:
        """The best wrapping of each range of one speaker's units that begins at the index `start` and fits a cue."""
        frontier: _Layouts = {stop: (cost, ()) for stop, cost in self._iter_lines(start, prefix_width)}
        layouts = dict(frontier)
        if not frontier:  # the prefix leaves no space for a word, so it takes a line of its own or overflows
            if self._style.max_line_count == 1:
                return {start + 1: (0.0, ())}
            frontier = {start: (_FULL_LINE_COST, ())}
        for _ in range(1, self._style.max_line_count):
            extended: _Layouts = {}
            for index, (cost, line_breaks) in frontier.items():
                if index == len(self._units) or self._units[index].speaker != self._units[start].speaker:
                    continue
                cost += _EXTRA_LINE_COST + _LINE_BREAK_WEIGHT * self._break_costs[index - 1]
                for stop, line_cost in self._iter_lines(index, 0):
                    if stop not in extended or cost + line_cost < extended[stop][0]:
                        extended[stop] = cost + line_cost, (*line_breaks, index)
            layouts |= {
                stop: layout for stop, layout in extended.items() if stop not in layouts or layout < layouts[stop]
            }
            frontier = extended
        return layouts

    def _iter_lines(self, start: int, prefix_width: int) -> Iterator[tuple[int, float]]:
        """Yield the stop index and the cost of each line that can begin at the index `start`."""
        first = self._units[start]
        for index in range(start, len(self._units)):
            width = prefix_width + self._offsets[index + 1] - self._offsets[start] - first.has_leading_space
            is_too_long = width > self._style.max_line_length and (prefix_width or index > start)
            if is_too_long or self._units[index].speaker != first.speaker:
                return
            inner_sentence_count = self._sentence_counts[index] - self._sentence_counts[start]
            yield index + 1, self._compute_length_cost(width) + _INNER_SENTENCE_END_COST * inner_sentence_count

    def _compute_length_cost(self, width: int) -> float:
        return _FULL_LINE_COST * (width / self._style.max_line_length) ** 2

    def _create_cue(self, candidate: _Candidate, stop: int) -> Cue:
        units = self._units[candidate.start : stop]
        if candidate.line_breaks is None:
            lines = [
                CueLine(
                    self._prefixes[speaker] + join_units(unit for unit in units if unit.speaker == speaker), speaker
                )
                for speaker in dict.fromkeys(unit.speaker for unit in units)
            ]
        else:
            ranges = pairwise([candidate.start, *candidate.line_breaks, stop])
            texts = [join_units(self._units[line_start:line_stop]) for line_start, line_stop in ranges]
            texts[0] = (candidate.prefix + texts[0]).rstrip()
            lines = [CueLine(text, units[0].speaker) for text in texts]
        return Cue(units[0].start, max(unit.end for unit in units), tuple(lines))
