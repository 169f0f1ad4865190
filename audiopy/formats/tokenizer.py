"""Byte-level BPE for GPT-2 and Qwen2: the tokenizer interface, and its implementation for JSON tokenizer files."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec
import tokenizers
from tokenizers import CompiledTokenizer, Regex, decoders, models, pre_tokenizers

from audiopy.errors import ModelError
from audiopy.formats.json_file import parse_json, read_json, read_text
from audiopy.formats.vocabulary import BYTE_TOKENS, Vocabulary

GPT2_WORD_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN_WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Tokenizer(ABC):
    """Handles ordinary tokens only: no text encodes to a special token, and special ids decode to nothing."""

    path: Path
    ordinary_token_count: int  # the number of ordinary tokens, which precede the special ones
    special_ids: Mapping[str, int]

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Return the ids of `text` after NFC normalization."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of `ids`, skipping special ids."""

    @abstractmethod
    def get_vocabulary(self) -> Vocabulary:
        """Return the tokens and merges, for writing to a GGUF file."""

    def get_special_id(self, text: str, vocab_size: int) -> int:
        """Return the id of the special token `text`, which must be below the model's `vocab_size`."""
        if not self.ordinary_token_count <= self.special_ids.get(text, -1) < vocab_size:
            raise ModelError(
                f"{self.path}: not this model's vocabulary: it has no {text} among the first {vocab_size} ids"
            )
        return self.special_ids[text]

    def create_incremental_decoder(self) -> Callable[[int], str]:
        """Return a function that takes the next token id and returns the text that the token completes."""
        pending: list[int] = []

        def decode_next(token: int) -> str:
            pending.append(token)
            text = self.decode(pending)
            if text.endswith("\N{REPLACEMENT CHARACTER}"):  # incomplete UTF-8 sequence
                return ""
            pending.clear()
            return text

        return decode_next


class _AddedToken(msgspec.Struct):
    content: str
    id: int = -1


class _TokenizerJson(msgspec.Struct):
    added_tokens: list[_AddedToken] = []


class _TokenizerConfig(msgspec.Struct):
    added_tokens_decoder: dict[int, _AddedToken] = {}


class _BpeState(msgspec.Struct):
    vocab: dict[str, int]
    merges: list[tuple[str, str]]


class JsonTokenizer(Tokenizer):
    """Loads `path`: either `tokenizer.json`, or `vocab.json` with `merges.txt` and added tokens in its directory.

    `word_pattern` splits text before BPE. `tokenizers` needs 0.2 to 1 s to build a model and releases the GIL
    meanwhile, so the model is built in a thread while the weights load and the first audio is encoded.
    """

    def __init__(self, path: Path, word_pattern: str) -> None:
        self.path, self._word_pattern = path, word_pattern
        text = read_text(path)
        executor = ThreadPoolExecutor(1, "tokenizer")
        unchecked = executor.submit(self._compile_tokenizer, text)
        self.special_ids = _read_special_ids(path, text)
        self.ordinary_token_count = min(self.special_ids.values(), default=-1)
        if self.ordinary_token_count < 0:
            raise ModelError(f"{path}: the vocabulary has no special tokens after its ordinary ones")
        self._compiled = executor.submit(lambda: self._check_ids(unchecked.result()))
        executor.shutdown(wait=False)

    def encode(self, text: str) -> list[int]:
        return self._compiled.result().encode(unicodedata.normalize("NFC", text)).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._compiled.result().decode([token for token in ids if token < self.ordinary_token_count])

    def get_vocabulary(self) -> Vocabulary:
        self._compiled.result()  # raises if the file is invalid
        state = parse_json(self._load_model(read_text(self.path)).__getstate__(), _BpeState, self.path)
        tokens = sorted(state.vocab, key=state.vocab.__getitem__)[: self.ordinary_token_count]
        return Vocabulary(self.path, tokens, [" ".join(merge) for merge in state.merges], self.special_ids)

    def _load_model(self, text: str) -> models.Model:
        if self.path.name != "vocab.json":
            return tokenizers.Tokenizer.from_str(text).model
        lines = read_text(self.path.with_name("merges.txt")).splitlines()
        merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
        return models.BPE(parse_json(text, dict[str, int], self.path), merges, byte_level=True)

    def _compile_tokenizer(self, text: str) -> CompiledTokenizer:
        with _translate_errors(self.path):
            # Use only the BPE model. With the file's added tokens, prompt text could encode to a timestamp token.
            tokenizer = tokenizers.Tokenizer(self._load_model(text))
            tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(self._word_pattern))
            tokenizer.decoder = decoders.ByteLevel()
            return tokenizer.compile()

    def _check_ids(self, compiled: CompiledTokenizer) -> CompiledTokenizer:
        if self.ordinary_token_count > compiled.get_vocab_size() or None in map(
            compiled.id_to_token, range(self.ordinary_token_count)
        ):
            raise ModelError(f"{self.path}: the ordinary tokens are not numbered from 0 without gaps")
        if not all(
            index is not None and index < self.ordinary_token_count for index in map(compiled.token_to_id, BYTE_TOKENS)
        ):
            raise ModelError(f"{self.path}: the ordinary tokens lack some of the 256 byte tokens")
        return compiled


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ModelError(f"{path}: invalid tokenizer: {' '.join(str(error).split())[:200]}") from error


def _read_special_ids(path: Path, text: str) -> dict[str, int]:
    if path.name != "vocab.json":
        added_tokens = parse_json(text, _TokenizerJson, path).added_tokens
        if all(token.id >= len(BYTE_TOKENS) for token in added_tokens):
            return {token.content: token.id for token in added_tokens}
        with _translate_errors(path):  # a tokenizer built in Python saves placeholder ids that start at 0
            compiled = tokenizers.Tokenizer.from_str(text).compile()
        return {token.content: index for index, token in compiled.added_tokens.items()}
    if (added_tokens_path := path.with_name("added_tokens.json")).is_file():
        return read_json(added_tokens_path, dict[str, int])
    added = read_json(path.with_name("tokenizer_config.json"), _TokenizerConfig).added_tokens_decoder
    return {token.content: index for index, token in added.items()}
