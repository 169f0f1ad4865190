import numpy as np
import pytest

from audiopy.generation import Hypothesis
from audiopy.tasks import Gap
from audiopy_whisper.gaps import find_unattended_intervals, list_frames_outside
from audiopy_whisper.segments import TokenSpan, parse_spans
from audiopy_whisper.tokens import FRAMES_PER_SECOND


def find_long_gaps(tokens, spans, attended_times):
    """The gaps of over 1 s in a 10 s window, with the text after each. `attended_times` has one for each token."""
    attended_frames = np.array(attended_times) * FRAMES_PER_SECOND
    texts = [tokens.text.decode(span.ids).strip() for span in spans]
    return [
        (round(gap.start, 1), round(gap.end, 1), texts[gap.segment_index][gap.text_offset :].strip())
        for gap in find_unattended_intervals(spans, attended_frames, 10 * FRAMES_PER_SECOND, tokens)
        if gap.end - gap.start > 1
    ]


@pytest.mark.parametrize(
    ("texts", "attended_times", "expected"),
    [
        ([" We ran far away"], [4, 4.5, 5, 5.5], [(0, 3.7, "We ran far away"), (5.8, 10, "")]),
        ([" We ran far away"], [0, 0.5, 9, 9.5], [(0.8, 8.7, "far away")]),
        ([" We ran.", " It rained"], [0, 0.5, 5, 9, 9.5], [(0.8, 8.7, "It rained")]),  # punctuation does not count
        ([" We ran. It rained"], [0, 0.5, 1, 4, 9.5], [(0.8, 9.2, "It rained")]),  # nor does a jump's first token
        ([" We ran far away"], [0.5, 0, 9.5, 9], [(0.8, 8.7, "far away")]),
    ],
)
def test_a_gap_is_an_interval_that_no_word_attends_to(tokens, texts, attended_times, expected):
    spans = [TokenSpan(0, 0, tokens.text.encode(text)) for text in texts]

    assert find_long_gaps(tokens, spans, attended_times) == expected


def test_a_remainder_that_the_model_signals_is_part_of_the_last_gap(tokens):
    timestamp = tokens.first_timestamp + 3 * FRAMES_PER_SECOND
    ids = [tokens.first_timestamp, *tokens.text.encode(" We ran"), timestamp, timestamp, tokens.end]

    spans, remainder_frame = parse_spans(Hypothesis(ids, [0.0] * len(ids)), tokens)

    assert remainder_frame == 3 * FRAMES_PER_SECOND
    assert find_long_gaps(tokens, spans, [0, 0.5]) == [(0.8, 10, "")]


def test_words_are_aligned_without_the_middle_of_a_long_gap():
    assert list_frames_outside([Gap(1, 3, 0, 0), Gap(3.2, 4, 0, 0)], 200).tolist() == [*range(75), *range(125, 200)]
