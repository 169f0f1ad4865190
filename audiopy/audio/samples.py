"""Converts a source's samples to floats with a full scale of 1."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Floats

_MAX_VALID_VALUE = 1e12  # admits floats on any 32-bit integer scale
_HEADROOM = 4.0  # float audio may exceed its full scale by this factor
_MIN_OVERLOAD_FRACTION = 0.01  # fewer samples beyond the headroom are spikes, and are clipped


class SourceBlock(NamedTuple):
    channels: NDArray[Any]  # (channels, samples), in the source's type
    sample_rate: int
    run_start: float = 0.0  # the time in seconds from which the blocks up to this one have had no gap
    center_index: int | None = None  # the channel that the layout labels as the front center


class SampleScaler:
    """Infers the full scale of a stream, since its type may be wider than its values. The scale only increases."""

    def __init__(self) -> None:
        self._dtype: np.dtype[Any] | None = None
        self._full_scale = 1.0

    def update_scale(self, samples: NDArray[Any]) -> None:
        """Increase the scale as far as the non-empty `samples` need."""
        if samples.dtype != self._dtype:
            self._dtype, self._full_scale = samples.dtype, 1.0
        infer_scale = _infer_float_scale if samples.dtype.kind == "f" else _infer_integer_scale
        self._full_scale = infer_scale(samples, self._full_scale)

    def convert_samples(self, samples: NDArray[Any]) -> tuple[Floats, NDArray[np.intp]]:
        """`samples` of (channels, samples) as floats, and the indices at which invalid ones were interpolated."""
        self.update_scale(samples)
        invalid_indices = np.empty(0, np.intp)
        if samples.dtype.kind != "f":
            return samples.astype(np.float32) / np.float32(self._full_scale) - (
                samples.dtype.kind == "u"
            ), invalid_indices
        if not float(np.abs(samples).max()) < _MAX_VALID_VALUE:
            is_valid = np.abs(samples) < np.float64(_MAX_VALID_VALUE)
            invalid_indices = np.flatnonzero(~is_valid.all(axis=0))
            samples = np.stack(list(map(_interpolate_invalid, samples, is_valid, strict=True)))
        return np.clip(
            samples.astype(np.float32) / np.float32(self._full_scale), -_HEADROOM, _HEADROOM
        ), invalid_indices


def _infer_integer_scale(samples: NDArray[Any], full_scale: float) -> float:
    """The full scale of the narrowest usual width that holds `samples`, and at least `full_scale`."""
    type_bits, is_unsigned = 8 * samples.dtype.itemsize, samples.dtype.kind == "u"
    if type_bits <= 16 or full_scale == 2.0 ** (type_bits - 1):
        return 2.0 ** (type_bits - 1)
    if not samples.any():
        return full_scale
    value_bits = max(int(samples.max()), ~int(samples.min())).bit_length() + (not is_unsigned)
    if is_unsigned:
        widths = [16, 24, 32, 64]
    elif full_scale == 1 and not (samples & 0xFF).any():  # 24-bit samples in the high bits, however quiet
        widths = [32, 64]
    else:
        widths = [16, 32, 64]  # 24-bit values cannot be told from quiet 32-bit audio
    return max(full_scale, 2.0 ** (next(bits for bits in widths if bits >= value_bits) - 1))


def _infer_float_scale(samples: NDArray[Any], full_scale: float) -> float:
    """`full_scale`, or a power of two that holds `samples` if they overload it."""
    magnitudes = np.abs(samples)
    if not full_scale < (peak := float(magnitudes.max())) < _MAX_VALID_VALUE:  # corrupt data says nothing of the scale
        return full_scale
    if (magnitudes > np.float64(_HEADROOM * full_scale)).mean() >= _MIN_OVERLOAD_FRACTION:
        full_scale = 2.0 ** float(np.ceil(np.log2(peak)))
    return max(full_scale, 2.0**15) if np.array_equal(samples, np.rint(samples)) else full_scale


def _interpolate_invalid(samples: NDArray[Any], is_valid: NDArray[np.bool]) -> NDArray[Any]:
    if not is_valid.any():
        return np.zeros(len(samples))
    return np.asarray(np.interp(np.arange(len(samples)), np.flatnonzero(is_valid), samples[is_valid]))
