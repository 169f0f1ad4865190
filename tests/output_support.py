"""Transcripts for the tests of the output formats."""

from itertools import pairwise

from audiopy.tasks import Metrics, Segment, Transcript, Word

_WORDS = ["a", "It.", "word,", "-->", "<b>", "</i>", "R&D", "&amp;", r"{\an8}", r"C:\new", "7", "?", "é" * 9]


def create_transcript(*segments, duration_seconds=None, truncated=False, **overrides):
    duration_seconds = duration_seconds or max((segment.end for segment in segments), default=0)
    return Transcript(segments, duration_seconds, truncated, Metrics(0, 0, 0, 0, 0, 0, 0), **overrides)


def create_random_transcript(rng, speakers):
    """Segments of `speakers` that may overlap or have no duration, with word times, pauses or neither."""
    segments, start = [], 0.0
    for _ in range(rng.integers(1, 7)):
        start += rng.choice([0, 0.01, 3]) * rng.random()
        texts = ["x", *rng.choice(_WORDS, rng.integers(0, 40)).tolist()]
        times = sorted((start + rng.choice([0, 1, 20]) * rng.random(len(texts) + 1)).tolist())
        words = tuple(
            Word(*interval, text, rng.random()) for interval, text in zip(pairwise(times), texts, strict=True)
        )
        timing = rng.choice([{"words": words}, {"pauses": tuple(pairwise(times))[1:-1:5]}, {}])
        segments.append(Segment(times[0], times[-1], " ".join(texts), rng.choice(speakers), **timing))
    return create_transcript(*segments)
