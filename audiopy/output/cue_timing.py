"""Chooses when each subtitle cue appears and disappears."""

import math
from collections.abc import Sequence

from audiopy.output.cue_layout import MAX_CUE_SECONDS, MAX_HOLD_SECONDS, MIN_CUE_SECONDS, Cue
from audiopy.output.subtitle_style import SubtitleStyle
from audiopy.output.text_units import count_columns

_PAUSE_SECONDS = 0.3
# How far a cue's start may move from that of its speech, to give reading time. An offset is more visible after a pause.
_MAX_SHIFT_SECONDS = 0.5
_MAX_SHIFT_AFTER_PAUSE_SECONDS = 0.2
_HOLD_SECONDS = 0.5
_MIN_GAP_SECONDS = 0.5  # a shorter gap between cues would flicker, and is closed
_MIN_VISIBLE_SECONDS = 0.2  # holds even if that delays the later cues


def schedule_cues(cues: Sequence[Cue], duration: float, style: SubtitleStyle) -> list[tuple[int, int]]:
    """The start and end in milliseconds of each of `cues`, without overlaps, in a recording of `duration` seconds."""
    reading_times = [_compute_reading_seconds(cue, style) for cue in cues]
    previous_ends = [-math.inf, *(cue.speech_end for cue in cues)]
    max_shifts = [
        _MAX_SHIFT_AFTER_PAUSE_SECONDS if cue.speech_start - previous_end >= _PAUSE_SECONDS else _MAX_SHIFT_SECONDS
        for cue, previous_end in zip(cues, previous_ends, strict=False)
    ]
    # A cue that lacks reading time first starts earlier, and then delays the next one.
    starts = [*(cue.speech_start for cue in cues), duration]
    for index in reversed(range(len(cues))):
        earliest = max(starts[index] - max_shifts[index], 0)
        starts[index] = min(starts[index], max(starts[index + 1] - reading_times[index], earliest))
    for index in range(1, len(cues)):
        latest = cues[index].speech_start + max_shifts[index]
        preferred = min(starts[index - 1] + reading_times[index - 1], latest)
        starts[index] = max(starts[index], preferred, starts[index - 1] + _MIN_VISIBLE_SECONDS)

    intervals = []
    for cue, reading_seconds, start, next_start in zip(cues, reading_times, starts, starts[1:], strict=False):
        latest = max(min(cue.speech_end + MAX_HOLD_SECONDS, start + MAX_CUE_SECONDS), cue.speech_end)
        end = min(max(cue.speech_end + _HOLD_SECONDS, start + reading_seconds), latest)
        if next_start - end < _MIN_GAP_SECONDS:
            end = min(next_start, latest)
        intervals.append((round(1000 * start), round(1000 * max(end, start + _MIN_VISIBLE_SECONDS))))
    return intervals


def _compute_reading_seconds(cue: Cue, style: SubtitleStyle) -> float:
    column_count = count_columns(" ".join(line.text for line in cue.lines))
    return max(column_count / style.max_reading_speed, MIN_CUE_SECONDS)
