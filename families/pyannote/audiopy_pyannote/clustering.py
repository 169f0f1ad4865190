"""Groups utterances into speakers, in time and memory that grow linearly with their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Floats
from audiopy_pyannote.utterances import Utterance

RELIABLE_FRAMES = 100  # a shorter utterance's embedding is too noisy to start a cluster

_BATCH_SIZE = 256  # this many utterances at a time join the largest so many clusters
_MIN_LINKAGE_SIMILARITY = 0.52  # high, so that a cluster of the first pass rarely has two speakers
# A centroid of n frames is about sqrt(n / (n + _NOISE_FRAMES)) as similar to anything as its speaker's true one is.
_NOISE_FRAMES = 300
# For the corrected similarity of two centroids: wideband and narrowband, since voices sound alike on the telephone.
_MERGE_THRESHOLDS = 0.68, 0.82
# For the plain similarity of a speaker and a voice, whose sample may be from another day or microphone.
_VOICE_THRESHOLDS = 0.45, 0.6
_MIN_SPEAKER_FRACTION, _MIN_SPEAKER_FRAME_BOUNDS = 0.02, (150, 600)
# A cluster is background sound if the segmentation model doubts it, and it is also this much quieter than the median.
_MAX_BACKGROUND_PROBABILITY, _BACKGROUND_DB = 0.85, 10.0


@dataclass(frozen=True)
class Clusters:
    """One of `rows` for each cluster. A row holds sums over embedded frames, so the sum of two is their union."""

    rows: Floats

    @classmethod
    def from_utterances(cls, utterances: Sequence[Utterance]) -> Self:
        """A cluster for each of `utterances`."""
        rows = [np.r_[1, u.speech_probability, u.level_db, u.is_narrowband, u.embedding] for u in utterances]
        return cls(np.array(rows, np.float32) * np.float32([[max(1, u.embedded_frames)] for u in utterances]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: NDArray[np.bool | np.intp] | slice) -> Clusters:
        return Clusters(self.rows[selection])

    @property
    def frame_counts(self) -> Floats:
        return self.rows[:, 0]

    @property
    def speech_probabilities(self) -> Floats:
        return self.rows[:, 1] / self.frame_counts

    @property
    def levels_db(self) -> Floats:
        return self.rows[:, 2] / self.frame_counts

    @property
    def narrowband_fractions(self) -> Floats:
        return self.rows[:, 3] / self.frame_counts

    @property
    def mean_embeddings(self) -> Floats:
        return self.rows[:, 4:] / self.frame_counts[:, None]

    @property
    def centroids(self) -> Floats:
        """The mean embeddings at unit length."""
        means = self.mean_embeddings
        return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12))

    def sort_by_size(self) -> Clusters:
        """These clusters, with the largest first."""
        return self[np.argsort(-self.frame_counts, kind="stable")]


def find_clusters(utterances: Sequence[Utterance], speaker_count: int | None) -> tuple[Clusters, Clusters]:
    """The speakers in `utterances`, largest first, and the background sounds. `speaker_count` is None if unknown."""
    min_frames = min(RELIABLE_FRAMES, max(utterance.embedded_frames for utterance in utterances))
    reliable = [utterance for utterance in utterances if utterance.embedded_frames >= min_frames]
    min_count = speaker_count or 1
    clusters = _link_utterances(reliable, min_count)
    min_size = np.clip(_MIN_SPEAKER_FRACTION * clusters.frame_counts.sum(), *_MIN_SPEAKER_FRAME_BOUNDS)
    levels_db, durations = np.transpose([(u.level_db, u.stop - u.start) for u in utterances])
    max_background_db = np.quantile(levels_db, 0.5, weights=durations, method="inverted_cdf") - _BACKGROUND_DB

    def is_background(clusters: Clusters) -> NDArray[np.bool]:
        return (clusters.speech_probabilities < _MAX_BACKGROUND_PROBABILITY) & (clusters.levels_db < max_background_db)

    def is_speaker(clusters: Clusters) -> NDArray[np.bool]:
        return (clusters.frame_counts >= min_size) & ~is_background(clusters)

    clusters = _merge_clusters(clusters, _compute_margins, min_count, is_speaker).sort_by_size()
    # If there are too few speakers, the largest of the other clusters make up the count.
    is_kept = is_speaker(clusters)
    is_kept[np.argsort(~is_kept, kind="stable")[:min_count]] = True
    speakers = clusters[is_kept]
    if speaker_count:
        speakers = _merge_clusters(speakers, _compute_ward_scores, speaker_count).sort_by_size()
    return speakers, clusters[is_background(clusters) & ~is_kept]


def match_voices(speakers: Clusters, voices: Clusters) -> dict[int, int]:
    """The index among `voices` for each of `speakers` that has one. The most similar pairs are matched first."""
    margins = speakers.centroids @ voices.centroids.T - _interpolate_thresholds(speakers, voices, _VOICE_THRESHOLDS)
    matches = {}
    while margins.max() > 0:
        speaker_index, voice_index = divmod(int(margins.argmax()), len(voices))
        matches[speaker_index] = voice_index
        margins[speaker_index] = margins[:, voice_index] = -np.inf
    return matches


def _link_utterances(utterances: Sequence[Utterance], min_count: int) -> Clusters:
    """Average linkage. What it drops of a long recording's smallest clusters is still assigned to a speaker later."""
    rows: list[Floats] = []
    for batch in batched(utterances, _BATCH_SIZE, strict=False):
        candidates = Clusters(np.array([*rows[:_BATCH_SIZE], *Clusters.from_utterances(batch).rows]))
        rows = list(_merge_clusters(candidates, _compute_linkage_scores, min_count).sort_by_size().rows)
    return Clusters(np.array(rows))


