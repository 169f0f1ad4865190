"""The output of frame-synchronous decoding."""

from typing import NamedTuple


class TimedToken(NamedTuple):
    """A token that spans the encoder frames from `start` up to `stop`."""

    id: int
    start: int
    stop: int
    probability: float
