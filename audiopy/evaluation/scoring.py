"""Text normalization, alignment and error counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Literal, cast

import jiwer
import regex
from whisper_normalizer import Normalizer, supported_languages
from whisper_normalizer.multilingual import MultilingualTextNormalizer

from audiopy.tasks import to_single_line

type Unit = Literal["word", "character"]

NORMALIZER_LANGUAGES: frozenset[str] = frozenset(language.code for language in supported_languages())
UNDETERMINED_LANGUAGE = "und"
_UNSPACED_LANGUAGES = ("bo", "ja", "km", "lo", "my", "th", "yue", "zh")
_UNSPACED_SCRIPTS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Khmer}\p{Lao}\p{Myanmar}\p{Thai}\p{Tibetan}]")


@dataclass(frozen=True)
class ErrorCounts:
    """The edits that turn references of `reference_length` words or characters into their hypotheses."""

    reference_length: int
    substitutions: int
    deletions: int
    insertions: int

    @classmethod
    def from_alignments(cls, alignments: Sequence[jiwer.WordOutput]) -> ErrorCounts:
        return cls(
            sum(len(reference) for alignment in alignments for reference in alignment.references),
            sum(alignment.substitutions for alignment in alignments),
            sum(alignment.deletions for alignment in alignments),
            sum(alignment.insertions for alignment in alignments),
        )

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def error_rate(self) -> float:
        """`errors` over `reference_length`, which counts as 1 if normalization left nothing of the references."""
        return self.errors / max(1, self.reference_length)


def choose_unit(references: Iterable[str], language: str) -> Unit:
    """Characters if `language` is written without spaces. If it is undetermined, the script of `references` decides."""
    if language == UNDETERMINED_LANGUAGE:
        return "character" if any(map(_UNSPACED_SCRIPTS.search, references)) else "word"
    return "character" if language in _UNSPACED_LANGUAGES else "word"


def normalize_text(text: str, language: str) -> str:
    """`text` without case and punctuation, and with the spelling and number rules of `language`, if it has any."""
    return _create_normalizer(language)(to_single_line(text)).strip()


def align_texts(references: Sequence[str], hypotheses: Sequence[str], language: str) -> jiwer.WordOutput:
    """Align the normalized `hypotheses` to `references`. The result's "words" are in the unit of `choose_unit`."""
    is_by_character = choose_unit(references, language) == "character"

    def tokenize_text(text: str) -> str:
        words = normalize_text(text, language).split()
        return " ".join("".join(words) if is_by_character else words)

    return jiwer.process_words(list(map(tokenize_text, references)), list(map(tokenize_text, hypotheses)))


def iter_differences(alignment: jiwer.WordOutput) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the reference's and the hypothesis's tokens for each run of errors in `alignment`."""
    for reference, hypothesis, chunks in zip(
        alignment.references, alignment.hypotheses, alignment.alignments, strict=True
    ):
        for is_equal, group in groupby(chunks, lambda chunk: chunk.type == "equal"):
            if not is_equal:
                run = list(group)
                yield (
                    reference[run[0].ref_start_idx : run[-1].ref_end_idx],
                    hypothesis[run[0].hyp_start_idx : run[-1].hyp_end_idx],
                )


def get_longest_deletion(alignment: jiwer.WordOutput) -> int:
    """The maximum number of consecutive reference tokens that `alignment` deletes."""
    deletions = (chunk for chunks in alignment.alignments for chunk in chunks if chunk.type == "delete")
    return max((chunk.ref_end_idx - chunk.ref_start_idx for chunk in deletions), default=0)


def get_longest_insertion(alignment: jiwer.WordOutput) -> int:
    """The maximum number of consecutive tokens that `alignment` inserts."""
    insertions = (chunk for chunks in alignment.alignments for chunk in chunks if chunk.type == "insert")
    return max((chunk.hyp_end_idx - chunk.hyp_start_idx for chunk in insertions), default=0)


@cache
def _create_normalizer(language: str) -> Callable[[str], str]:
    normalize_generic: Callable[[str], str] = MultilingualTextNormalizer()
    if language not in NORMALIZER_LANGUAGES:
        return normalize_generic
    normalizer = Normalizer(language)
    if "punctuation" in normalizer.capabilities:
        return cast(Callable[[str], str], normalizer)
    return lambda text: normalize_generic(normalizer(text))  # the Indic normalizers keep case and punctuation
