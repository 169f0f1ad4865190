"""A byte-level BPE vocabulary, as GGUF files store it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import TokenType

from audiopy.formats.gguf_file import GgufFile

_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHER_BYTES = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]
BYTE_TOKENS = "".join(chr(256 + _OTHER_BYTES.index(byte) if byte in _OTHER_BYTES else byte) for byte in range(256))
"""The character that represents each byte in a token."""


@dataclass(frozen=True)
class Vocabulary:
    path: Path
    tokens: Sequence[str]  # the ordinary tokens, indexed by id
    merges: Sequence[str]  # "left right", by rank
    special_ids: Mapping[str, int]

    @classmethod
    def from_gguf(cls, file: GgufFile, ordinary_count: int | None = None, prefix: str = "tokenizer.ggml") -> Vocabulary:
        """Read the vocabulary stored under the key prefix `prefix` in `file`.

        The first `ordinary_count` tokens are ordinary. By default they are the leading tokens that share a token type.
        """
        tokens = file.get_strings(f"{prefix}.tokens")
        if ordinary_count is None:
            types = file.get_value(f"{prefix}.token_type", np.ndarray)
            ordinary_count = int(np.argmax(np.append(types != types[:1], True)))
        if len(tokens) < ordinary_count:
            raise file.create_error(f"the vocabulary has {len(tokens)} tokens instead of {ordinary_count}")
        special_ids = {token: index for index, token in enumerate(tokens[ordinary_count:], ordinary_count)}
        return cls(file.path, tokens[:ordinary_count], file.get_strings(f"{prefix}.merges"), special_ids)

    def to_gguf_keys(self, vocab_size: int) -> dict[str, object]:
        """Return the GGUF metadata that stores this vocabulary, padded to `vocab_size` tokens."""
        special_tokens = {index: token for token, index in self.special_ids.items()}
        control_tokens = [
            special_tokens.get(index, f"<unused{index}>") for index in range(len(self.tokens), vocab_size)
        ]
        return {
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "qwen2",
            "tokenizer.ggml.tokens": [*self.tokens, *control_tokens],
            "tokenizer.ggml.token_type": [int(TokenType.NORMAL)] * len(self.tokens)
            + [int(TokenType.CONTROL)] * len(control_tokens),
            "tokenizer.ggml.merges": list(self.merges),
        }
