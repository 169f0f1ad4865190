"""Splits segments into timed words, the units from which sentences and subtitle cues are built."""

import re
import sys
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, zip_longest

from audiopy.tasks.transcript import SENTENCE_ENDS, Segment, Word, is_unspaced, to_single_line

_CLOSING_MARKS = "\"'”’“«»)]」』） "  # noqa: RUF001
_SENTENCE_MARKS = (*SENTENCE_ENDS, "…", "؟", "।", "۔", "։", "።", "។")  # noqa: RUF001
_CLAUSE_MARKS = (*",;:、，；：،—–",)  # noqa: RUF001
# Titles, initials and dotted abbreviations. The pronoun "I" is not an initial.
_ABBREVIATION = re.compile(
    r"\W*(Mrs?|Ms|Dra?|Prof|St|Mt|Sra?|Mme|Hr|Fr|Nr|vs|bzw|ca|[A-HJ-Zz]|([A-Z]\.)+[A-Z]|e\.g|i\.e|z\.B)\."
)
_GERMAN_ORDINAL_DATE = re.compile(r"\d\d?\. (Januar|Februar|März|April|Mai|Ju[nl]i|August|\w+ber|Jahrhunderts?)\b")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han. The pattern is compiled on first use.
_UNSPACED_SCRIPTS = r"[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U0003ffff]"
# This locale makes ICU break Chinese and Japanese at the words of its dictionary, instead of between all characters.
_PHRASE_LOCALE = "ja@lw=phrase"
_MAX_BLOCK_LENGTH = 2000  # ICU's time is quadratic in the length of a run without punctuation


@dataclass(slots=True)
class TextUnit:
    """A word with its punctuation, or another run of text that is not broken across lines."""

    text: str
    start: float
    end: float
    speaker: str | None
    has_leading_space: bool
    ends_segment: bool = False
    ends_sentence: bool = False


def split_into_units(segments: Iterable[Segment], max_columns: int = sys.maxsize) -> list[TextUnit]:
    """The units of `segments` in order. A word of more than `max_columns` is split."""
    units: list[TextUnit] = []
    for segment in segments:
        if text := normalize_whitespace(segment.text):
            is_joined = bool(units) and is_unspaced(units[-1].text[-1]) and is_unspaced(text[0])
            units += _create_timed_units(segment, list(_split_text(text, max_columns, not is_joined)))
            units[-1].ends_segment = True
    for unit, following in zip_longest(units, units[1:]):
        next_text = following.text if following and following.speaker == unit.speaker else ""
        unit.ends_sentence = _is_sentence_end(unit.text, next_text)
    return units


def join_units(units: Iterable[TextUnit]) -> str:
    return "".join(" " * unit.has_leading_space + unit.text for unit in units).lstrip()


def normalize_whitespace(text: str) -> str:
    """`text` on one line, with single spaces and no control characters."""
    return " ".join(to_single_line(text).split())


