"""An interval of a recording that a model takes at once, and its pauses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from audiopy.audio.vad import FRAME_SECONDS, OFFSET_THRESHOLD, ONSET_THRESHOLD
from audiopy.formats.tensors import Floats

_SPLIT_RADIUS_SECONDS = 0.2  # twice this is longer than the silence inside a word
_NOISE_FLOOR_DB = 27.0  # this far below the typical level, all pauses count as equally quiet
_EARLY_SPLIT_PENALTY_DB = 15.0  # how much quieter a pause at the start must be than one at the end
_PAUSE_BONUS_DB = 8.0  # a short pause is no quieter within the radius than a soft syllable is
_PAUSE_DEPTH_DB, _LOCAL_LEVEL_FRAMES = 28.0, 60  # a pause is this far below the loudest frame within that radius
_VAD_LAG_FRAMES = 4
_MIN_PAUSE_FRAMES = 8


@dataclass(frozen=True, eq=False)
class AudioChunk:
    offset: int  # the index of its first sample in the recording
    samples: Floats
    sample_rate: int
    speech_probabilities: Floats | None = None  # the VAD's, from the frame that holds its first sample

    @property
    def start(self) -> float:
        return self.offset / self.sample_rate

    @property
    def end(self) -> float:
        return self.start + self.duration_seconds

    @property
    def duration_seconds(self) -> float:
        return len(self.samples) / self.sample_rate

    @property
    def speech_seconds(self) -> float:
        if self.speech_probabilities is None:
            return 0.0
        return FRAME_SECONDS * int(np.count_nonzero(self.speech_probabilities >= ONSET_THRESHOLD))

    def split(self, index: int) -> tuple[AudioChunk, AudioChunk]:
        """The samples before `index`, and the rest."""
        sample_rate, probabilities = self.sample_rate, self.speech_probabilities
        frame = get_frame_index(self.offset + index, sample_rate) - get_frame_index(self.offset, sample_rate)
        before, after = (None, None) if probabilities is None else (probabilities[:frame], probabilities[frame:])
        return (
            AudioChunk(self.offset, self.samples[:index], sample_rate, before),
            AudioChunk(self.offset + index, self.samples[index:], sample_rate, after),
        )

    def join_adjacent(self, following: AudioChunk) -> AudioChunk | None:
        """The inverse of `split`, or None unless `following` starts where this chunk ends."""
        if following.offset != self.offset + len(self.samples):
            return None
        first, second = self.speech_probabilities, following.speech_probabilities
        probabilities = None if first is None or second is None else np.concatenate([first, second])
        samples = np.concatenate([self.samples, following.samples])
        return AudioChunk(self.offset, samples, self.sample_rate, probabilities)

    def slice_seconds(self, start: float, end: float) -> AudioChunk:
        """The part from `start` to `end`, in seconds from the start of this chunk."""
        return self.split(round(end * self.sample_rate))[0].split(round(start * self.sample_rate))[1]

    def split_at_times(self, times: Sequence[float]) -> list[AudioChunk]:
        """The parts between the increasing `times`, in seconds from the start of this chunk."""
        return [self.slice_seconds(start, end) for start, end in pairwise([0, *times, self.duration_seconds])]

    def split_at_longest_pause(self, min_seconds: float) -> tuple[AudioChunk, AudioChunk] | None:
        """Split in the longest pause that has `min_seconds` of audio on each side, if there is one."""
        inner = [(start, end) for start, end in self.pauses if min(start, self.duration_seconds - end) >= min_seconds]
        if not inner:
            return None
        start, end = max(inner, key=lambda pause: pause[1] - pause[0])
        return self.split(round((start + end) / 2 * self.sample_rate))

    def split_in_half(self, frame_samples: int) -> tuple[AudioChunk, AudioChunk]:
        """Split at the best point of the middle third, which is a multiple of `frame_samples`."""
        third = len(self.samples) // 3
        return self.split(self.find_split_point(third, 2 * third, frame_samples))

    def find_split_point(self, earliest: int, latest: int, frame_samples: int, *, prefers_late: bool = True) -> int:
        """The index from `earliest` to `latest` in the best pause or else at the quietest point.

        It is a multiple of `frame_samples`, so a model that drops a last partial frame loses nothing there.
        """
        stride = frame_samples * max(1, round(FRAME_SECONDS * self.sample_rate / frame_samples))
        points = np.arange(max(stride, earliest + -earliest % stride), latest + 1, stride)
        if not len(points):
            return latest
        radius = round(_SPLIT_RADIUS_SECONDS * self.sample_rate)
        powers = np.array([self.samples[max(0, point - radius) : point + radius].var() for point in points])
        noise_floor = np.percentile(powers, 75) * 10 ** (-_NOISE_FLOOR_DB / 10) + 1e-20
        is_in_pause = np.searchsorted(np.ravel(self.pauses), points / self.sample_rate) % 2
        costs_db = 10 * np.log10(powers + noise_floor) - prefers_late * _EARLY_SPLIT_PENALTY_DB * points / latest
        return int(points[np.argmin(costs_db - _PAUSE_BONUS_DB * is_in_pause)])

    @cached_property
    def pauses(self) -> list[tuple[float, float]]:
        """The intervals without speech, in seconds from this chunk's start. Without `speech_probabilities`, none."""
        if self.speech_probabilities is None:
            return []
        frame_length = round(FRAME_SECONDS * self.sample_rate)
        if not (frame_count := min(len(self.speech_probabilities), len(self.samples) // frame_length)):
            return []
        powers = self.samples[: frame_count * frame_length].reshape(frame_count, frame_length).var(axis=1)
        may_be_speech = self.speech_probabilities[:frame_count] >= OFFSET_THRESHOLD
        is_detected = np.convolve(may_be_speech, np.ones(_VAD_LAG_FRAMES + 1))[_VAD_LAG_FRAMES:] > 0
        # The level is local, since one speaker may be much quieter than the next.
        padded = np.pad(powers, _LOCAL_LEVEL_FRAMES)
        local_levels = np.lib.stride_tricks.sliding_window_view(padded, 2 * _LOCAL_LEVEL_FRAMES + 1).max(axis=1)
        is_quiet = ~is_detected | (powers <= local_levels * 10 ** (-_PAUSE_DEPTH_DB / 10))
        runs = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2).tolist()
        return [
            (start * FRAME_SECONDS, stop * FRAME_SECONDS if stop < frame_count else self.duration_seconds)
            for start, stop in runs
            if stop - start >= _MIN_PAUSE_FRAMES or start == 0 or stop == frame_count
        ]


def get_frame_index(sample_index: int, sample_rate: int) -> int:
    """The VAD frame that holds the sample `sample_index`."""
    return int(sample_index / (FRAME_SECONDS * sample_rate))
