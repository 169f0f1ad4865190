"""Places decoded frames on the container's clock."""

from collections import deque
from collections.abc import Iterator

import av

from audiopy.audio.demuxing import JITTER_SECONDS, TimedFrame
from audiopy.audio.losses import LossLog
from audiopy.errors import AudioError

CORRUPTION_CAUSE = "the audio is corrupt or missing"

_MIN_LOSS_SECONDS = 0.08  # a shorter gap in data without errors cannot hide a word
_MAX_OVERLAP_SECONDS = 1.0  # a longer jump backward is a timestamp reset, as in concatenated files
_DROP_INTERVAL_SECONDS = 1.0
# Each gap costs time and adds silence. A codec that suppresses silence leaves at most one for each 20 ms of audio.
_MAX_GAPS_PER_SECOND = 100
_LOOKAHEAD_SECONDS, _LOOKAHEAD_FRAMES = 10.0, 1000


class Timeline:
    """Tracks `position`, the end of the frames so far in seconds, and adds lost intervals to `losses`."""

    def __init__(self, losses: LossLog) -> None:
        self._losses = losses
        self._gap_allowance = float(_MAX_GAPS_PER_SECOND)
        self.position = 0.0

    def place_frames(self, frames: Iterator[TimedFrame]) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield the `frames` of a container that starts at `position`, each with the start of its gapless run.

        A timestamp that disagrees with the samples counts only if those of the next 10 s confirm it, so that jitter
        and corrupt timestamps move nothing. Skipped audio only advances `position`.
        """
        offset = run_start = last_drop = self.position  # the offset maps a timestamp to a position
        window: deque[TimedFrame] = deque()
        unconfirmed_count, is_gap_a_loss = 0, False
        while timed := window.popleft() if window else next(frames, None):
            start, gap = self.position, 0.0
            drift = 0.0 if timed.time is None else timed.time + offset - start
            is_gap_a_loss |= timed.is_gap_a_loss or timed.follows_corruption
            if unconfirmed_count:
                unconfirmed_count -= 1
            elif abs(drift) > JITTER_SECONDS:
                _fill_window(window, frames)
                drifts = _list_drifts(window, start + timed.duration - offset, drift)
                unconfirmed_count = next((count for count, later in enumerate(drifts) if _refutes(later, drift)), 0)
                if unconfirmed_count:
                    pass
                elif drift > 0:
                    gap = min(later for later in drifts if later > 0)
                elif drift < -_MAX_OVERLAP_SECONDS:
                    offset -= drift
                elif timed.duration < JITTER_SECONDS and start >= last_drop + _DROP_INTERVAL_SECONDS:
                    last_drop = start  # the samples run ahead of the clock, so let it catch up
                    continue
            if timed.follows_corruption or (is_gap_a_loss and gap > _MIN_LOSS_SECONDS):
                self._losses.add_interval(start, start + gap + timed.duration, CORRUPTION_CAUSE)
            self._gap_allowance += _MAX_GAPS_PER_SECOND * timed.duration - (gap > 0)
            if self._gap_allowance < 0:
                raise AudioError(f"corrupt timestamps put over {_MAX_GAPS_PER_SECOND} gaps in each second of audio")
            is_gap_a_loss &= unconfirmed_count > 0
            self.position = start + gap + timed.duration
            if timed.frame is None:
                run_start = self.position
            else:
                run_start = start + gap if gap else run_start
                yield run_start, timed.frame


def _fill_window(window: deque[TimedFrame], frames: Iterator[TimedFrame]) -> None:
    duration = sum(timed.duration for timed in window)
    while duration < _LOOKAHEAD_SECONDS and len(window) < _LOOKAHEAD_FRAMES and (timed := next(frames, None)):
        window.append(timed)
        duration += timed.duration


def _list_drifts(window: deque[TimedFrame], expected_time: float, drift: float) -> list[float]:
    """`drift`, and by how much each frame of `window` is late if they follow `expected_time` without gaps."""
    drifts = [drift]
    for timed in window:
        drifts.append(drifts[-1] if timed.time is None else timed.time - expected_time)
        expected_time += timed.duration
    return drifts


def _refutes(later_drift: float, drift: float) -> bool:
    """Whether a frame with `later_drift` returns to the clock from which `drift` departed."""
    return later_drift >= -JITTER_SECONDS and (drift < 0 or later_drift <= JITTER_SECONDS)
