"""Keeps the speakers of separately transcribed chunks apart, since a model numbers them within each chunk."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

from audiopy.tasks import Segment


def relabel_speakers(segments: Sequence[Segment], used_labels: set[str]) -> list[Segment]:
    """`segments` of one chunk, with the lowest free number for each speaker whose label is among `used_labels`.

    The labels of the result are added to `used_labels`.
    """
    own_labels = dict.fromkeys(segment.speaker for segment in segments if segment.speaker is not None)
    unavailable = used_labels | set(own_labels)
    first_number = 0 if "0" in unavailable else 1
    free_labels = (label for label in map(str, count(first_number)) if label not in unavailable)
    new_labels = {label: next(free_labels) if label in used_labels else label for label in own_labels}
    used_labels.update(new_labels.values())
    return [
        segment if segment.speaker is None else replace(segment, speaker=new_labels[segment.speaker])
        for segment in segments
    ]


def concatenate_segments(groups: Iterable[Sequence[Segment]], used_labels: set[str]) -> list[Segment]:
    """The segments of `groups`, one for each chunk, after `relabel_speakers` with `used_labels`."""
    return [segment for segments in groups for segment in relabel_speakers(segments, used_labels)]
