"""Whisper's input: the log-mel spectrogram of a fixed window."""

import math

import numpy as np

from audiopy.audio.mel import MelSpectrogram
from audiopy.formats.tensors import Floats

SAMPLE_RATE = 16_000
_N_FFT, _HOP_LENGTH = 400, 160
_SILENCE_PEAK, _MIN_PEAK = 1e-4, 0.05


class FeatureExtractor:
    """Computes `frame_count` frames of `n_mels` mel bins."""

    def __init__(self, n_mels: int, frame_count: int) -> None:
        self._mel, self._frame_count = MelSpectrogram(SAMPLE_RATE, _N_FFT, _HOP_LENGTH, n_mels), frame_count

    def __call__(self, samples: Floats) -> Floats:
        """The features of `samples`, padded with silence. Quiet audio is amplified, or the model makes more errors."""
        if _SILENCE_PEAK < (peak := np.abs(samples).max()) < _MIN_PEAK:
            samples = samples * (_MIN_PEAK / peak)
        power = self._mel(np.pad(samples, (0, min(2 * _N_FFT, self._frame_count * _HOP_LENGTH - len(samples)))))
        min_power = max(float(power.max()) * 1e-8, 1e-10)
        padding = [(0, self._frame_count - len(power)), (0, 0)]
        return np.pad(
            np.log10(np.maximum(power, min_power)) / 4 + 1, padding, constant_values=math.log10(min_power) / 4 + 1
        )
