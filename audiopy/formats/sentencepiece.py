"""A SentencePiece BPE vocabulary in a `tokenizer.json`."""

import re
import unicodedata
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

import msgspec

from audiopy.formats.json_file import read_json

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_CONTROL_TOKEN = re.compile(r"<.+>")


class _Model(msgspec.Struct):
    type: Literal["BPE"]
    vocab: dict[str, int]
    merges: list[tuple[str, str] | str]


class _TokenizerJson(msgspec.Struct):
    model: _Model


class SentencePieceTokenizer:
    """Reads the first `vocab_size` tokens of the file `path`.

    `pieces` has the text of each id. It starts with a space at the start of a word, and is empty for a control token.
    """

    def __init__(self, path: Path, vocab_size: int) -> None:
        model = read_json(path, _TokenizerJson).model
        self._merges = model.merges
        self._ids = {
            token: index
            for token, index in model.vocab.items()
            if 0 <= index < vocab_size and not _CONTROL_TOKEN.fullmatch(token)
        }
        self.pieces = [""] * vocab_size
        for token, index in self._ids.items():
            self.pieces[index] = token.replace(_SPACE, " ")

    def encode(self, text: str) -> list[int]:
        """Return the ids of the words of `text` after NFKC normalization, or none if the vocabulary cannot spell it."""
        words = unicodedata.normalize("NFKC", text).split()
        tokens = [token for word in words for token in self._merge_characters(_SPACE + word)]
        return [self._ids[token] for token in tokens] if all(token in self._ids for token in tokens) else []

    @cached_property
    def _merge_ranks(self) -> dict[tuple[str, ...], int]:
        pairs = (tuple(merge.split(" ")) if isinstance(merge, str) else merge for merge in self._merges)
        return {pair: rank for rank, pair in enumerate(pairs)}

    def _merge_characters(self, word: str) -> list[str]:
        tokens, ranks = list(word), self._merge_ranks
        while candidates := [(ranks[pair], index) for index, pair in enumerate(pairwise(tokens)) if pair in ranks]:
            _, index = min(candidates)
            tokens[index : index + 2] = [tokens[index] + tokens[index + 1]]
        return tokens
