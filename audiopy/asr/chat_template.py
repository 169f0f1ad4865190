"""The chat in which a language model is asked to transcribe audio embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

from audiopy.formats.tensors import Floats
from audiopy.formats.tokenizer import Tokenizer
from audiopy.generation import Prompt

# Models that were trained on this line need it, whichever format they are asked for.
_SYSTEM = "system\nYou are a helpful assistant that transcribes audio input into text output in JSON format."


class SpecialIds(NamedTuple):
    end_of_text: int
    turn_start: int
    turn_end: int
    speech_start: int
    speech_end: int
    speech_pad: int


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer, special_ids: SpecialIds) -> None:
        self.tokenizer = tokenizer
        self._special_ids = ids = special_ids
        encode = tokenizer.encode
        self._end_of_turn = [ids.turn_end, *encode("\n")]
        system = [ids.turn_start, *encode(_SYSTEM), *self._end_of_turn]
        self.prefix_ids = [*system, ids.turn_start, *encode("user\n"), ids.speech_start]
        self.stop_ids = (ids.turn_end, ids.end_of_text)
        self.assistant_header = [ids.turn_start, *encode("assistant"), *encode("\n")]

    def build_suffix_ids(self, duration_seconds: float, context: str, instruction_end: str) -> list[int]:
        """The ids after the audio: its `duration_seconds`, the user's `context`, and a request up to `instruction_end`.

        There is no assistant header, since the model writes its own.
        """
        instruction_start = f"with extra info: {context}\n\nPlease" if context.strip() else "please"
        request = (
            f"\nThis is a {duration_seconds:.2f} seconds audio, {instruction_start} transcribe it{instruction_end}"
        )
        return [self._special_ids.speech_end, *self.tokenizer.encode(request), *self._end_of_turn]

    def build_prompt(self, audio_embeddings: Floats, suffix_ids: list[int]) -> Prompt:
        """The prefix, a placeholder for each of `audio_embeddings`, and `suffix_ids`."""
        start, frame_count = len(self.prefix_ids), len(audio_embeddings)
        ids = [*self.prefix_ids, *[self._special_ids.speech_pad] * frame_count, *suffix_ids]
        return Prompt(ids, audio_embeddings, range(start, start + frame_count))

    def decode_completion(self, tokens: Sequence[int]) -> str:
        """The text of `tokens` without the assistant header, which counts only if its first token is there."""
        header, start = self.assistant_header, 0
        while start < len(tokens) and tokens[start] in (header if start else header[:1]):
            header, start = header[header.index(tokens[start]) + 1 :], start + 1
        return self.tokenizer.decode(list(tokens[start:])).strip()
