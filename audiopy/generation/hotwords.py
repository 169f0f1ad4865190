"""Biases decoding toward the user's terms."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from audiopy.errors import OptionError
from audiopy.formats.tensors import Floats
from audiopy.generation.sampling import LogitsProcessor

_MAX_TERM_LENGTH = 100
_SEPARATORS = re.compile(r"[,;\n\r\t，、；]")  # noqa: RUF001
_FIRST_TOKEN_BIAS_FRACTION = 0.5


@dataclass(frozen=True)
class HotwordLogitsProcessor:
    """Adds `bias` to the tokens that continue a term. It never lowers a logit, and changes only `token_ids`."""

    continuations: Mapping[tuple[int, ...], set[int]]  # the tokens that may follow each prefix of a term
    first_tokens: Mapping[str, set[int]]  # by term, for those whose first token is biased
    bias: float

    @cached_property
    def token_ids(self) -> list[int]:
        return sorted(set().union(*self.continuations.values()))

    @cached_property
    def _max_prefix_length(self) -> int:
        return max(map(len, self.continuations))

    @cached_property
    def _first_token_ids(self) -> set[int]:
        return set().union(*self.first_tokens.values())

    def remove_first_token_bias(self, terms: Collection[str]) -> HotwordLogitsProcessor:
        """A processor that completes `terms` once they have begun, but does not favor beginning them."""
        return replace(self, first_tokens={term: ids for term, ids in self.first_tokens.items() if term not in terms})

    def __call__(self, tokens: Sequence[int], logits: Floats) -> None:
        prefixes = (tuple(tokens[-length:]) for length in range(1, min(self._max_prefix_length, len(tokens)) + 1))
        next_tokens = {token for prefix in prefixes for token in self.continuations.get(prefix, ())}
        logits[list(next_tokens)] += self.bias
        logits[list(self._first_token_ids - next_tokens)] += _FIRST_TOKEN_BIAS_FRACTION * self.bias


def parse_hotwords(hotwords: str) -> list[str]:
    """The distinct normalized terms in `hotwords`, in order. Commas, semicolons or line breaks separate them."""
    items = _SEPARATORS.split(unicodedata.normalize("NFC", hotwords.lstrip("\N{ZERO WIDTH NO-BREAK SPACE}")))
    terms = list(dict.fromkeys(" ".join(words) for item in items if (words := item.split())))
    for term in terms:
        if len(term) > _MAX_TERM_LENGTH:
            raise OptionError(
                f"a hotword may have {_MAX_TERM_LENGTH} characters; put commas between {term[:30]!r}...", "hotwords"
            )
    return terms


def create_hotword_processors(
    hotwords: str, bias: float, tokenize: Callable[[str], list[int]]
) -> tuple[LogitsProcessor, ...]:
    """One processor that adds `bias` along the terms in `hotwords` as `tokenize` spells them, or none if no term."""
    continuations: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)
    first_tokens: defaultdict[str, set[int]] = defaultdict(set)
    for term in parse_hotwords(hotwords):
        for spelling in {term, term[0].upper() + term[1:]}:  # a term may start a sentence
            for ids in (tokenize(spelling), tokenize(" " + spelling)):
                first_tokens[term].update(ids[:1])
                for length, token in enumerate(ids):
                    continuations[tuple(ids[:length])].add(token)
    return (HotwordLogitsProcessor(dict(continuations), dict(first_tokens), bias),) if continuations else ()
