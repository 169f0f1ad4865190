"""VibeVoice-Realtime: five tokens of text, then six frames of speech, and so on, in a preset voice."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from threading import Event

import numpy as np

from audiopy.audio import AudioSource
from audiopy.backend import Backend, Tensor, ops
from audiopy.errors import OptionError
from audiopy.formats.tensors import Floats
from audiopy.generation import HIDDEN, DecoderRunner, Finish, StageTimer, create_gaussian_noise, run_steps
from audiopy.modules import LinearModule, QwenCausalDecoderModule, QwenStackModule
from audiopy.tasks import Options
from audiopy.tts import TextSegmenter, VoiceCache
from audiopy_vibevoice.base import (
    NEGATIVE,
    POSITIONS_PER_TOKEN,
    POSITIVE,
    AcousticDecoder,
    DecoderStream,
    VibeVoiceModel,
    iter_frame_budget,
)
from audiopy_vibevoice.checkpoint import Checkpoint
from audiopy_vibevoice.config import SAMPLE_RATE
from audiopy_vibevoice.diffusion_head import LatentSampler
from audiopy_vibevoice.voices import Voice, find_voice, read_voice

_WINDOW_TOKENS, _WINDOW_FRAMES = 5, 6


class RealtimeModel(VibeVoiceModel):
    """The lower stack reads only text. The upper one reads the lower's output, and the speech made so far."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        weights, hidden_size = checkpoint.weights, self.config.hidden_size
        upper_layer_count = checkpoint.config.tts_backbone_num_hidden_layers
        lower_config = replace(self.config, layer_count=self.config.layer_count - upper_layer_count)
        self.lower = QwenCausalDecoderModule(weights / "lm", lower_config, has_final_norm=False)
        self.upper = QwenStackModule(weights / "tts_lm", replace(self.config, layer_count=upper_layer_count))
        self.speech_type, self.text_type = weights.bind_floats("tts_input_types.weight", 2, hidden_size)
        self.end_hidden = LinearModule(weights / "tts_eos_classifier.fc1", hidden_size, hidden_size, bias=True)
        self.end_output = LinearModule(weights / "tts_eos_classifier.fc2", hidden_size, 1, bias=True)
        self.acoustic_decoder = AcousticDecoder(checkpoint)
        self.voices = VoiceCache[Voice]()

    def compute_end_logit(self, hidden: Tensor) -> Tensor:
        return self.end_output(self.end_hidden(hidden, activation=ops.Activation.RELU))

    def session(self, backend: Backend) -> RealtimeSession:
        return RealtimeSession(self, backend)


