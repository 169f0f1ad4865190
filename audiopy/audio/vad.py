"""Voice activity detection: the speech probability of each frame of a stream, from the Silero VAD model."""

from collections import deque
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from audiopy.backend.onnx import create_onnx_session
from audiopy.formats.tensors import Floats

FRAME_SECONDS = 0.032
OFFSET_THRESHOLD, ONSET_THRESHOLD = 0.2, 0.5  # the minimum probabilities of possible speech and of speech

_SAMPLE_RATE, _FRAME_SAMPLES, _CONTEXT_SAMPLES = 16_000, 512, 64
_DIGITAL_SILENCE_PEAK = 5e-5  # below 2 LSB of 16-bit audio, far below the quietest speech
# The model misses quiet speech, so its input is amplified to a peak of _TARGET_PEAK. It also misses speech whose onset
# the gain flattens, so the gain looks ahead, and does not raise the noise floor above _MAX_NOISE_PEAK.
_TARGET_PEAK, _MAX_NOISE_PEAK = 0.5, 0.05
_LEVEL_FRAMES, _LOOKAHEAD_FRAMES, _NOISE_FLOOR_FRAMES = 20, 4, 48
_WEAK_THRESHOLD, _CONFIDENT_THRESHOLD = 0.12, 0.8  # speech probabilities
_MIN_CONFIDENT_FRAMES, _SKIPPED_FRAMES, _PROBE_WINDOW_FRAMES = 3, 32, 32
_STATE_RESET_FRAMES = 32  # the model's state is reset after this many non-speech frames
_ONSET_PEAK_RATIO = 8.0  # the minimum ratio of an onset's peak to the lowest recent peak
_SPEECH_BINS = range(3, 150)  # 80 Hz to 4 kHz
_FLUX_HISTORY_FRAMES, _MAGNITUDE_TOLERANCE = 3, 1.3
_PROMINENT_POWER_RATIO, _CONFIRMING_FRAMES = 10.0, 4
_SUSTAINED_NOTE_FLUX = 1e-6  # speech very rarely has less spectral flux


@cache
def load_vad_model() -> Any:
    """The ONNX Runtime session, which all detectors share. The first call takes about 70 ms."""
    weights = (files("audiopy.audio") / "silero_vad.onnx").read_bytes()  # see native/cmake/bundled.txt
    return create_onnx_session(weights)


class _VadState(NamedTuple):
    rnn_state: Floats = np.zeros((2, 1, 128), np.float32)
    confident_frames: int = 0  # consecutive frames that reached _CONFIDENT_THRESHOLD
    frames_since_speech: int = 0


class _Frame(NamedTuple):
    window: Floats
    spectral_flux: float  # the fraction of the frame's power that the preceding frames lack
    is_onset: bool  # whether the peak is far above the recent noise floor


def _run_model(window: Floats, rnn_state: Floats) -> tuple[float, Floats]:
    output, rnn_state = load_vad_model().run(
        None, {"input": window[None], "state": rnn_state, "sr": np.array(_SAMPLE_RATE)}
    )
    return float(output.item()), rnn_state


def _score_frame(frame: _Frame, state: _VadState) -> tuple[float, _VadState]:
    """Return the speech probability of `frame`, and the state that follows `state`.

    The model's output is corrected for two weaknesses: it scores sustained notes too high and isolated words too low.
    """
    if not frame.window.any():
        return 0.0, _VadState()
    probability, rnn_state = _run_model(frame.window, state.rnn_state)
    if frame.spectral_flux < _SUSTAINED_NOTE_FLUX:
        probability = min(probability, OFFSET_THRESHOLD) if state.frames_since_speech < _FLUX_HISTORY_FRAMES else 0.0
    elif frame.is_onset and probability >= _WEAK_THRESHOLD:
        probability = max(probability, ONSET_THRESHOLD)
    if probability >= ONSET_THRESHOLD:
        confident_frames = state.confident_frames + 1 if probability >= _CONFIDENT_THRESHOLD else 0
        return probability, _VadState(rnn_state, confident_frames)
    if state.frames_since_speech == _STATE_RESET_FRAMES:  # otherwise the model misses speech that follows a long tone
        return probability, _VadState()
    return probability, _VadState(rnn_state, 0, state.frames_since_speech + 1)


def _split_into_windows(samples: Floats) -> Floats:
    """The model's input for each frame of `samples`, which begin with the first frame's context."""
    windows = sliding_window_view(samples, _CONTEXT_SAMPLES + _FRAME_SAMPLES)[::_FRAME_SAMPLES]
    return np.asarray(windows - windows.mean(axis=1, keepdims=True))


def confirm_speech(samples: Floats, sample_rate: int, probabilities: Floats) -> bool:
    """Whether the little speech that `probabilities` show in `samples` is still found at a constant gain.

    `VoiceActivityDetector` favors recall, and its changing gain and state resets make it take some music for words.
    A sound that is no louder than its surroundings needs more evidence than one that is.
    """
    resampled = soxr.resample(samples, sample_rate, _SAMPLE_RATE, "LQ")
    windows = _split_into_windows(np.pad(resampled, (_CONTEXT_SAMPLES, _FRAME_SAMPLES)))[: len(probabilities)]
    powers, probabilities = windows.var(axis=1), probabilities[: len(windows)]
    speech, background = powers[probabilities >= ONSET_THRESHOLD], powers[probabilities < OFFSET_THRESHOLD]
    is_prominent = not len(background) or np.mean(speech) > _PROMINENT_POWER_RATIO * np.median(background)
    threshold, missing_frames = (ONSET_THRESHOLD, 1) if is_prominent else (_CONFIDENT_THRESHOLD, _CONFIRMING_FRAMES)
    rnn_state = _VadState().rnn_state
    for window in windows * np.float32(_TARGET_PEAK / max(float(np.abs(windows).max()), _DIGITAL_SILENCE_PEAK)):
        probability, rnn_state = _run_model(window, rnn_state)
        if not (missing_frames := missing_frames - (probability >= threshold)):
            return True
    return False


