"""Qwen2's tokenizer over a vocabulary stored in a GGUF file, whose strings are decoded on demand."""

import unicodedata
from collections.abc import Sequence

import tokenizers

from audiopy.errors import ModelError
from audiopy.formats.string_table import StringTable
from audiopy.formats.tokenizer import QWEN_WORD_PATTERN, Tokenizer
from audiopy.formats.vocabulary import BYTE_TOKENS, Vocabulary

_BYTE_VALUES = {ord(token): byte for byte, token in enumerate(BYTE_TOKENS)}


def split_qwen_words(text: str) -> list[str]:
    """Split `text`, which must be in NFC, into pre-tokenizer words. No token spans two words."""
    import regex  # takes 8 ms to import, and Whisper does not need it

    return regex.findall(QWEN_WORD_PATTERN, text)


class GgufTokenizer(Tokenizer):
    """Builds a BPE model per text from only the tokens and merges that occur in it, which gives the same ids in 1 ms.

    Building a `tokenizers` model from all of Qwen2's 151,643 tokens would take 1 s and 160 MB at every startup.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokens = StringTable.from_strings(vocabulary.tokens)
        self._merges = StringTable.from_strings(vocabulary.merges)
        self.path, self.ordinary_token_count, self.special_ids = (
            vocabulary.path,
            len(self._tokens),
            vocabulary.special_ids,
        )
        if len(self._tokens.find_indices(BYTE_TOKENS)) < len(BYTE_TOKENS):
            raise ModelError(f"{vocabulary.path}: the vocabulary lacks tokens for some bytes")

    def encode(self, text: str) -> list[int]:
        normalized = unicodedata.normalize("NFC", text)
        words = [word.encode().decode("latin-1").translate(BYTE_TOKENS) for word in split_qwen_words(normalized)]
        if not words:
            return []
        ids = self._find_tokens(set(words))
        splits = ((token[:offset], token[offset:]) for token in ids for offset in range(1, len(token)))
        pairs = {" ".join(pair): pair for pair in splits if pair[0] in ids and pair[1] in ids}
        ranks = self._merges.find_indices(pairs)
        merges = [pairs[merge] for merge in sorted(ranks, key=ranks.__getitem__)]
        # `tokenizers` sizes its tables by the largest id, so renumber the tokens from 0.
        model = tokenizers.models.BPE({token: index for index, token in enumerate(ids)}, merges)
        compiled, original_ids = tokenizers.Tokenizer(model).compile(), list(ids.values())
        return [original_ids[index] for word in words for index in compiled.encode(word).ids]

    def decode(self, ids: Sequence[int]) -> str:
        joined = "".join(self._tokens[token] for token in ids if token < self.ordinary_token_count)
        return joined.translate(_BYTE_VALUES).encode("latin-1", "replace").decode(errors="replace")

    def get_vocabulary(self) -> Vocabulary:
        return self._vocabulary

    def _find_tokens(self, words: set[str]) -> dict[str, int]:
        """Return the id of each token that is a substring of one of `words`."""
        ids: dict[str, int] = {}
        length = max_token_length = 1
        # A merge joins two tokens, so no token is longer than twice the longest one found so far.
        while length <= 2 * max_token_length and (words := {word for word in words if len(word) >= length}):
            substrings = {word[start : start + length] for word in words for start in range(len(word) - length + 1)}
            if matches := self._tokens.find_indices(substrings):
                ids, max_token_length = ids | matches, length
            length += 1
        return ids