def _merge_clusters(
    clusters: Clusters,
    compute_scores: Callable[[Clusters, Clusters], Floats],
    min_count: int,
    is_speaker: Callable[[Clusters], NDArray[np.bool]] | None = None,
) -> Clusters:
    """Merge the pair with the highest score until none is positive, or only `min_count` clusters remain.

    If `is_speaker` is given, the number of clusters that it accepts does not fall below `min_count` either.
    """
    clusters, is_alive = Clusters(clusters.rows.copy()), np.ones(len(clusters), bool)
    scores = compute_scores(clusters, clusters)
    np.fill_diagonal(scores, 0)
    while is_alive.sum() > min_count and scores.max() > 0:
        kept, absorbed = divmod(int(scores.argmax()), len(clusters))
        if (
            is_speaker
            and (accepted := is_speaker(clusters) & is_alive).sum() <= min_count
            and accepted[[kept, absorbed]].all()
        ):
            scores[kept, absorbed] = scores[absorbed, kept] = 0
            continue
        clusters.rows[kept] += clusters.rows[absorbed]
        is_alive[absorbed] = False
        scores[kept] = scores[:, kept] = compute_scores(clusters[kept : kept + 1], clusters)[0] * is_alive
        scores[absorbed] = scores[:, absorbed] = scores[kept, kept] = 0
    return clusters[is_alive]


def _compute_linkage_scores(first: Clusters, second: Clusters) -> Floats:
    return np.asarray(first.mean_embeddings @ second.mean_embeddings.T - _MIN_LINKAGE_SIMILARITY)


def _compute_margins(first: Clusters, second: Clusters) -> Floats:
    """By how much each pair's similarity, corrected for their sizes, exceeds the threshold for its bandwidth."""
    corrected = [one.centroids * np.sqrt(1 + _NOISE_FRAMES / one.frame_counts[:, None]) for one in (first, second)]
    return np.asarray(corrected[0] @ corrected[1].T - _interpolate_thresholds(first, second, _MERGE_THRESHOLDS))


def _interpolate_thresholds(first: Clusters, second: Clusters, thresholds: tuple[float, float]) -> Floats:
    """For each pair, the first of `thresholds` if either cluster is wideband, and the second if both are narrowband."""
    narrowband_fractions = np.minimum.outer(first.narrowband_fractions, second.narrowband_fractions)
    return np.interp(narrowband_fractions, (0, 1), thresholds).astype(np.float32)


def _compute_ward_scores(first: Clusters, second: Clusters) -> Floats:
    """The inverse of Ward's cost, which is low for a pair that is similar or has a small member."""
    distances = (1 - first.centroids @ second.centroids.T).clip(1e-6)
    return np.asarray(np.add.outer(1 / first.frame_counts, 1 / second.frame_counts) / distances)
