"""vibeasr's prompt: the sum of two encoders' embeddings, and a request for text or JSON."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from audiopy.asr import ChatRecognizer, ChatTemplate, SpecialIds
from audiopy.backend import Backend
from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.gguf_tokenizer import GgufTokenizer
from audiopy.formats.tensors import Floats
from audiopy.formats.vocabulary import Vocabulary
from audiopy.modules import ConnectorModule, ConvNextEncoderModule, EncoderStreams, QwenCausalDecoderModule
from audiopy.tasks import Options

_SAMPLE_RATE = 24_000
_QWEN_ORDINARY_TOKEN_COUNT = 151_643
_INSTRUCTION_ENDS = {"text": ".", "json": " with these keys: Start, End, Speaker, Content"}


def read_chat_template(file: GgufFile, vocab_size: int) -> ChatTemplate:
    """The template for the vocabulary in `file`, which has `vocab_size` tokens.

    The six special ids follow the ordinary tokens. Files name them unreliably, so only their positions count.
    """
    ordinary_count = _QWEN_ORDINARY_TOKEN_COUNT if vocab_size > _QWEN_ORDINARY_TOKEN_COUNT else None
    vocabulary = Vocabulary.from_gguf(file, ordinary_count)
    special_ids = range(len(vocabulary.tokens), vocab_size)[: len(SpecialIds._fields)]
    if len(special_ids) < len(SpecialIds._fields):
        raise file.create_error(
            f"the vocabulary has no special tokens after its ordinary ones, or too few: "
            f"{len(special_ids)} of {len(SpecialIds._fields)} fit in vocab_size={vocab_size}"
        )
    return ChatTemplate(GgufTokenizer(vocabulary), SpecialIds(*special_ids))


def build_suffix_ids(chat: ChatTemplate, sample_count: int, output_format: str, context: str) -> list[int]:
    """The ids after `sample_count` samples of audio, which give the `context` and ask for `output_format`."""
    duration = np.float32(sample_count) / np.float32(_SAMPLE_RATE)  # float32 decides how the printed value is rounded
    return chat.build_suffix_ids(float(duration), context, _INSTRUCTION_ENDS[output_format])


class Branch(NamedTuple):
    encoder: ConvNextEncoderModule
    connector: ConnectorModule


class VibeAsrSession(ChatRecognizer):
    sample_rate = _SAMPLE_RATE
    loudness_dbfs = -25.0

    def __init__(
        self, branches: Sequence[Branch], decoder: QwenCausalDecoderModule, chat: ChatTemplate, backend: Backend
    ) -> None:
        super().__init__(decoder, chat, backend, branches[0].encoder.hop_length)
        self._encoders = EncoderStreams(branches, backend)

    def encode_audio(self, samples: Floats, options: Options) -> Generator[Floats]:
        # Upstream drops a last partial frame, which can hold the end of a word.
        for branches in self._encoders.encode(np.pad(samples, (0, -len(samples) % self.frame_samples))):
            yield np.sum(branches, axis=0)

    def build_suffix_ids(self, sample_count: int, options: Options) -> list[int]:
        return build_suffix_ids(self.chat, sample_count, options["output_format"], options["context"])

    def get_max_new_tokens(self, sample_count: int, options: Options) -> int:
        return int(options["max_tokens"])

    def is_json_requested(self, options: Options) -> bool:
        return bool(options["output_format"] == "json")
