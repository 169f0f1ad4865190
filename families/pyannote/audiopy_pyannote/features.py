"""The embedding model's input: Kaldi's log mel filter banks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from audiopy.formats.tensors import Floats

SAMPLE_RATE, HOP_LENGTH, N_MELS = 16_000, 160, 80
FRAMES_PER_SECOND = SAMPLE_RATE // HOP_LENGTH

_WIN_LENGTH, _N_FFT = 400, 512
_MIN_FREQUENCY = 20.0
_PREEMPHASIS = 0.97
_POVEY_WINDOW = (np.hanning(_WIN_LENGTH) ** 0.85).astype(np.float32)
_MAX_FILTER_BINS = 17
_FIRST_WIDEBAND_MEL, _MIN_WIDEBAND_POWER_FRACTION = 65, 1e-3  # that band starts at 4.6 kHz
# Kaldi's floor is absolute, which flattens quiet audio. This one equals it at a level of -26 dBFS.
_FLOOR_PER_SAMPLE_POWER = float(np.finfo(np.float32).eps) * 10**2.6


def _create_mel_filters() -> tuple[NDArray[np.intp], Floats]:
    """The FFT bins of each triangular filter and their weights, both of shape (N_MELS, _MAX_FILTER_BINS)."""
    bin_mels = np.log1p(np.arange(_N_FFT // 2 + 1) * SAMPLE_RATE / _N_FFT / 700)
    centers, spacing = np.linspace(np.log1p(_MIN_FREQUENCY / 700), bin_mels[-1], N_MELS + 2, retstep=True)
    weights = (1 - abs(centers[1:-1, None] - bin_mels) / spacing).clip(0)
    bins = np.argsort(-weights, axis=1)[:, :_MAX_FILTER_BINS]
    return bins, np.take_along_axis(weights, bins, axis=1).astype(np.float32)


# Sparse, because a matrix product would start BLAS threads, whose busy-waiting competes with the inference threads.
_FILTER_BINS, _FILTER_WEIGHTS = _create_mel_filters()


def split_into_frames(samples: Floats) -> Floats:
    """A view with one row of samples for each whole hop of `samples`."""
    padded = np.pad(samples, (0, _WIN_LENGTH))
    return sliding_window_view(padded, _WIN_LENGTH)[::HOP_LENGTH][: len(samples) // HOP_LENGTH]


def compute_log_mel(frames: Floats) -> Floats:
    """The natural logarithm of the power of each of `frames` in each of `N_MELS` bands."""
    centered = frames - frames.mean(axis=1, keepdims=True)
    floor = _FLOOR_PER_SAMPLE_POWER * float(np.square(centered).mean()) + 1e-30
    centered[:, 1:] -= _PREEMPHASIS * centered[:, :-1]  # the window is zero at the first sample
    spectra = np.fft.rfft(centered * _POVEY_WINDOW, _N_FFT)
    powers = spectra.real**2 + spectra.imag**2
    log_mel: Floats = np.log(np.einsum("fmb,mb->fm", powers[:, _FILTER_BINS], _FILTER_WEIGHTS).clip(floor))
    return log_mel


def is_narrowband(log_mel: Floats) -> bool:
    """Whether `log_mel` is of telephone audio, which has no power above 4 kHz whatever its sample rate."""
    powers = np.exp(log_mel).mean(axis=0)
    return bool(powers[_FIRST_WIDEBAND_MEL:].sum() < _MIN_WIDEBAND_POWER_FRACTION * powers.sum())
