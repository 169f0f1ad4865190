"""Tells a channel's own sound from the crosstalk of other channels, whose level it estimates from the audio."""

from collections import deque
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Floats

type Powers = NDArray[np.float64]

_BAND_COUNT = 12
_HOLD_FRAMES, _DECAY_DB_PER_SECOND = 4, 75.0  # for a delay of 0.1 s and a reverberation time of 0.8 s
_NEIGHBOR_WEIGHT = 0.25
_COUPLINGS_DB = np.arange(-80, -5)  # the bins of the histograms
_COUPLING_QUANTILE = 0.3  # below the median, since overlapping speech raises the ratios
_COUPLING_HALF_LIFE_SECONDS = _NOISE_HISTORY_SECONDS = 10.0
# Ratios of powers.
_DOMINANCE_RATIO = 4.0
_ONSET_MARGIN, _CONTINUATION_MARGIN = 10.0, 4.0  # over the predicted crosstalk
_NOISE_MARGIN = 30.0  # over the minimum of the noise
_LEAKAGE_RATIO = 1e-4  # of the window, which fills the empty bins of upsampled audio, to the mean of all bins
_MIN_OWN_BIN_FRACTION, _MIN_OWN_POWER_FRACTION = 0.05, 0.08


class FrameClasses(NamedTuple):
    """Flags of shape (channels, frames)."""

    is_own: NDArray[np.bool]  # the channel has a sound of its own
    may_be_own: NDArray[np.bool]  # the same on weaker evidence
    is_dominated: NDArray[np.bool]  # another channel is much louder, or just was


