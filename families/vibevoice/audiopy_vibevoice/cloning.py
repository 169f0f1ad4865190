"""VibeVoice-1.5B: scripts for up to four speakers, in voices cloned from recordings."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from audiopy.audio import AudioReader, AudioSource, normalize_loudness, remove_dc_offset
from audiopy.backend import Backend
from audiopy.errors import AudioError, OptionError
from audiopy.formats.tensors import Floats
from audiopy.generation import (
    HIDDEN,
    DecoderRunner,
    Finish,
    Noise,
    Prompt,
    StageTimer,
    create_gaussian_noise,
    run_steps,
)
from audiopy.modules import EmbeddingModule, EncoderStreams, QwenCausalDecoderModule, StreamState, run_layers
from audiopy.problems import log_problem
from audiopy.tasks import Options
from audiopy.tts import VoiceCache
from audiopy_vibevoice.base import (
    NEGATIVE,
    POSITIONS_PER_TOKEN,
    POSITIVE,
    AcousticDecoder,
    AudioInputModel,
    DecoderStream,
    iter_frame_budget,
)
from audiopy_vibevoice.checkpoint import Checkpoint
from audiopy_vibevoice.config import HOP_LENGTH, LOUDNESS_DBFS, SAMPLE_RATE
from audiopy_vibevoice.diffusion_head import LatentSampler
from audiopy_vibevoice.script import MarkerIds, ScriptTemplate, parse_script

_MARKER_NAMES = ("vision_start", "vision_end", "vision_pad", "endoftext")
_MAX_REFERENCE_SECONDS = 600
_MIN_REFERENCE_RMS = 3e-5  # one step of 16-bit audio


class EncodedVoices(NamedTuple):
    means: Floats  # the acoustic encoder's, as (voices, frames of the longest, latent_dim)
    frame_counts: list[int]


class CloningModel(AudioInputModel):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.decoder = QwenCausalDecoderModule(checkpoint.weights / "lm", self.config)
        self.lm_head_rows = self.decoder.embedding  # the 1.5B's head is tied to it, and the 7B has its own
        if "lm.output.weight" in checkpoint.weights:
            sizes = self.config.vocab_size, self.config.hidden_size
            self.lm_head_rows = EmbeddingModule(checkpoint.weights / "lm" / "output", *sizes)
        self.acoustic_decoder = AcousticDecoder(checkpoint)
        self.script = ScriptTemplate(self.tokenizer, MarkerIds(*map(self._get_special_id, _MARKER_NAMES)))
        self.voices = VoiceCache[EncodedVoices]()

    def session(self, backend: Backend) -> CloningSession:
        return CloningSession(self, backend)


class GuidedDecoder:
    """The positive and the negative stream of classifier-free guidance. After the prompt, only markers are generated.

    Each row goes to both streams in one pass, and the negative one keeps it only if a frame follows.
    """

    def __init__(self, model: CloningModel, backend: Backend) -> None:
        self._runner = DecoderRunner(model.decoder, backend)
        self._slots = [self._runner.acquire_slot() for _ in (POSITIVE, NEGATIVE)]
        self._markers = model.script.markers
        self._marker_embeddings, self._marker_head_rows = (
            backend.compile(table)(np.array(self._markers, np.int32))
            for table in (model.decoder.embedding, model.lm_head_rows)
        )

    def prefill(self, prompt: Prompt) -> Floats:
        """Start both streams, and return their hidden states. The negative one has only the last id of `prompt`."""
        positive = run_steps(self._runner.prefill(POSITIVE, prompt, HIDDEN))
        self._runner.slots.truncate(NEGATIVE, 0)
        (negative,) = run_steps(self._runner.decode_step([NEGATIVE], prompt.ids[-1:], HIDDEN))
        return np.stack([positive, negative])

    def append_frame(self, embedding: Floats) -> Floats:
        """The hidden states of both streams after a frame of speech with this `embedding`."""
        return self._runner.forward_embeddings(self._slots, np.stack([embedding, embedding]))

    def append_marker(self, marker: int) -> Floats:
        """The hidden states of both streams after a `marker` that is not a frame."""
        slots = self._runner.slots
        slots.truncate(NEGATIVE, 0 if marker == self._markers.start else slots.lengths[NEGATIVE] - 1)
        return self.append_frame(self._marker_embeddings[self._markers.index(marker)])

    def compute_marker_logits(self, conditions: Floats) -> Floats:
        """The logit of each marker, from the hidden states `conditions`."""
        return np.asarray((self._marker_head_rows * conditions[POSITIVE]).sum(axis=1))


class CloningSession:
    sample_rate = SAMPLE_RATE

    def __init__(self, model: CloningModel, backend: Backend) -> None:
        self._model = model
        self._guided = GuidedDecoder(model, backend)
        self._sampler = LatentSampler(model.acoustic_decoder.head, backend)
        self._decoder = DecoderStream(model.acoustic_decoder, backend)
        self._encoder = EncoderStreams([(model.acoustic_encoder, lambda mean: mean)], backend)
        self._connect = backend.compile(model.acoustic_connector)
        self._semantic_state = state = StreamState()
        self._encode_semantic = backend.compile(
            lambda samples: model.semantic_connector(run_layers(model.semantic_encoder.layers, samples, state))
        )

    def synthesize(
        self, text: Iterable[str], voices: Sequence[AudioSource], options: Options, cancel: Event, timer: StageTimer
    ) -> Iterator[Floats | Finish]:
        script, context_length = self._model.script, self._model.config.context_length
        turns = parse_script("".join(text))
        speaker_count = 1 + max(turn.speaker for turn in turns)
        if 0 < len(voices) < speaker_count:
            raise OptionError(f"the script has {speaker_count} speakers, so give {speaker_count} voices or none")
        if len(voices) > speaker_count:
            raise OptionError(
                f"no line uses voice {speaker_count + 1} of {len(voices)}: give one voice for each speaker, "
                "and start each speaker's lines with a label such as 'Speaker 2:'"
            )
        noise = create_gaussian_noise(options["seed"])
        self._sampler.configure_sampling(options, noise)
        embeddings = self._embed_voices(voices, noise, timer) if voices else []
        prefix_ids = script.build_prefix_ids([len(voice) for voice in embeddings])
        if len(prefix_ids) > context_length // 2:
            raise OptionError(
                f"the voices take {len(prefix_ids)} positions, and are too long for the model's {context_length}"
            )
        positions = [index for index, token in enumerate(prefix_ids) if token == script.markers.frame]

        frame_budget = iter_frame_budget(options)
        for part in script.iter_suffix_ids(turns, (context_length - len(prefix_ids)) // POSITIONS_PER_TOKEN):
            prompt = Prompt(prefix_ids + part, np.vstack(embeddings) if embeddings else None, positions)
            # Microsoft stops at twice the prompt's length, which a long text in a short prompt would exceed.
            max_steps = max(2 * len(prompt.ids), (POSITIONS_PER_TOKEN - 1) * len(part))
            max_steps = min(max_steps, context_length - len(prompt.ids))
            finish, can_continue = yield from self._speak_part(prompt, max_steps, frame_budget, cancel, timer)
            yield finish
            if not can_continue:
                return

    def _speak_part(
        self, prompt: Prompt, max_steps: int, frame_budget: Iterator[int], cancel: Event, timer: StageTimer
    ) -> Generator[Floats, None, tuple[Finish, bool]]:
        """Yield the frames for `prompt`. Returns why it ended, and whether later parts are still to be spoken."""
        markers, guided = self._model.script.markers, self._guided
        self._reset_audio_state()
        advance = partial(guided.prefill, prompt)
        for step in range(max_steps):
            if cancel.is_set():
                return Finish.CANCELLED, False
            with timer("decode" if step else "prefill"):
                conditions = advance()
            logits = guided.compute_marker_logits(conditions)
            marker = markers[int(logits.argmax())] if step else markers.frame  # or the text could end without a sound
            if marker == markers.end_of_text:
                return Finish.STOP, True
            if marker == markers.frame:
                if next(frame_budget, None) is None:
                    return Finish.TOKEN_LIMIT, False
                samples, embedding = self._generate_frame(conditions, timer)
                advance = partial(guided.append_frame, embedding)
                yield samples
            else:
                advance = partial(guided.append_marker, marker)
                if marker == markers.end:
                    self._reset_audio_state()
        return Finish.TOKEN_LIMIT, True

    def _embed_voices(self, voices: Sequence[AudioSource], noise: Noise, timer: StageTimer) -> list[Floats]:
        means, frame_counts = self._model.voices.get_or_load(voices, partial(self._encode_voices, voices, timer))
        with timer("encoder"):
            deviations = np.float32(self._model.acoustic.noise_scale) * noise((len(means), 1, 1))
            latents = self._model.acoustic_decoder.scale_latents(means + deviations * noise(means.shape))
            return [self._connect(voice[:length]) for voice, length in zip(latents, frame_counts, strict=True)]

    def _encode_voices(self, voices: Sequence[AudioSource], timer: StageTimer) -> EncodedVoices:
        with timer("setup"):
            references = [_read_reference(voice) for voice in voices]
        # As in Microsoft's code, all are padded to the longest, which changes the last frame of the others.
        max_length = max(map(len, references))
        padded = (np.pad(samples, (0, max_length - len(samples))) for samples in references)
        with timer("encoder"):
            means = np.stack([np.vstack([mean for (mean,) in self._encoder.encode(samples)]) for samples in padded])
        return EncodedVoices(means, [-(-len(samples) // HOP_LENGTH) for samples in references])

    def _generate_frame(self, conditions: Floats, timer: StageTimer) -> tuple[Floats, Floats]:
        """A frame's samples, and its embedding for the language model."""
        with timer("diffusion"):
            latent = self._sampler.sample(conditions)
        with timer("decoder"):
            samples = self._decoder.decode(latent)
        with timer("encoder"):
            return samples, (self._connect(latent) + self._encode_semantic(samples[:, None]))[0]

    def _reset_audio_state(self) -> None:
        self._decoder.reset()
        self._semantic_state.reset()


def _read_reference(source: AudioSource) -> Floats:
    reader, blocks = AudioReader(source, SAMPLE_RATE), [np.empty(0, np.float32)]
    if reader.name.endswith((".pt", ".gguf")):
        raise AudioError(f"{reader.name}: this is a voice of the realtime model; the 1.5B clones from a recording")
    for block in reader:
        if reader.duration_seconds > _MAX_REFERENCE_SECONDS:
            raise AudioError(f"{reader.name}: a voice's recording may last {_MAX_REFERENCE_SECONDS} s at most")
        blocks.append(block)
    for problem in reader.problems:
        log_problem(reader.name, problem)
    samples = np.concatenate(blocks)
    if len(samples) < HOP_LENGTH or samples.std() < _MIN_REFERENCE_RMS:
        raise AudioError(
            f"{reader.name}: the recording of {len(samples) / SAMPLE_RATE:.2f} s is silent or too short, "
            "so there is no voice to clone"
        )
    return normalize_loudness(remove_dc_offset(samples), LOUDNESS_DBFS)
