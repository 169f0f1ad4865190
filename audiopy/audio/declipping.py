"""Reconstructs the peaks of heavily clipped audio as the sparsest spectrum consistent with the unclipped samples."""

import numpy as np

from audiopy.formats.tensors import Floats

_FULL_SCALE = 0.98
_MIN_CLIPPED_FRACTION = 0.02  # less clipping causes no recognition errors
_WINDOW_SECONDS = 0.032
_THRESHOLDS = np.geomspace(0.5, 0.01, 30, dtype=np.float32)  # one per iteration, relative to the frame's peak magnitude


def declip_samples(samples: Floats, sample_rate: int) -> Floats:
    """Return `samples` with clipped peaks reconstructed. `sample_rate` sets the length of the analysis window.

    If less than `_MIN_CLIPPED_FRACTION` of the samples are constant at full scale, the same array is returned.
    """
    maximum, minimum = samples.max(), samples.min()
    if max(maximum, -minimum) < _FULL_SCALE:
        return samples
    clipped = ((samples == maximum) | (samples == minimum)) & (np.abs(samples) >= _FULL_SCALE)
    clipped_fraction = np.count_nonzero(clipped[1:] & (samples[1:] == samples[:-1])) / len(samples)
    hop_length = 2 ** round(np.log2(_WINDOW_SECONDS * sample_rate / 2))
    if clipped_fraction < _MIN_CLIPPED_FRACTION or clipped.all() or len(samples) < 4 * hop_length:
        return samples

    def split_frames(values: np.ndarray) -> np.ndarray:
        padded = np.pad(values, (hop_length, hop_length + -len(values) % hop_length))
        return np.lib.stride_tricks.sliding_window_view(padded, 2 * hop_length)[::hop_length]

    window = np.sin(np.pi * (np.arange(2 * hop_length, dtype=np.float32) + 0.5) / (2 * hop_length))
    frames, clipped_mask = split_frames(samples) * window, split_frames(clipped)
    has_clipping = clipped_mask.any(axis=1)
    frames[has_clipping] = _reconstruct_frames(frames[has_clipping], clipped_mask[has_clipping])
    frames *= window
    reconstructed = (frames[:-1, hop_length:] + frames[1:, :hop_length]).ravel()[: len(samples)]
    return np.where(clipped, reconstructed, samples)


def _reconstruct_frames(frames: Floats, clipped_mask: np.ndarray) -> Floats:
    """Estimate the samples in `clipped_mask` by ADMM: alternately shrink weak bins and restore the known samples."""
    win_length = frames.shape[1]
    lower_bounds = np.where(clipped_mask & (frames < 0), -np.inf, frames)
    upper_bounds = np.where(clipped_mask & (frames > 0), np.inf, frames)
    spectrum = np.fft.rfft(frames, 2 * win_length)
    peak_magnitudes, residual = np.abs(spectrum).max(axis=1, keepdims=True), np.zeros_like(spectrum)
    for threshold in _THRESHOLDS:
        target = spectrum + residual
        sparse = target * np.maximum(0, 1 - (threshold * peak_magnitudes) ** 2 / (np.abs(target) ** 2 + 1e-12))
        frames = np.clip(np.fft.irfft(sparse - residual)[:, :win_length], lower_bounds, upper_bounds)
        spectrum = np.fft.rfft(frames, 2 * win_length)
        residual += spectrum - sparse
    return frames
