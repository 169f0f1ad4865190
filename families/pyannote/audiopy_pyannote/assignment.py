"""Gives each utterance to a speaker, and joins a speaker's utterances into turns."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from audiopy.formats.tensors import Floats
from audiopy_pyannote.clustering import RELIABLE_FRAMES, Clusters
from audiopy_pyannote.features import FRAMES_PER_SECOND
from audiopy_pyannote.networks import WINDOW_FRAMES
from audiopy_pyannote.utterances import Utterance

_LOCAL_SPEAKER_WEIGHT = 0.35  # of the other utterances that the segmentation model gives the same speaker
_MIN_CERTAIN_PROBABILITY = 0.9  # an utterance with this speech probability is never background sound
_OVERLAP_PENALTY = 10.0  # more than any difference in similarity
_MAX_TURN_GAP_FRAMES = 50


def assign_intervals(
    utterances: Sequence[Utterance], speakers: Clusters, background: Clusters
) -> list[list[tuple[float, float]]]:
    """The turns of each of `speakers`, in seconds. Those of `utterances` that are nearest `background` are left out."""
    centroids = np.concatenate([speakers.centroids, background.centroids])
    turns: list[list[list[int]]] = [[] for _ in centroids]
    in_order = sorted(utterances, key=lambda utterance: utterance.start)
    for _, window in groupby(in_order, lambda utterance: utterance.start // WINDOW_FRAMES):
        for start, stop, index in sorted(_assign_window(list(window), centroids, len(speakers))):
            if (own := turns[index]) and start - own[-1][1] <= _MAX_TURN_GAP_FRAMES:
                own[-1][1] = max(own[-1][1], stop)
            else:
                own.append([start, stop])
    return [
        [(start / FRAMES_PER_SECOND, stop / FRAMES_PER_SECOND) for start, stop in own] for own in turns[: len(speakers)]
    ]


def _assign_window(
    utterances: Sequence[Utterance], centroids: Floats, speaker_count: int
) -> Iterator[tuple[int, int, int]]:
    """Yield the start, the stop and the index among `centroids` of each of one window's `utterances`, longest first."""
    similarities = np.einsum("ue,ce->uc", [utterance.embedding for utterance in utterances], centroids)
    is_taken = np.zeros((len(centroids), WINDOW_FRAMES), bool)
    for utterance, own in sorted(zip(utterances, similarities, strict=True), key=lambda pair: -pair[0].embedded_frames):
        weights = [other.embedded_frames * (other.local_speaker == utterance.local_speaker) for other in utterances]
        scores = own * min(1, utterance.embedded_frames / RELIABLE_FRAMES)
        scores += _LOCAL_SPEAKER_WEIGHT * (weights @ similarities) / max(1, sum(weights))
        frames = slice(utterance.start % WINDOW_FRAMES, (utterance.stop - 1) % WINDOW_FRAMES + 1)
        scores -= _OVERLAP_PENALTY * (is_taken[:, frames].mean(axis=1) > 0.5)
        index = int(
            scores[: speaker_count if utterance.speech_probability >= _MIN_CERTAIN_PROBABILITY else None].argmax()
        )
        is_taken[index, frames] = True
        yield utterance.start, utterance.stop, index