def count_columns(text: str) -> int:
    """The length of `text`, in which a full-width character counts twice."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def has_clause_mark(text: str) -> bool:
    """Whether `text` ends with the punctuation of a clause or of a sentence."""
    return text.rstrip(_CLOSING_MARKS).endswith(_CLAUSE_MARKS + _SENTENCE_MARKS)


def _is_sentence_end(text: str, next_text: str) -> bool:
    if not text.rstrip(_CLOSING_MARKS).endswith(_SENTENCE_MARKS):
        return False
    return not next_text or not (
        next_text[0].islower() or _ABBREVIATION.fullmatch(text) or _GERMAN_ORDINAL_DATE.match(f"{text} {next_text}")
    )


def _split_text(text: str, max_columns: int, has_leading_space: bool) -> Iterator[tuple[str, bool]]:
    """Yield the text of each unit of `text`, and whether a space precedes it."""
    for word in re.split(r"(?<!«) (?![?!:;»]+(?: |$))", text):  # French has spaces inside its punctuation
        for index, part in enumerate(_split_word(word, max_columns)):
            yield part, has_leading_space and index == 0
        has_leading_space = True


def _split_word(word: str, max_columns: int) -> Iterator[str]:
    if count_columns(word) <= max_columns and (word.isascii() or not re.search(_UNSPACED_SCRIPTS, word)):
        yield word
        return
    from icu4py.breakers import CharacterBreaker, LineBreaker  # imported lazily, since most text does not need it

    blocks = (word[index : index + _MAX_BLOCK_LENGTH] for index in range(0, len(word), _MAX_BLOCK_LENGTH))
    for phrase in chain.from_iterable(LineBreaker(block, _PHRASE_LOCALE) for block in blocks):
        part = ""
        for grapheme in CharacterBreaker(phrase, _PHRASE_LOCALE) if count_columns(phrase) > max_columns else [phrase]:
            if part and count_columns(part + grapheme) > max_columns:
                yield part
                part = ""
            part += grapheme
        yield part


def _create_timed_units(segment: Segment, parts: Sequence[tuple[str, bool]]) -> list[TextUnit]:
    texts = [text for text, _ in parts]
    times = _align_to_words(texts, segment.words) if segment.words else _distribute_over_speech(texts, segment)
    return [
        TextUnit(text, start, max(start, end), segment.speaker or None, has_leading_space)
        for (text, has_leading_space), (start, end) in zip(parts, times, strict=True)
    ]


def _align_to_words(texts: Sequence[str], words: Sequence[Word]) -> Iterator[tuple[float, float]]:
    """Yield the interval of each of `texts`. They match `words` by character count, so they may have been corrected."""
    offsets, word_offsets = _list_offsets(texts), _list_offsets(word.text for word in words)

    def interpolate_time(offset: float, stop_index: int) -> float:
        word, (start, stop) = words[stop_index - 1], word_offsets[stop_index - 1 : stop_index + 1]
        return word.start + (word.end - word.start) * (offset - start) / (stop - start)

    for start, stop in pairwise(offset * word_offsets[-1] / offsets[-1] for offset in offsets):
        yield (
            interpolate_time(start, bisect_right(word_offsets, start)),
            interpolate_time(stop, bisect_left(word_offsets, stop)),
        )


def _distribute_over_speech(texts: Sequence[str], segment: Segment) -> Iterator[tuple[float, float]]:
    """Yield an estimated interval for each of `texts`, at an even rate between the pauses of `segment`."""
    edges = [segment.start, *(edge for pause in segment.pauses for edge in pause), segment.end]
    edges = [min(max(edge, segment.start), segment.end) for edge in edges]
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    *pause_positions, speech_seconds = accumulate(end - start for start, end in spans)
    offsets = list(accumulate((len(text) + 1 for text in texts), initial=0))
    midpoints = [(start + stop) / 2 * speech_seconds / offsets[-1] for start, stop in pairwise(offsets)]
    pause_indices = sorted(_snap_to_punctuation(texts, bisect_left(midpoints, time)) for time in pause_positions)
    for (start, end), (first, stop) in zip(spans, pairwise([0, *pause_indices, len(texts)]), strict=True):
        rate = (end - start) / (offsets[stop] - offsets[first] or 1)
        yield from pairwise(start + (offset - offsets[first]) * rate for offset in offsets[first : stop + 1])


def _list_offsets(texts: Iterable[str]) -> list[int]:
    """The cumulative character counts of `texts` from 0, without spaces."""
    return list(accumulate((max(len(text) - text.count(" "), 1) for text in texts), initial=0))


def _snap_to_punctuation(texts: Sequence[str], index: int) -> int:
    """Move a pause before `texts[index]` by one unit if that puts it at the end of a clause."""
    candidates = (candidate for candidate in (index, index - 1, index + 1) if 0 < candidate < len(texts))
    return next((candidate for candidate in candidates if has_clause_mark(texts[candidate - 1])), index)
