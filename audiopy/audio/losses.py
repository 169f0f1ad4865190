"""Collects the intervals of a recording that could not be read."""

from collections import defaultdict

from audiopy.audio.ranges import TimeRange
from audiopy.problems import Problem, Reason

_MERGE_SECONDS = 1.0  # closer intervals with the same cause form one problem


class LossLog:
    """The intervals in which audio is corrupt or missing, by cause."""

    def __init__(self) -> None:
        self._intervals: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)

    def add_interval(self, start: float, end: float, cause: str) -> None:
        """Record that `cause`, a clause for people, affects the audio from `start` to `end` seconds."""
        self._intervals[cause].append((start, max(start, end)))

    def list_problems(self, time_range: TimeRange) -> list[Problem]:
        """One problem for each run of nearby intervals in `time_range` with the same cause, in order of time."""
        problems = [
            Problem(start, end, Reason.CORRUPT_AUDIO.value, f"{cause} {_describe_interval(start, end)}")
            for cause, intervals in self._intervals.items()
            for start, end in _merge_intervals(_clip_intervals(intervals, time_range))
        ]
        return sorted(problems, key=lambda problem: problem.start)


def _clip_intervals(intervals: list[tuple[float, float]], time_range: TimeRange) -> list[tuple[float, float]]:
    return [
        (max(start, time_range.start), min(end, time_range.end))
        for start, end in intervals
        if start < time_range.end and (end > time_range.start or start == time_range.start)
    ]


def _merge_intervals(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1] + _MERGE_SECONDS:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _describe_interval(start: float, end: float) -> str:
    return f"at {start:.1f} s" if round(start, 1) == round(end, 1) else f"from {start:.1f} s to {end:.1f} s"
