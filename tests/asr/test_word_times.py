from types import SimpleNamespace

import pytest

from audiopy.asr.timestamps import to_absolute_times
from audiopy.tasks import Segment, Word


@pytest.mark.parametrize(
    ("interval", "expected"),
    [((1.8, 2.3), (12, 12.3)), ((1.7, 1.9), (12, 12.08)), ((1.1, 1.3), (11.1, 11.3)), ((2.1, 2.3), (12.1, 12.3))],
    ids=["starts in the pause", "is late in the pause", "is early in the pause", "follows the pause"],
)
def test_a_word_that_is_timed_too_early_starts_where_the_pause_ends(interval, expected):
    chunk = SimpleNamespace(start=10, end=13, pauses=[(1, 2)])

    (segment,) = to_absolute_times([Segment(*interval, "Hi", words=(Word(*interval, "Hi", 1),))], chunk, 13)

    assert (segment.start, segment.end) == (segment.words[0].start, segment.words[0].end) == pytest.approx(expected)
