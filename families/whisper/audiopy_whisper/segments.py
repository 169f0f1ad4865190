"""From a window's hypothesis to timed segments and words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from audiopy.generation import Hypothesis
from audiopy.tasks import Segment, Word
from audiopy.tasks.transcript import is_unspaced
from audiopy_whisper.tokens import FRAMES_PER_SECOND, Tokens


@dataclass
class TokenSpan:
    """The text tokens between two timestamps, which are encoder frames. `end` is None if the hypothesis ended first."""

    start: int
    end: int | None = None
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


def parse_spans(hypothesis: Hypothesis, tokens: Tokens) -> tuple[list[TokenSpan], int | None]:
    """The spans of `hypothesis` that have text, and the frame from which it left the window untranscribed, if any.

    The model signals that by a last timestamp that opens a span without text.
    """
    spans = [TokenSpan(0)] if hypothesis.tokens and hypothesis.tokens[0] < tokens.end else []  # without timestamps
    for token, logprob in zip(hypothesis.tokens, hypothesis.logprobs, strict=True):
        if token < tokens.end:
            spans[-1].ids.append(token)
            spans[-1].logprobs.append(logprob)
        elif token >= tokens.first_timestamp and spans and spans[-1].end is None:
            spans[-1].end = token - tokens.first_timestamp
        elif token >= tokens.first_timestamp:
            spans.append(TokenSpan(token - tokens.first_timestamp))
    with_text = [span for span in spans if tokens.text.decode(span.ids).strip()]
    stops_early = bool(with_text) and spans[-1] is not with_text[-1] and spans[-1].end is None
    return with_text, spans[-1].start if stops_early else None


def build_segments(
    spans: Sequence[TokenSpan], token_frames: Sequence[int], frame_count: int, tokens: Tokens
) -> Iterator[Segment]:
    """A segment for each of `spans`, within a window whose audio has `frame_count` frames.

    They have words if `token_frames` holds the start of each text token and the end of the last.
    """
    times = [frame / FRAMES_PER_SECOND for frame in token_frames]
    for span in spans:
        words = tuple(_build_words(span, times, tokens)) if times else ()
        del times[: len(span.ids)]
        start, end = (min(frame, frame_count) / FRAMES_PER_SECOND for frame in (span.start, span.end or frame_count))
        avg_logprob = sum(span.logprobs) / len(span.logprobs)
        yield Segment(start, end, tokens.text.decode(span.ids).strip(), words=words, avg_logprob=avg_logprob)


def _build_words(span: TokenSpan, times: Sequence[float], tokens: Tokens) -> Iterator[Word]:
    """`times` holds the start of each token of `span`, and the end of the last."""
    for text, start, stop in split_words(span, tokens):
        if text.strip():
            yield Word(times[start], times[stop], text.strip(), math.exp(min(span.logprobs[start:stop])))


def split_words(span: TokenSpan, tokens: Tokens) -> list[tuple[str, int, int]]:
    """Each word of `span`: its text with the space before it, and the range of its tokens without final punctuation."""
    words: list[tuple[str, int, int]] = []
    decode_next, start = tokens.text.create_incremental_decoder(), 0
    for index, token in enumerate(span.ids):
        if not (text := decode_next(token)):
            continue
        is_spoken = any(map(str.isalnum, text))  # punctuation is timed to the pause after the word
        previous = words[-1][0] if words else ""
        if not words or text[0].isspace() or (is_spoken and (is_unspaced(text[0]) or is_unspaced(previous[-1]))):
            words.append((text, start, index + 1))
        else:
            words[-1] = previous + text, words[-1][1], index + 1 if is_spoken else words[-1][2]
        start = index + 1
    return words
