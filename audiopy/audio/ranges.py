"""The range of a recording to read, and the trimming of blocks to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from audiopy.audio.conversion import AudioBlock
from audiopy.errors import OptionError

_CONTEXT_SECONDS = 0.25  # longer than the resampler's filter


@dataclass(frozen=True)
class TimeRange:
    """From `start` to `end`, in seconds of the recording."""

    start: float = 0.0
    end: float = math.inf

    def __post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise OptionError(f"the start must be a finite time of at least 0 s, not {self.start:g}")
        if not self.end > self.start:
            raise OptionError(f"the end ({self.end:g} s) must be after the start ({self.start:g} s)")

    @property
    def context_start(self) -> int:
        """The time from which samples are converted. At a whole second, the samples of all rates are in phase."""
        return max(0, math.floor(self.start - _CONTEXT_SECONDS))

    @property
    def context_end(self) -> float:
        return self.end + _CONTEXT_SECONDS

    def trim_blocks(self, blocks: Iterator[AudioBlock], sample_rate: int) -> Iterator[AudioBlock]:
        """The parts of `blocks` at `sample_rate` that are in this range."""
        for offset, channels in blocks:
            start = max(offset, round(self.start * sample_rate))
            stop = round(min(offset + channels.shape[1], self.end * sample_rate))
            if start < stop:
                yield AudioBlock(start, channels[:, start - offset : stop - offset])
