"""Finds the utterances in a window. The segmentation model tells up to three speakers apart, within it only."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Floats
from audiopy_pyannote.features import compute_log_mel, is_narrowband
from audiopy_pyannote.networks import Networks

# The local speakers in each of the model's classes.
_SPEAKER_SETS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
_MIN_SPEECH_PROBABILITY, _MIN_OVERLAP_PROBABILITY = 0.45, 0.3  # the most probable class alone misses much overlap
_MAX_GAP_FRAMES, _MAX_UTTERANCE_FRAMES, _MIN_EMBEDDING_FRAMES = 30, 400, 30


class Span(NamedTuple):
    """The frames from `start` to `stop` of a window, in which `local_speaker` talks."""

    start: int
    stop: int
    local_speaker: int
    solo_indices: NDArray[np.intp]  # of its frames in which nobody else talks
    speech_probability: float


class Utterance(NamedTuple):
    """A `Span` in frames from the start of the audio, and its sound."""

    start: int
    stop: int
    local_speaker: int
    speech_probability: float
    level_db: float
    embedding: Floats
    embedded_frames: int = 0  # with none, the embedding is zero
    is_narrowband: bool = False


def find_spans(probabilities: Floats) -> Iterator[Span]:
    """Yield the spans of at most 4 s without a long pause, from the (frames, classes) `probabilities` of a window."""
    speech_probabilities = 1 - probabilities[:, 0]
    has_overlap = probabilities[:, _SPEAKER_SETS.sum(axis=1) == 2].sum(axis=1) > _MIN_OVERLAP_PROBABILITY
    speaker_counts = (speech_probabilities > _MIN_SPEECH_PROBABILITY) * (1 + has_overlap)
    ranks = np.argsort(np.argsort(-np.einsum("fc,cs->sf", probabilities, _SPEAKER_SETS), axis=0), axis=0)
    for local_speaker, is_active in enumerate(ranks < speaker_counts):
        active = np.flatnonzero(is_active)
        for run in filter(len, np.split(active, 1 + np.flatnonzero(np.diff(active) > 1 + _MAX_GAP_FRAMES))):
            span_count = 1 + (run[-1] - run[0]) // _MAX_UTTERANCE_FRAMES
            for start, stop in pairwise(np.linspace(run[0], run[-1] + 1, span_count + 1).round().astype(int).tolist()):
                indices = run[(start <= run) & (run < stop)]
                solo_indices = indices[speaker_counts[indices] == 1]
                yield Span(start, stop, local_speaker, solo_indices, float(speech_probabilities[indices].mean()))


def build_utterance(networks: Networks, span: Span, frames: Floats, frame_offset: int) -> Utterance:
    """Measure `span` in the `frames` of its window, which starts at `frame_offset`."""
    level_db = 10 * float(np.log10(frames[span.start : span.stop].var() + 1e-20))
    fields = frame_offset + span.start, frame_offset + span.stop, span.local_speaker, span.speech_probability, level_db
    if len(span.solo_indices) < _MIN_EMBEDDING_FRAMES:
        return Utterance(*fields, np.zeros(networks.embedding_size, np.float32))
    log_mel = compute_log_mel(frames[span.solo_indices])
    return Utterance(*fields, networks.embed_speech(log_mel), len(log_mel), is_narrowband(log_mel))