class VoiceActivityDetector:
    """Computes speech probabilities for a mono stream at `sample_rate`.

    If `score_every_frame` is set, frames are scored on arrival. Otherwise frames within speech may be skipped, and
    only long silences are guaranteed to be detected.
    """

    def __init__(self, sample_rate: int, *, score_every_frame: bool) -> None:
        self._resampler = (
            soxr.ResampleStream(sample_rate, _SAMPLE_RATE, 1, quality="LQ") if sample_rate != _SAMPLE_RATE else None
        )
        self._scores_every_frame = score_every_frame
        self._pending = np.zeros(_CONTEXT_SAMPLES, np.float32)
        self._peaks: deque[float] = deque(maxlen=_NOISE_FLOOR_FRAMES)  # of the frames so far
        self._spectra = np.zeros((_FLUX_HISTORY_FRAMES, len(_SPEECH_BINS)), np.float32)
        self._state = _VadState()
        self._state_before_skip: _VadState | None = None
        # Frames since the skip began, with provisional probabilities.
        self._unconfirmed: list[tuple[_Frame, float]] = []

    def compute_speech_probabilities(self, samples: Floats, *, is_final: bool = False) -> list[float]:
        """Append `samples`, and return the next frames' probabilities, which may lag until `is_final` is set."""
        resampled = self._resampler.resample_chunk(samples, is_final) if self._resampler else samples
        pending = self._pending = np.concatenate([self._pending, resampled])
        probabilities = []
        frame_count = (len(pending) - _CONTEXT_SAMPLES) // _FRAME_SAMPLES - (0 if is_final else _LOOKAHEAD_FRAMES)
        if frame_count > 0:
            self._pending, windows = pending[frame_count * _FRAME_SAMPLES :], _split_into_windows(pending)
            peaks = np.abs(windows).max(axis=1).tolist()
            for index, spectral_flux in enumerate(self._compute_spectral_flux(windows[:frame_count])):
                self._peaks.append(peaks[index])
                gain = self._compute_gain(peaks[index : index + 1 + _LOOKAHEAD_FRAMES])
                min_onset_peak = max(_ONSET_PEAK_RATIO * min(self._peaks), max(self._peaks) / _ONSET_PEAK_RATIO)
                is_onset = peaks[index] > max(_DIGITAL_SILENCE_PEAK, min_onset_peak)
                probabilities += self._process_frame(_Frame(windows[index] * gain, spectral_flux, is_onset))
        return probabilities + self._rescore_unconfirmed() if is_final else probabilities

    def _compute_gain(self, next_peaks: list[float]) -> np.float32:
        level = max(*islice(reversed(self._peaks), _LEVEL_FRAMES), *next_peaks)
        if level <= _DIGITAL_SILENCE_PEAK:
            return np.float32(0)
        return np.float32(min(_TARGET_PEAK / level, max(1, _MAX_NOISE_PEAK / (min(self._peaks) + 1e-9))))

    def _compute_spectral_flux(self, windows: Floats) -> list[float]:
        spectra = np.abs(np.fft.rfft(windows * np.hanning(windows.shape[1])))[:, _SPEECH_BINS]
        history = np.concatenate([self._spectra, spectra])
        self._spectra = history[-_FLUX_HISTORY_FRAMES:]
        recent_maxima = np.max([history[start : start + len(spectra)] for start in range(_FLUX_HISTORY_FRAMES)], axis=0)
        new_power = np.square(np.maximum(0, spectra - _MAGNITUDE_TOLERANCE * recent_maxima)).sum(axis=1)
        powers = np.square(history).sum(axis=1)[_FLUX_HISTORY_FRAMES - 1 :]
        is_decaying = powers[1:] * _MAGNITUDE_TOLERANCE**2 < powers[:-1]  # faster than a musical note decays
        return list(new_power / (powers[1:] + 1e-30) + is_decaying * _SUSTAINED_NOTE_FLUX)

    def _process_frame(self, frame: _Frame) -> list[float]:
        """Score `frame`. After 3 consecutive frames score at least 0.8, skip the VAD for 32 frames as speech.

        If the next 32 frames (the probe window) do not confirm speech, run the VAD on the skipped frames and return
        their real probabilities.
        """
        if self._state_before_skip and len(self._unconfirmed) < _SKIPPED_FRAMES:
            self._unconfirmed.append((frame, ONSET_THRESHOLD))
            return []
        probability, self._state = _score_frame(frame, self._state)
        self._unconfirmed.append((frame, probability))
        is_confident = self._state.confident_frames >= _MIN_CONFIDENT_FRAMES and not self._scores_every_frame
        if self._state_before_skip and not is_confident:
            has_probe_ended = len(self._unconfirmed) == _SKIPPED_FRAMES + _PROBE_WINDOW_FRAMES
            return self._rescore_unconfirmed() if has_probe_ended else []
        probabilities, self._unconfirmed = [probability for _, probability in self._unconfirmed], []
        if is_confident:
            # Start the probe window from a reset state. Otherwise any noise would score as the continuation of a word.
            self._state_before_skip, self._state = self._state._replace(confident_frames=0), _VadState()
        return probabilities

    def _rescore_unconfirmed(self) -> list[float]:
        self._state, probabilities = self._state_before_skip or self._state, []
        for frame, _ in self._unconfirmed:
            probability, self._state = _score_frame(frame, self._state)
            probabilities.append(probability)
        self._state_before_skip, self._unconfirmed = None, []
        return probabilities
