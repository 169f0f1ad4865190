"""Sample scaling: loudness normalization and DC offset removal."""

import numpy as np

from audiopy.formats.tensors import Floats

_SILENT_RMS = 1e-6


def normalize_loudness(samples: Floats, dbfs: float) -> Floats:
    """Scale `samples` to an RMS level of `dbfs`, limiting the gain to keep the peak within 1. Silence is unchanged."""
    rms = float(np.sqrt(np.square(samples).mean(dtype=np.float64)))
    if rms < _SILENT_RMS:
        return samples
    gain = min(10 ** (dbfs / 20) / (rms + _SILENT_RMS), 1 / float(np.abs(samples).max()))
    return samples * np.float32(gain)


def remove_dc_offset(samples: Floats) -> Floats:
    """Subtract the mean of `samples` if it is large enough to distort their RMS level."""
    offset = samples.mean()
    return samples - offset if abs(offset) > samples.std() / 4 else samples
