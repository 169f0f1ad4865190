"""The intervals that the decoder never attended to. Its timestamps do not show them, since it stretches those."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from audiopy.tasks import Gap
from audiopy.tasks.transcript import SENTENCE_ENDS
from audiopy_whisper.segments import TokenSpan, split_words
from audiopy_whisper.tokens import FRAMES_PER_SECOND, Tokens

_TOKEN_RADIUS_SECONDS = 0.3  # a token covers this much on each side of the time that it attends to
_WORD_OVERHANG_SECONDS = 0.5  # how far into a gap the word beside it may last
_MIN_JUMP_SECONDS = 1.4


class _Word(NamedTuple):
    span_index: int
    text_offset: int  # in the span's stripped text
    attended_times: list[float]  # one for each token
    starts_sentence: bool  # or a span


def find_unattended_intervals(
    spans: Sequence[TokenSpan], attended_frames: NDArray[np.float64], frame_count: int, tokens: Tokens
) -> Iterator[Gap]:
    """The gaps in a window of `frame_count` frames. `attended_frames` has one for each text token of `spans`."""
    if not (words := list(_iter_spoken_words(spans, (attended_frames / FRAMES_PER_SECOND).tolist(), tokens))):
        return
    for word, next_word in pairwise(words):
        # The first token after a jump is generated while the decoder still attends to what it skips.
        second = (word.attended_times[1:] or ([] if next_word.starts_sentence else next_word.attended_times))[:1]
        if word.starts_sentence and second and second[0] - word.attended_times[0] > _MIN_JUMP_SECONDS:
            word.attended_times[0] = second[0]
    positions = [(word.span_index, word.text_offset) for word in words]
    positions.append((len(spans) - 1, len(tokens.text.decode(spans[-1].ids).strip())))
    times = sorted(time for word in words for time in word.attended_times)  # "$5" is spoken in the other order
    radius = _TOKEN_RADIUS_SECONDS
    for before, after in pairwise([-radius, *times, frame_count / FRAMES_PER_SECOND + radius]):
        if after - before > 2 * radius:
            position = positions[sum(word.attended_times[0] <= before for word in words)]
            yield Gap(before + radius, after - radius, *position)


def _iter_spoken_words(spans: Sequence[TokenSpan], attended_times: list[float], tokens: Tokens) -> Iterator[_Word]:
    """Without punctuation, which attends to the pause after it or to what is skipped there."""
    for index, span in enumerate(spans):
        text = ""
        for word, start, stop in split_words(span, tokens):
            if any(map(str.isalnum, word)):
                yield _Word(
                    index, len(text.lstrip()), attended_times[start:stop], not text or text[-1] in SENTENCE_ENDS
                )
            text += word
        del attended_times[: len(span.ids)]


def list_frames_outside(gaps: Sequence[Gap], frame_count: int) -> NDArray[np.intp]:
    """The frames to align words with. A path through one of the long `gaps` would pull all words to one side of it."""
    times, is_outside = np.arange(frame_count) / FRAMES_PER_SECOND, np.ones(frame_count, bool)
    for gap in gaps:
        is_outside &= (times < gap.start + _WORD_OVERHANG_SECONDS) | (times >= gap.end - _WORD_OVERHANG_SECONDS)
    return np.flatnonzero(is_outside)
