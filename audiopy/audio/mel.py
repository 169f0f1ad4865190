"""Mel spectrograms."""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from audiopy.formats.tensors import Floats

# Slaney's scale is linear up to 1 kHz, which is 15 mel, and then grows by a factor of 6.4 every 27.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27
_FRAMES_PER_BATCH = 256  # small enough for the spectra to stay in the CPU cache


def create_mel_filters(sample_rate: int, n_fft: int, n_mels: int) -> Floats:
    """Return (n_mels, n_fft // 2 + 1) equal-area triangular filters on Slaney's scale, up to `sample_rate` / 2."""
    mels = np.linspace(0, _KNEE_MEL + np.log(sample_rate / 2 / _KNEE_HZ) / _LOG_STEP, n_mels + 2)[:, None]
    edges = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp((mels - _KNEE_MEL) * _LOG_STEP))
    low, center, high, bin_frequencies = edges[:-2], edges[1:-1], edges[2:], np.fft.rfftfreq(n_fft, 1 / sample_rate)
    rising, falling = (bin_frequencies - low) / (center - low), (high - bin_frequencies) / (high - center)
    return np.asarray(np.maximum(0, np.minimum(rising, falling)) * 2 / (high - low), np.float32)


class MelSpectrogram:
    """Computes the power in `n_mels` mel bands, from `n_fft` samples every `hop_length` samples.

    `window` is centered in those samples, and defaults to a periodic Hann window over all of them. `pad_mode` extends
    both ends of the signal by reflection or with zeros.
    """

    def __init__(
        self,
        sample_rate: int,
        n_fft: int,
        hop_length: int,
        n_mels: int,
        *,
        window: Floats | None = None,
        pad_mode: Literal["reflect", "constant"] = "reflect",
    ) -> None:
        self.n_mels = n_mels
        self._hop_length, self._pad_mode = hop_length, pad_mode
        window = np.hanning(n_fft + 1)[:-1].astype(np.float32) if window is None else window
        self._window = np.pad(window, ((n_fft - len(window)) // 2, (n_fft - len(window) + 1) // 2))
        filters = create_mel_filters(sample_rate, n_fft, n_mels)
        # Store only the nonzero bins of each filter. A matrix product would start the BLAS threads, whose busy-waiting
        # competes with the inference threads.
        nonzero_mask = filters > 0
        nonzero_mask[:, 0] |= ~nonzero_mask.any(axis=1)
        self._bins, self._weights = np.nonzero(nonzero_mask)[1], filters[nonzero_mask]
        self._filter_starts = np.cumsum(nonzero_mask.sum(axis=1)) - nonzero_mask.sum(axis=1)

    def __call__(self, samples: Floats) -> Floats:
        """Return (len(samples) // hop_length, n_mels) powers. Frame i is centered on sample i * hop_length."""
        padded = np.pad(samples, len(self._window) // 2, self._pad_mode)
        frames = sliding_window_view(padded, len(self._window))[:: self._hop_length][: len(samples) // self._hop_length]
        mel_power = np.empty((len(frames), self.n_mels), np.float32)
        for start in range(0, len(frames), _FRAMES_PER_BATCH):
            batch = slice(start, start + _FRAMES_PER_BATCH)
            spectra = np.fft.rfft(frames[batch] * self._window)
            power = spectra.real**2 + spectra.imag**2
            mel_power[batch] = np.add.reduceat(power[:, self._bins] * self._weights, self._filter_starts, axis=1)
        return mel_power
