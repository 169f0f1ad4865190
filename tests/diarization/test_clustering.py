"""The pyannote family's decoding and clustering, on synthetic probabilities and embeddings."""

import numpy as np
import pytest
import soxr

from audiopy_pyannote.assignment import assign_intervals
from audiopy_pyannote.clustering import Clusters, find_clusters, match_voices
from audiopy_pyannote.features import compute_log_mel, is_narrowband, split_into_frames
from audiopy_pyannote.utterances import Utterance, find_spans

EMBEDDING_SIZE = 192


def normalize(vectors):
    return np.float32(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def sample_voices(rng, count, similarity=0.1):
    """Unit vectors with about `similarity` between any two."""
    shared, *own = normalize(rng.standard_normal((1 + count, EMBEDDING_SIZE)))
    return normalize(np.sqrt(similarity) * shared + np.sqrt(1 - similarity) * np.array(own))


def sample_utterances(rng, voices, indices, is_narrowband=False):
    """An utterance of 2 s for each of `indices` among `voices`, one in each window."""
    embeddings = normalize(voices[indices] + 0.7 * normalize(rng.standard_normal((len(indices), EMBEDDING_SIZE))))
    return [
        Utterance(1000 * index, 1000 * index + 200, 0, 0.97, -25.0, embedding, 200, is_narrowband)
        for index, embedding in enumerate(embeddings)
    ]


def group_windows(utterances, speaker_count=None):
    """The indices of the windows in which each speaker talks."""
    intervals = assign_intervals(utterances, *find_clusters(utterances, speaker_count))
    return sorted([int(start // 10) for start, _ in own] for own in intervals)


def group_indices(indices):
    return sorted(np.flatnonzero(np.equal(indices, index)).tolist() for index in set(indices))


@pytest.mark.parametrize(("speaker_count", "utterance_count"), [(1, 1), (1, 300), (2, 6), (8, 80), (20, 700)])
def test_speakers_are_found_in_recordings_of_any_length(rng, speaker_count, utterance_count):
    indices = rng.permutation(np.arange(utterance_count) % speaker_count)

    assert group_windows(sample_utterances(rng, sample_voices(rng, speaker_count), indices)) == group_indices(indices)


def test_a_brief_speaker_is_kept_in_a_long_recording(rng):
    indices = [1] * 4 + [0] * 800

    assert group_windows(sample_utterances(rng, sample_voices(rng, 2), indices)) == group_indices(indices)


def test_similar_voices_are_two_speakers_on_the_telephone_or_if_the_count_says_so(rng):
    voices, indices = sample_voices(rng, 2, similarity=0.72), [0, 1] * 20
    wideband, narrowband = (sample_utterances(rng, voices, indices, flag) for flag in (False, True))

    assert len(group_windows(wideband)) == 1
    assert group_windows(narrowband) == group_windows(wideband, 2) == group_indices(indices)


def test_a_count_that_is_too_low_merges_the_smallest_speaker(rng):
    groups = group_windows(sample_utterances(rng, sample_voices(rng, 3), [0, 1] * 20 + [2] * 3), 2)

    assert sorted([index for index in group if index < 40] for group in groups) == group_indices([0, 1] * 20)


@pytest.mark.parametrize(("speech_probability", "speaker_count"), [(0.7, 1), (0.95, 2)])
def test_a_quiet_voice_is_background_only_if_it_is_also_doubtful(rng, speech_probability, speaker_count):
    utterances = sample_utterances(rng, sample_voices(rng, 2), [0] * 9 + [1] * 3)
    utterances[9:] = [one._replace(level_db=-50, speech_probability=speech_probability) for one in utterances[9:]]

    assert group_windows(utterances) == [list(range(9)), [9, 10, 11]][:speaker_count]


def test_utterances_too_short_for_an_embedding_have_one_speaker():
    assert group_windows([Utterance(start, start + 9, 0, 0.6, -25, np.zeros(4)) for start in (0, 1000)]) == [[0, 1]]


def test_an_overlapping_utterance_goes_to_another_speaker(rng):
    utterances = sample_utterances(rng, sample_voices(rng, 2), [0, 0, 1])
    utterances.append(Utterance(50, 100, 1, 0.97, -25, np.zeros(EMBEDDING_SIZE, np.float32)))

    assert group_windows(utterances) == [[0, 1], [0, 2]]


def test_a_voice_names_at_most_one_speaker_and_an_absent_voice_none(rng):
    voices = sample_voices(rng, 3)
    speakers, _ = find_clusters(sample_utterances(rng, voices, [0] * 5 + [1] * 4), None)

    matches = match_voices(speakers, Clusters.from_utterances(sample_utterances(rng, voices, [2, 1, 1])))

    assert matches in ({1: 1}, {1: 2})


def test_spans_are_split_at_pauses_and_long_ones_evenly():
    classes = np.repeat([1, 0, 1, 4, 2, 0, 2], [300, 20, 180, 100, 100, 200, 100])

    spans = list(find_spans(np.eye(7, dtype=np.float32)[classes]))

    assert [(*span[:3], len(span.solo_indices)) for span in spans] == [
        (0, 300, 0, 300),
        (300, 600, 0, 180),
        (500, 700, 1, 100),
        (900, 1000, 1, 100),
    ]


def test_features_do_not_depend_on_the_level_and_show_the_bandwidth(rng):
    noise = rng.standard_normal(16_000, np.float32)
    telephone = soxr.resample(noise[:8000], 8000, 16_000)

    wideband, loud, quiet = (compute_log_mel(split_into_frames(x)[:90]) for x in (noise, telephone, telephone / 4096))

    np.testing.assert_allclose(quiet - quiet.mean(axis=0), loud - loud.mean(axis=0), atol=1e-4)
    assert (is_narrowband(wideband), is_narrowband(quiet)) == (False, True)
