"""Segments streaming text into tokenized utterances that fit a model's context."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator

from audiopy.formats.gguf_tokenizer import split_qwen_words
from audiopy.formats.tokenizer import Tokenizer

_SENTENCE_END = re.compile(r"""[.!?…。！？]['")\]»”」]*\s*$|\n\s*$""")  # noqa: RUF001
_LEADING_FULL_STOPS = "。！？"  # noqa: RUF001 (the pre-tokenizer attaches these to the next word)
_LINE_END = re.compile(r"[ \t]*(?:\r\n|\r(?!\Z)|\n)")
_ASCII_REPLACEMENTS = str.maketrans("\u00a0\u202f\u2018\u2019\u201c\u201d", "  ''\"\"")
_SILENT_PUNCTUATION = re.compile(r"""[\s.,;:!?…。，！？'")\]»」]*""")  # noqa: RUF001 (symbols such as $ and % are spoken)
_MAX_WORD_LENGTH = 64
_READ_BLOCK_LENGTH = 2048


class TextSegmenter:
    """Reads `chunks` lazily, and gives each utterance the ids of `tokenizer.encode(utterance.strip() + "\\n")`.

    Line endings, no-break spaces and curly quotes are normalized to ASCII, so that they do not affect the speech.
    """

    def __init__(self, chunks: Iterable[str], tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._word_iterator = self._iter_words(chunks)
        self._lookahead: deque[str] = deque()

    def has_more(self) -> bool:
        """Skip leading whitespace, and return whether another utterance follows."""
        while (word := self._peek_word()) is not None and word.isspace():
            self._lookahead.popleft()
        return word is not None

    def read_utterance(self, token_budget: int) -> Iterator[tuple[str, list[int]]]:
        """Yield the next utterance's words with their ids.

        It ends at the first sentence boundary in the last quarter of `token_budget`, or when the budget is exhausted.
        """
        token_count = 0
        while self._peek_word() is not None:
            word = self._lookahead.popleft() if token_count else self._lookahead.popleft().lstrip()
            next_word = self._peek_word()
            is_final = next_word is None or token_count >= token_budget
            if next_word and token_count >= token_budget * 3 // 4:
                if next_word[0] in _LEADING_FULL_STOPS and next_word[1:].isalpha():
                    word, self._lookahead[0] = word + next_word[0], next_word[1:]
                is_final |= bool(_SENTENCE_END.search(word)) and not next_word[0].isdigit()
            ids = self._tokenizer.encode(word.rstrip() + "\n" if is_final else word)
            token_count += len(ids)
            yield word, ids
            if is_final:
                return

    def push_back_words(self, unread_words: list[str]) -> None:
        """Push back the `unread_words` of an utterance that ended early, and skip any leading punctuation."""
        self._lookahead.extendleft(reversed(unread_words))
        while (word := self._peek_word()) is not None and _SILENT_PUNCTUATION.fullmatch(word):
            self._lookahead.popleft()

    def _peek_word(self) -> str | None:
        if not self._lookahead and (word := next(self._word_iterator, None)) is not None:
            self._lookahead.append(word)
        return self._lookahead[0] if self._lookahead else None

    def _iter_words(self, chunks: Iterable[str]) -> Iterator[str]:
        pending = ""
        for chunk in chunks:
            for start in range(0, len(chunk), _READ_BLOCK_LENGTH):
                pending = unicodedata.normalize("NFC", pending + chunk[start : start + _READ_BLOCK_LENGTH])
                pending = _LINE_END.sub("\n", pending.translate(_ASCII_REPLACEMENTS))
                # More text can still change the last two words.
                words = self._split_words(pending.rstrip())[:-2]
                pending = pending[sum(map(len, words)) :][:_READ_BLOCK_LENGTH]  # only whitespace can exceed this length
                yield from words
        yield from self._split_words(pending.rstrip())

    def _split_words(self, text: str) -> list[str]:
        words = split_qwen_words(text)
        return [
            word[start : start + _MAX_WORD_LENGTH] for word in words for start in range(0, len(word), _MAX_WORD_LENGTH)
        ]
