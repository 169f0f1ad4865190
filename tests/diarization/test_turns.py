"""Speaker turns applied to chunks and segments."""

from itertools import pairwise

import numpy as np
import pytest

from audiopy.asr.turns import SpeakerTimeline
from audiopy.audio import AudioChunk
from audiopy.tasks import Segment, SpeakerTurn, Word


def build_timeline(*turns):
    return SpeakerTimeline(sorted(SpeakerTurn(*turn) for turn in turns))


def build_segment(texts, separator=" "):
    """A segment in which each of `texts` is a word of one second."""
    words = tuple(Word(index, index + 1, text, 1.0) for index, text in enumerate(texts))
    return Segment(0, len(words), separator.join(texts), words=words)


def label(segment, *turns):
    return [(part.speaker, part.text) for part in build_timeline(*turns).label_segment(segment)]


def sample_timeline(rng):
    starts = rng.uniform(0, 20, rng.integers(0, 12))
    return build_timeline(*((start, start + rng.exponential(2), str(rng.integers(3))) for start in starts))


def test_a_segment_is_split_where_the_speaker_changes():
    assert label(build_segment(["so", "it", "is", "yes"]), (0, 3, "a"), (3, 4, "b")) == [
        ("a", "so it is"),
        ("b", "yes"),
    ]
    assert label(build_segment(["你好", "再见"], ""), (0, 1, "a"), (1, 2, "b")) == [("a", "你好"), ("b", "再见")]


def test_an_interjection_during_a_phrase_does_not_take_its_words():
    assert label(build_segment(["so", "it", "is"]), (0, 3, "a"), (1, 2, "b")) == [("a", "so it is")]


def test_an_inexact_boundary_moves_to_the_end_of_the_sentence():
    segment = build_segment(["It", "is.", "Oh", "no"])

    assert label(segment, (0, 2.6, "a"), (2.6, 4, "b")) == [("a", "It is."), ("b", "Oh no")]


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([(0, 9, "a"), (1, 2, "b"), (40, 41, "c")], "a"),
        ([(0, 2, "a"), (25, 26, "b")], "b"),
        ([(50, 51, "b")], "b"),
        ([], "1"),
    ],
)
def test_text_outside_all_turns_gets_the_nearest_speaker(turns, expected):
    assert label(Segment(20, 21, "Yes."), *turns) == [(expected, "Yes.")]


def test_labeling_keeps_every_word_and_character(rng):
    for _ in range(200):
        texts = rng.choice(["a", "So,", "no.", "-", "你", "1 000"], rng.integers(1, 20)).tolist()
        segment = build_segment(texts, rng.choice([" ", ""]))

        parts = list(sample_timeline(rng).label_segment(segment))

        assert [word.text for part in parts for word in part.words] == texts
        assert all(part.text.replace(" ", "") == "".join(w.text for w in part.words).replace(" ", "") for part in parts)
        assert all(first.speaker != second.speaker for first, second in pairwise(parts))


def test_a_chunk_is_split_between_turns_but_not_for_an_interjection():
    timeline = build_timeline((10, 13, "a"), (11, 12, "b"), (13.5, 14, "a"), (15, 17, "b"), (17.9, 30, "a"))

    parts = timeline.split_chunk(AudioChunk(1000, np.zeros(800, np.float32), 100), frame_samples=10)

    assert [(part.start, part.end) for part in parts] == [(10, 14.5), (14.5, 18)]


def test_the_parts_of_a_chunk_have_all_its_samples(rng):
    for _ in range(200):
        chunk = AudioChunk(int(rng.integers(1000)), rng.random(rng.integers(1, 1500), np.float32), 100)

        parts = list(sample_timeline(rng).split_chunk(chunk, frame_samples=13))

        np.testing.assert_array_equal(np.concatenate([part.samples for part in parts]), chunk.samples)
        assert all(len(part.samples) for part in parts)
        assert all(len(part.samples) % 13 == 0 for part in parts[:-1])
