"""Parakeet's input: a log-mel spectrogram that is standardized over the chunk."""

import numpy as np

from audiopy.audio.mel import MelSpectrogram
from audiopy.formats.tensors import Floats

SAMPLE_RATE, HOP_LENGTH = 16_000, 160
MIN_SAMPLES = 2 * HOP_LENGTH  # a standard deviation needs two frames
_N_FFT, _WIN_LENGTH, _PREEMPHASIS = 512, 400, 0.97
_POWER_OFFSET, _EPS = 2.0**-24, 1e-5


class FeatureExtractor:
    def __init__(self, n_mels: int) -> None:
        window = np.hanning(_WIN_LENGTH).astype(np.float32)
        self._mel = MelSpectrogram(SAMPLE_RATE, _N_FFT, HOP_LENGTH, n_mels, window=window, pad_mode="constant")

    def __call__(self, samples: Floats) -> Floats:
        """Return (len(samples) // HOP_LENGTH, n_mels) features for at least `MIN_SAMPLES` samples."""
        emphasized = np.concatenate([samples[:1], samples[1:] - _PREEMPHASIS * samples[:-1]])
        # In float32, the rounding error of a constant bin's mean would be as large as _EPS.
        features = np.log(self._mel(emphasized) + _POWER_OFFSET).astype(np.float64)
        return np.asarray((features - features.mean(axis=0)) / (features.std(axis=0, ddof=1) + _EPS), np.float32)
