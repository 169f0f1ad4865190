"""Mixes channels down, or keeps them apart without the sound that they share."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from audiopy.audio.crosstalk import CrosstalkDetector
from audiopy.formats.tensors import Floats

_MIN_SURROUND_CHANNELS = 5
_SURROUND_WEIGHT = 0.1  # relative to the center, which carries the dialogue

_FRAME_SECONDS, _MIN_BLOCK_SECONDS = 0.032, 0.16
_HANGOVER_SECONDS, _PREROLL_FRAMES = 0.3, 4
_CONTINUATION_SECONDS = 1.0  # for this long after a sound of its own, weaker evidence keeps a channel open
_DUPLICATE_CORRELATION = 0.98
_HYSTERESIS_RATIO = 2.0


def mix_down(channels: Floats, center_index: int | None) -> Floats:
    """The mean of `channels` or, if they cancel in it, the loudest. Surround audio favors `center_index`."""
    if len(channels) == 1:
        return np.ascontiguousarray(channels[0])
    weights = np.ones(len(channels), np.float32)
    if center_index is not None and len(channels) >= _MIN_SURROUND_CHANNELS:
        weights[:] = _SURROUND_WEIGHT
        weights[center_index] = 1
    weights /= weights.sum()
    channels = np.ascontiguousarray(channels)
    mean: Floats = (weights[:, None] * channels).sum(axis=0)
    powers = channels.var(axis=1) * weights**2
    loudest = np.argmax(powers >= powers.max() / 2)  # the first of nearly equal ones, so that blocks agree
    return channels[loudest] if mean.var() < powers.sum() / 4 else mean


class CrosstalkGate:
    """Mutes each of `channel_count` channels while it only carries another's sound, more quietly or as a duplicate."""

    def __init__(self, channel_count: int, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._detector = CrosstalkDetector(channel_count, sample_rate, round(1.5 * _FRAME_SECONDS * sample_rate))
        self._is_muted = np.zeros(channel_count, bool)
        self._is_duplicate = np.arange(channel_count) > 0
        self._seconds_since_own = self._seconds_since_active = np.full(channel_count, np.inf)

    def gate_blocks(self, blocks: Iterator[Floats]) -> Iterator[Floats]:
        """The next `blocks` of (channels, samples), with crosstalk muted. Short ones are joined to fill the frames."""
        pending = np.empty((len(self._is_muted), 0), np.float32)
        for block in blocks:
            pending = np.hstack([pending, block])
            if pending.shape[1] >= _MIN_BLOCK_SECONDS * self._sample_rate:
                yield self._gate_block(pending)
                pending = pending[:, :0]
        if pending.size:
            yield self._gate_block(pending)

    def _gate_block(self, block: Floats) -> Floats:
        sample_count = block.shape[1]
        frame_count = max(1, round(sample_count / (_FRAME_SECONDS * self._sample_rate)))
        frame_length = sample_count // frame_count
        frames = block[:, : frame_count * frame_length].reshape(len(block), frame_count, frame_length)
        frames = frames - frames.mean(axis=2, keepdims=True)
        is_own, may_be_own, is_dominated = self._detector.classify_frames(frames)
        is_duplicate = self._find_duplicates(frames.reshape(len(block), -1))[:, None]
        is_own, is_crosstalk = is_own & ~is_duplicate, is_dominated | is_duplicate
        frame_seconds = frame_length / self._sample_rate
        gains = np.empty((len(block), frame_count + 1), np.float32)
        gains[:, 0] = ~self._is_muted
        for index in range(frame_count):
            self._seconds_since_own = np.where(is_own[:, index], 0, self._seconds_since_own + frame_seconds)
            is_active = may_be_own[:, index] & (self._seconds_since_own < _CONTINUATION_SECONDS)
            self._seconds_since_active = np.where(is_active, 0, self._seconds_since_active + frame_seconds)
            is_near_own = is_own[:, index : index + 1 + _PREROLL_FRAMES].any(axis=1)
            is_near_own |= self._seconds_since_active < _HANGOVER_SECONDS
            self._is_muted = (self._is_muted | is_crosstalk[:, index]) & ~is_near_own
            gains[:, index + 1] = ~self._is_muted
        positions = np.arange(sample_count) / frame_length
        return block * np.array([np.interp(positions, np.arange(frame_count + 1), row) for row in gains], np.float32)

    def _find_duplicates(self, channels: Floats) -> NDArray[np.bool]:
        """Which `channels` are a copy of another. Of nearly equal ones, the one that was kept before is kept."""
        products = channels @ channels.T
        energies = products.diagonal()
        is_copy = np.abs(products) > _DUPLICATE_CORRELATION * np.outer(np.sqrt(energies), np.sqrt(energies))
        ranks = np.argsort(np.argsort(-energies * np.where(self._is_duplicate, 1, _HYSTERESIS_RATIO), stable=True))
        is_duplicate: NDArray[np.bool] = (is_copy & (ranks < ranks[:, None])).any(axis=1)
        if is_duplicate.any():
            self._is_duplicate = is_duplicate
        return is_duplicate