class RealtimeSession:
    sample_rate = SAMPLE_RATE

    def __init__(self, model: RealtimeModel, backend: Backend) -> None:
        self._model = model
        self._context_length = model.config.context_length
        # Growing a cache in mid-utterance would delay the audio.
        self._lower = DecoderRunner(model.lower, backend, min_capacity=self._context_length)
        self._upper = DecoderRunner(model.upper, backend, min_capacity=self._context_length)
        self._lower_slot = self._lower.acquire_slot()
        self._upper_slots = [self._upper.acquire_slot() for _ in (POSITIVE, NEGATIVE)]
        self._sampler = LatentSampler(model.acoustic_decoder.head, backend)
        self._decoder = DecoderStream(model.acoustic_decoder, backend)
        self._connect = backend.compile(lambda latent: model.acoustic_connector(latent) + model.speech_type)
        self._compute_end_logit = backend.compile(model.compute_end_logit)

        # One frame now prepares and pages in the weights, so that the first request's audio is not late.
        self._sampler.configure_sampling(model.default_options, create_gaussian_noise(0))
        latent = self._sampler.sample(np.stack([self._append_text([0] * _WINDOW_TOKENS)] * 2))
        self._compute_end_logit(self._append_latent(latent)[:1])
        self._decoder.decode(latent)

    def synthesize(
        self, text: Iterable[str], voices: Sequence[AudioSource], options: Options, cancel: Event, timer: StageTimer
    ) -> Iterator[Floats | Finish]:
        model = self._model
        if len(voices) > 1:
            raise OptionError(f"the realtime model speaks in one voice, not {len(voices)}")
        segmenter = TextSegmenter(text, model.tokenizer)
        segmenter.has_more()  # empty text is rejected before a voice is fetched
        with timer("setup"):
            path = find_voice(voices[0] if voices else None, model.checkpoint.package)
            voice = model.voices.get_or_load([path], lambda: read_voice(path, model.lower.config, model.upper.config))
        self._sampler.configure_sampling(options, create_gaussian_noise(options["seed"]))
        frame_budget = iter_frame_budget(options)
        while segmenter.has_more():
            finish, can_continue = yield from self._speak_utterance(segmenter, voice, frame_budget, cancel, timer)
            yield finish
            if not can_continue:
                return

    def _speak_utterance(
        self, segmenter: TextSegmenter, voice: Voice, frame_budget: Iterator[int], cancel: Event, timer: StageTimer
    ) -> Generator[Floats, None, tuple[Finish, bool]]:
        """Returns why it ended, and whether the rest of the text is still to be spoken."""
        self._lower.load_kv_prefix(self._lower_slot, *voice.lower)
        self._upper.load_kv_prefix(POSITIVE, *voice.upper)
        self._upper.load_kv_prefix(NEGATIVE, *voice.negative)
        self._decoder.reset()
        conditions = np.stack([voice.negative_hidden] * 2)
        length = max(*self._upper.slots.lengths, *self._lower.slots.lengths)
        ids = _UtteranceIds(segmenter.read_utterance((self._context_length - length) // POSITIONS_PER_TOKEN))
        latents: list[Floats] = []

        for frame in count():
            if length + _WINDOW_TOKENS >= self._context_length:
                result = Finish.TOKEN_LIMIT, frame > 0
                break
            if cancel.is_set() or next(frame_budget, None) is None:
                result = Finish.CANCELLED if cancel.is_set() else Finish.TOKEN_LIMIT, False
                break
            if frame % _WINDOW_FRAMES == 0 and (window := list(islice(ids, _WINDOW_TOKENS))):
                with timer("language_model"):
                    conditions[POSITIVE] = self._append_text(window)
                length += len(window)
            with timer("diffusion"):
                latents.append(self._sampler.sample(conditions))
            latent = latents[-1]
            # The decoder feeds nothing back, so a window's frames share one pass. The very first cannot wait.
            if frame == 0 or (frame + 1) % _WINDOW_FRAMES == 0:
                yield self._decode_latents(latents, timer)
            with timer("language_model"):
                conditions, length = self._append_latent(latent), length + 1
                if self._compute_end_logit(conditions[:1]) > 0:
                    result = Finish.STOP, True
                    break
        if latents:
            yield self._decode_latents(latents, timer)
        if result[1]:
            segmenter.push_back_words(ids.list_unread_words())  # the model may end before it has read all its text
        return result

    def _append_text(self, ids: list[int]) -> Floats:
        hidden = run_steps(self._lower.decode_step([self._lower_slot] * len(ids), ids, HIDDEN))
        embeddings = np.stack(hidden) + self._model.text_type
        return np.asarray(self._upper.forward_embeddings([POSITIVE] * len(ids), embeddings)[-1])

    def _append_latent(self, latent: Floats) -> Floats:
        return self._upper.forward_embeddings(self._upper_slots, self._connect(latent).repeat(2, axis=0))

    def _decode_latents(self, latents: list[Floats], timer: StageTimer) -> Floats:
        with timer("decoder"):
            samples = self._decoder.decode(np.vstack(latents))
        latents.clear()
        return samples


class _UtteranceIds:
    """An utterance's ids one by one, tracking the word that is partly read."""

    def __init__(self, words: Iterator[tuple[str, list[int]]]) -> None:
        self._words = words
        self._word, self._remaining_ids, self._started_word_count = "", list[int](), 0

    def __iter__(self) -> _UtteranceIds:
        return self

    def __next__(self) -> int:
        while not self._remaining_ids:
            self._word, self._remaining_ids = next(self._words)
            self._started_word_count += 1
        return self._remaining_ids.pop(0)

    def list_unread_words(self) -> list[str]:
        """The partly read word, unless it is the first, which would then be tried forever."""
        return [self._word] if self._remaining_ids and self._started_word_count > 1 else []
