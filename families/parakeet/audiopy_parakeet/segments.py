"""From timed tokens to words, sentences and the gaps between them."""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

from audiopy.asr.chunk_request import extract_letters
from audiopy.generation import TimedToken
from audiopy.tasks import Gap, Segment, Word
from audiopy.tasks.transcript import SENTENCE_ENDS

_MAX_ABBREVIATION_LENGTH = 4  # "Mrs."


class ScoredWord(NamedTuple):
    word: Word
    logprobs: list[float]  # of all its tokens


def build_words(
    tokens: Sequence[TimedToken], pieces: Sequence[str], frame_seconds: float, duration: float
) -> list[ScoredWord]:
    """Group `tokens`, whose texts are in `pieces`, into the words of a chunk of `duration` seconds."""
    groups: list[list[TimedToken]] = []
    for token in tokens:
        if pieces[token.id].startswith(" ") or not groups:
            groups.append([])
        groups[-1].append(token)
    words: list[ScoredWord] = []
    for group in groups:
        if text := "".join(pieces[token.id] for token in group).strip():
            # The model emits punctuation anywhere in the following pause.
            spoken = [token for token in group if any(map(str.isalnum, pieces[token.id]))] or group
            start, end = (min(frame * frame_seconds, duration) for frame in (group[0].start, spoken[-1].stop))
            if words and (words[-1].word.start, extract_letters(words[-1].word.text)) == (start, extract_letters(text)):
                words.pop()  # the model can stall on one frame and write the same word several times
            logprobs = [math.log(max(token.probability, sys.float_info.min)) for token in group]
            words.append(ScoredWord(Word(start, end, text, min(token.probability for token in spoken)), logprobs))
    return words


def build_segments(
    words: Sequence[ScoredWord], duration: float, *, keep_words: bool
) -> tuple[tuple[Segment, ...], tuple[Gap, ...]]:
    """Return a segment for each sentence of `words`, and the intervals up to `duration` that no word covers."""
    sentences: list[list[ScoredWord]] = []
    gaps, covered, text_length = [], 0.0, 0
    for scored in words:
        if not sentences or _ends_sentence(sentences[-1][-1].word, scored.word):
            sentences.append([])
            text_length = 0
        if scored.word.start > covered:
            gaps.append(Gap(covered, scored.word.start, len(sentences) - 1, text_length))
        text_length += len(scored.word.text) + bool(sentences[-1])
        sentences[-1].append(scored)
        covered = scored.word.end
    if sentences and covered < duration:
        gaps.append(Gap(covered, duration, len(sentences) - 1, text_length))
    return tuple(_build_segment(sentence, keep_words) for sentence in sentences), tuple(gaps)


def _ends_sentence(word: Word, following: Word) -> bool:
    is_abbreviation = len(word.text) <= _MAX_ABBREVIATION_LENGTH and word.text.istitle() and word.text.endswith(".")
    return word.text[-1] in SENTENCE_ENDS and not is_abbreviation and not following.text[0].islower()


def _build_segment(sentence: Sequence[ScoredWord], keep_words: bool) -> Segment:
    logprobs = [logprob for _, word_logprobs in sentence for logprob in word_logprobs]
    words, avg_logprob = tuple(word for word, _ in sentence), sum(logprobs) / len(logprobs)
    text = " ".join(word.text for word in words)
    return Segment(words[0].start, words[-1].end, text, words=words if keep_words else (), avg_logprob=avg_logprob)
