"""Whisper's special tokens: the prompt that they make, and the rules for timestamps."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from audiopy.errors import OptionError
from audiopy.formats.tensors import Floats
from audiopy.formats.tokenizer import GPT2_WORD_PATTERN, JsonTokenizer
from audiopy.generation import RangeLogitsProcessor, logsumexp
from audiopy.languages import parse_language
from audiopy.tasks import Options

FRAMES_PER_SECOND = 50  # of the encoder, and of timestamp tokens
_MAX_INITIAL_TIMESTAMP_FRAME = 50  # or the model may skip what it finds hard at the start
_MIN_TIMESTAMP_LOG_ODDS = -9.0  # those of OpenAI's checkpoints range from about -7 to 3
_ENGLISH_ONLY_VOCAB_SIZE = 51_864
_PUBLISHED_CODES = (
    "af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw he hi hr ht hu hy id "
    "is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne nl nn no oc pa pl ps pt ro ru sa sd "
    "si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur uz vi yi yo yue zh"
)
PUBLISHED_LANGUAGES = tuple(_PUBLISHED_CODES.split())


def check_options(options: Options) -> None:
    """Reject a language that none of OpenAI's checkpoints has."""
    parse_language(options["language"], PUBLISHED_LANGUAGES)


class Tokens:
    def __init__(self, path: Path, vocab_size: int, suppressed_ids: Sequence[int]) -> None:
        self.text = JsonTokenizer(path, GPT2_WORD_PATTERN)
        get_special_id = partial(self.text.get_special_id, vocab_size=vocab_size)
        self.start, self.previous = get_special_id("<|startoftranscript|>"), get_special_id("<|startofprev|>")
        self.translate, self.transcribe = get_special_id("<|translate|>"), get_special_id("<|transcribe|>")
        self.no_timestamps = get_special_id("<|notimestamps|>")
        # These are found by position, since files name them differently or not at all.
        self.end, self.no_speech, self.first_timestamp = self.start - 1, self.no_timestamps - 1, self.no_timestamps + 1
        self.languages = {
            name.strip("<|>"): token
            for name, token in self.text.special_ids.items()
            if self.start < token < self.translate
            and vocab_size != _ENGLISH_ONLY_VOCAB_SIZE  # those keep the names, unused
        }
        self._vocab_size = vocab_size
        self._suppressed_ids = tuple(token for token in suppressed_ids if 0 <= token < self.end)

    def resolve_language(self, language: str) -> str | None:
        """The code for a user's `language`, such as "de", "pt-BR" or "German", or None to detect it."""
        if self.languages:
            return parse_language(language, self.languages)
        if parse_language(language, PUBLISHED_LANGUAGES) not in (None, "en"):
            raise OptionError(
                f"this model knows only English, so it takes no other language: language={language!r}", "language"
            )
        return "en"

    def compute_language_probabilities(self, logits: Floats) -> dict[str, float]:
        """The probability of each language under `logits`, which follow the token `start`."""
        language_logits = logits[list(self.languages.values())]
        return dict(zip(self.languages, np.exp(language_logits - logsumexp(language_logits)).tolist(), strict=True))

    def has_timestamps(self, logits: Floats) -> bool:
        """Whether the model was trained with timestamps, judging by its `logits` after the prompt."""
        return bool(logsumexp(logits[self.first_timestamp :]) - logits[self.no_timestamps] > _MIN_TIMESTAMP_LOG_ODDS)

    def build_prompt(self, language: str, translate: bool, prompt_ids: Sequence[int] = ()) -> list[int]:
        """The tokens that ask to transcribe or `translate` `language`, after the preceding text `prompt_ids`."""
        task = [self.languages[language], self.translate if translate else self.transcribe] if self.languages else []
        return [*([self.previous, *prompt_ids] if prompt_ids else []), self.start, *task]

    def create_text_processor(self) -> RangeLogitsProcessor:
        """Allows only text, for a prompt that ends in `no_timestamps`."""
        ranges = range(self.start), range(self._vocab_size, self._vocab_size)
        return RangeLogitsProcessor(lambda _: ranges, self._suppressed_ids)

    def create_timestamp_processor(self, frame_count: int) -> RangeLogitsProcessor:
        """Allows only spans of a timestamp, text and a later timestamp, in audio of `frame_count` frames."""
        first_timestamp, text_or_end = self.first_timestamp, range(self.start)

        def get_ranges(tokens: Sequence[int]) -> tuple[range, range]:
            if not tokens:
                return range(0), range(
                    first_timestamp,
                    min(first_timestamp + min(_MAX_INITIAL_TIMESTAMP_FRAME, frame_count) + 1, self._vocab_size),
                )
            timestamps = [token for token in tokens if token >= first_timestamp]
            if tokens[-1] < first_timestamp:  # within a span
                return text_or_end, range(timestamps[-1] + 1, self._vocab_size)
            if len(timestamps) % 2:  # a span has just opened
                return text_or_end, range(self._vocab_size, self._vocab_size)
            # One has just closed: the next opens inside the audio, or the hypothesis ends.
            return range(self.end, self.start), range(
                timestamps[-1], min(first_timestamp + frame_count, self._vocab_size)
            )

        return RangeLogitsProcessor(get_ranges, self._suppressed_ids)
