"""The kinds of audio source, and the validation of those that are arrays."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from audiopy.audio.samples import SourceBlock
from audiopy.errors import AudioError

_MIN_SAMPLE_RATE, _MAX_SAMPLE_RATE = 1_000, 1_000_000


@dataclass(frozen=True)
class LiveAudio:
    """Audio that is still arriving, in `blocks` of shape (samples,) or (samples, channels)."""

    blocks: Iterable[NDArray[Any]]
    sample_rate: int
    name: str = "the live audio"
    stated_duration: float | None = None  # in seconds, if a header announces it
    dropout_times: list[float] = field(default_factory=list)  # the source appends those at which it lost samples


AudioSource = str | os.PathLike[str] | bytes | BinaryIO | tuple[NDArray[Any], int] | LiveAudio


def validate_sample_rate(sample_rate: object, name: str) -> int:
    """`sample_rate` of the source `name` as an integer."""
    if not isinstance(sample_rate, Real) or not _MIN_SAMPLE_RATE <= float(sample_rate) <= _MAX_SAMPLE_RATE:
        raise AudioError(f"{name}: {sample_rate!r} is not a plausible sample rate")
    return round(float(sample_rate))


def validate_array(samples: object, name: str) -> NDArray[Any]:
    """`samples` of the source `name`, transposed to two dimensions with the first axis last."""
    array = np.asarray(samples)
    if array.ndim not in (1, 2) or array.dtype.kind not in "fiu" or array.dtype.itemsize > 8:
        raise AudioError(f"{name}: expected a 1-D or 2-D array of numbers, not {array.dtype} {array.shape}")
    return np.atleast_2d(array.T)


def split_array(channels: NDArray[Any], sample_rate: int) -> Iterator[SourceBlock]:
    """Blocks of one second from `channels` of shape (channels, samples)."""
    for start in range(0, channels.shape[1] if channels.size else 0, sample_rate):
        yield SourceBlock(channels[:, start : start + sample_rate], sample_rate)