class CrosstalkDetector:
    """Classifies frames of `channel_count` channels at `sample_rate`, which have at most `n_fft` samples.

    The coupling from one channel into another is the typical ratio of their powers in a frequency band while the first
    is the louder. A frequency bin has a sound of its own if it is far above the crosstalk that this predicts. Two
    voices occupy different bins, so a quiet speaker is detected during a loud one's speech.
    """

    def __init__(self, channel_count: int, sample_rate: int, n_fft: int) -> None:
        self._sample_rate, self._n_fft = sample_rate, n_fft
        band_edges = np.round(np.linspace(0, 1, _BAND_COUNT + 2)[1:] ** 2 * (n_fft // 2 + 1)).astype(int)
        band_edges[0] = 0
        self._band_starts, self._band_widths = band_edges[:-1], np.diff(band_edges)
        self._envelope = np.zeros(1)
        self._recent_spectra: deque[Powers] = deque(maxlen=_HOLD_FRAMES)
        self._histograms = np.zeros((channel_count, channel_count, _BAND_COUNT, len(_COUPLINGS_DB)))  # target, source
        self._previous_envelopes = np.zeros((channel_count, _HOLD_FRAMES - 1, _BAND_COUNT))
        self._was_candidate = np.zeros((channel_count, 1), bool)
        self._minimum_powers: deque[tuple[float, Powers]] = deque()  # by the time of their block
        self._time = 0.0

    def classify_frames(self, frames: Floats) -> FrameClasses:
        """Classify the next `frames` of shape (channels, frames, samples)."""
        _, frame_count, frame_length = frames.shape
        frame_seconds = frame_length / self._sample_rate
        spectra = np.abs(np.fft.rfft(frames * np.sqrt(np.hanning(frame_length)), self._n_fft)) ** 2 / frame_length
        envelopes = self._compute_envelopes(spectra, frame_seconds)
        powers, envelope_powers = spectra.sum(axis=2), envelopes.sum(axis=2)
        couplings = self._estimate_couplings(self._average_bands(envelopes), frame_count * frame_seconds)
        crosstalk = np.einsum("tsb,sfb->tfb", self._expand_bands(couplings), _smooth_bins(envelopes))
        noise_floors = self._estimate_noise_floors(self._average_bands(spectra), frame_count * frame_seconds)
        excess = spectra - _NOISE_MARGIN * self._expand_bands(noise_floors)[:, None]
        excess -= _LEAKAGE_RATIO * spectra.mean(axis=2, keepdims=True)

        def detect_own_sound(margin: float) -> NDArray[np.bool]:
            is_own_bin = excess > margin * crosstalk
            has_own_power = (spectra * is_own_bin).sum(axis=2) > _MIN_OWN_POWER_FRACTION * powers
            return np.asarray(has_own_power | (is_own_bin.mean(axis=2) > _MIN_OWN_BIN_FRACTION))

        is_loudest = envelope_powers == envelope_powers.max(axis=0)
        is_dominated = ~is_loudest & (_DOMINANCE_RATIO * powers < envelope_powers.max(axis=0))
        is_candidate = np.hstack([self._was_candidate, detect_own_sound(_CONTINUATION_MARGIN)])
        self._was_candidate = is_candidate[:, -1:]
        is_own = detect_own_sound(_ONSET_MARGIN) & is_candidate[:, :-1]  # a single frame may pass by chance
        return FrameClasses(is_own, is_candidate[:, 1:], is_dominated)

    def _compute_envelopes(self, spectra: Powers, frame_seconds: float) -> Powers:
        """`spectra` with their peaks held and then decaying, since crosstalk is delayed and reverberant."""
        decay = 10 ** (-_DECAY_DB_PER_SECOND / 10 * frame_seconds)
        envelopes = np.empty_like(spectra)
        for index in range(spectra.shape[1]):
            self._recent_spectra.append(spectra[:, index])
            envelopes[:, index] = self._envelope = reduce(np.maximum, self._recent_spectra, decay * self._envelope)
        return envelopes

    def _estimate_couplings(self, band_envelopes: Powers, block_seconds: float) -> Powers:
        """Add a block to the histograms, and return the ratios of powers as (target channel, source channel, band)."""
        totals = band_envelopes @ self._band_widths
        sources, frame_indices = totals.argmax(axis=0), np.arange(totals.shape[1])
        # The crosstalk of an onset may not have arrived yet, so a source counts at no more than its earlier level.
        delayed = np.concatenate([self._previous_envelopes, band_envelopes], axis=1)
        self._previous_envelopes = delayed[:, 1 - _HOLD_FRAMES :]
        source_envelopes = np.minimum(band_envelopes[sources, frame_indices], delayed[sources, frame_indices])
        ratios_db = 10 * np.log10((band_envelopes + 1e-30) / (source_envelopes + 1e-20))
        is_dominated = _DOMINANCE_RATIO * totals < totals.max(axis=0)
        weights = np.sqrt(source_envelopes) * is_dominated[..., None]
        targets = np.arange(len(totals))[:, None, None]
        bins = np.searchsorted(_COUPLINGS_DB[:-1], ratios_db)
        self._histograms *= 0.5 ** (block_seconds / _COUPLING_HALF_LIFE_SECONDS)
        np.add.at(self._histograms, (targets, sources[:, None], np.arange(_BAND_COUNT), bins), weights)
        sums = self._histograms.cumsum(axis=3)
        couplings_db = _COUPLINGS_DB[np.argmax(sums >= _COUPLING_QUANTILE * sums[..., -1:], axis=3)]
        return np.where(sums[..., -1] > 0, 10 ** (couplings_db / 10), 0)

    def _estimate_noise_floors(self, band_powers: Powers, block_seconds: float) -> Powers:
        """The recent minimum of the power in each channel and band."""
        self._minimum_powers.append((self._time, band_powers.min(axis=1)))
        while self._minimum_powers[0][0] < self._time - _NOISE_HISTORY_SECONDS:
            self._minimum_powers.popleft()
        self._time += block_seconds
        return np.asarray(np.min([minimums for _, minimums in self._minimum_powers], axis=0))

    def _average_bands(self, powers: Powers) -> Powers:
        return np.add.reduceat(powers, self._band_starts, axis=-1) / self._band_widths

    def _expand_bands(self, powers: Powers) -> Powers:
        return np.repeat(powers, self._band_widths, axis=-1)


def _smooth_bins(powers: Powers) -> Powers:
    padded = np.pad(powers, ((0, 0), (0, 0), (1, 1)), "edge")
    return (1 - 2 * _NEIGHBOR_WEIGHT) * powers + _NEIGHBOR_WEIGHT * (padded[..., 2:] + padded[..., :-2])
