"""VibeVoice-ASR: segments with times and speakers, from up to an hour in one prompt."""

from collections.abc import Generator

import numpy as np

from audiopy.asr import ChatRecognizer, ChatTemplate, SpecialIds
from audiopy.backend import Backend
from audiopy.formats.tensors import Floats
from audiopy.generation import create_gaussian_noise
from audiopy.modules import EncoderStreams, QwenCausalDecoderModule
from audiopy.tasks import Capabilities, Options
from audiopy_vibevoice.base import AudioInputModel
from audiopy_vibevoice.checkpoint import Checkpoint
from audiopy_vibevoice.config import HOP_LENGTH, LOUDNESS_DBFS, SAMPLE_RATE

_SPECIAL_TOKEN_NAMES = ("endoftext", "im_start", "im_end", "object_ref_start", "object_ref_end", "box_start")
_INSTRUCTION_END = " with these keys: Start time, End time, Speaker ID, Content"
# Well above what fast speech with frequent turns needs, so that only a repetition reaches it.
_TOKENS_PER_SECOND, _SPARE_TOKENS = 30, 512


def build_suffix_ids(chat: ChatTemplate, sample_count: int, context: str) -> list[int]:
    """The ids after `sample_count` samples of audio, which give the `context` and ask for JSON."""
    return chat.build_suffix_ids(sample_count / SAMPLE_RATE, context.strip(), _INSTRUCTION_END)


class AsrModel(AudioInputModel):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        checkpoint.weights.get_shape("lm.output.weight", 2)  # this model's LM head is not tied to its embedding
        self.decoder = QwenCausalDecoderModule(checkpoint.weights / "lm", self.config)
        self.chat = ChatTemplate(self.tokenizer, SpecialIds(*map(self._get_special_id, _SPECIAL_TOKEN_NAMES)))

    def session(self, backend: Backend) -> AsrSession:
        return AsrSession(self, backend)


class AsrSession(ChatRecognizer):
    sample_rate = SAMPLE_RATE
    loudness_dbfs = LOUDNESS_DBFS
    capabilities = Capabilities(hotwords=True, speakers=True)

    def __init__(self, model: AsrModel, backend: Backend) -> None:
        super().__init__(model.decoder, model.chat, backend, HOP_LENGTH)
        self._noise_scale = model.acoustic.noise_scale
        self._encoders = EncoderStreams(
            [(model.acoustic_encoder, lambda mean: mean), (model.semantic_encoder, model.semantic_connector)], backend
        )
        self._connect = backend.compile(model.acoustic_connector)
        list(self.encode_audio(np.zeros(HOP_LENGTH, np.float32), model.default_options))  # pages the weights in

    def encode_audio(self, samples: Floats, options: Options) -> Generator[Floats]:
        noise = create_gaussian_noise(options["seed"])
        deviation = np.float32(self._noise_scale) * noise((1,)) if options["sample_encoder"] else None
        for mean, semantic in self._encoders.encode(samples):
            yield self._connect(mean if deviation is None else mean + deviation * noise(mean.shape)) + semantic

    def build_suffix_ids(self, sample_count: int, options: Options) -> list[int]:
        return build_suffix_ids(self.chat, sample_count, options["context"])

    def get_max_new_tokens(self, sample_count: int, options: Options) -> int:
        return int(options["max_tokens"] or _SPARE_TOKENS + _TOKENS_PER_SECOND * sample_count // SAMPLE_RATE)

    def is_json_requested(self, options: Options) -> bool:
        return True
