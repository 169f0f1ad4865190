"""The session of any model that encodes audio into a chat prompt."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing

import numpy as np

from audiopy.asr.chat_template import ChatTemplate
from audiopy.asr.gaps import find_gaps_between
from audiopy.asr.json_segments import SILENCE_MARKER, is_well_formed, parse_segments
from audiopy.audio import normalize_loudness
from audiopy.backend import Backend
from audiopy.errors import OptionError
from audiopy.formats.tensors import Floats
from audiopy.generation import (
    ARGMAX,
    DecoderRunner,
    Finish,
    GenerationRequest,
    Hypothesis,
    Prompt,
    Stage,
    Steps,
    create_nucleus_sampler,
    generate_tokens,
    run_steps,
    run_unbatched,
)
from audiopy.modules import QwenCausalDecoderModule
from audiopy.tasks import Capabilities, ChunkInput, Options, PieceResult, Resources, Segment

_KV_CELLS_PER_ROW = 2048  # a chunk of 30 s with the default token limit fits; longer ones leave fewer rows


class ChatRecognizer(ABC):
    """An `AutoregressiveRecognizer` that reads the options `temperature`, `top_p`, `seed` and `loop_guard`.

    Args:
        decoder: The language model.
        chat: Builds its prompts.
        backend: Runs its graphs.
        frame_samples: The number of samples for each audio embedding.
    """

    sample_rate: int
    loudness_dbfs: float
    capabilities = Capabilities(hotwords=True)

    def __init__(
        self, decoder: QwenCausalDecoderModule, chat: ChatTemplate, backend: Backend, frame_samples: int
    ) -> None:
        self.chat = chat
        self.frame_samples = frame_samples
        self._context_length = decoder.context_length
        self.max_samples = self._context_length // 2 * frame_samples  # the other half is for text
        self.budget = Resources(backend.max_batch_size, backend.max_batch_size * _KV_CELLS_PER_ROW)

        # Prepare and page in the weights now, and cache the prefix that every prompt shares.
        self._runner = DecoderRunner(decoder, backend)
        with self._runner.open_sequence() as slot:
            run_steps(self._runner.prefill(slot, Prompt(chat.prefix_ids), ARGMAX))

    @abstractmethod
    def encode_audio(self, samples: Floats, options: Options) -> Generator[Floats]:
        """Yield the embeddings of `samples` under `options`, one encoder pass at a time."""

    @abstractmethod
    def build_suffix_ids(self, sample_count: int, options: Options) -> list[int]:
        """The ids that follow the embeddings of `sample_count` samples in the prompt."""

    @abstractmethod
    def get_max_new_tokens(self, sample_count: int, options: Options) -> int:
        """The token limit for a chunk of `sample_count` samples."""

    @abstractmethod
    def is_json_requested(self, options: Options) -> bool:
        """Whether the prompt asks for JSON under `options`."""

    def tokenize(self, text: str) -> list[int]:
        return self.chat.tokenizer.encode(text)

    def estimate_resources(self, chunk: ChunkInput) -> Resources:
        _, prompt_length, max_new_tokens = self._plan_prompt(chunk)
        return Resources(1, prompt_length + max_new_tokens)

    def recognize_chunk(self, chunk: ChunkInput) -> Steps[PieceResult]:
        samples, options = chunk.samples, chunk.options
        if len(samples) < self.frame_samples:
            return PieceResult(0, (), Finish.STOP)
        suffix_ids, _, max_new_tokens = self._plan_prompt(chunk)
        # The embeddings are far larger than those of text. The models were trained so: do not rescale them.
        embeddings = []
        with closing(self.encode_audio(normalize_loudness(samples, self.loudness_dbfs), options)) as passes:
            while (block := (yield from run_unbatched(Stage.ENCODER, lambda: next(passes, None)))) is not None:
                embeddings.append(block)
        request = GenerationRequest(
            self.chat.build_prompt(np.concatenate(embeddings), suffix_ids),
            max_new_tokens,
            self.chat.stop_ids,
            create_nucleus_sampler(options["temperature"], options["top_p"], options["seed"]),
            chunk.logits_processors,
            stops_on_repetition=options["loop_guard"],
        )
        with self._runner.open_sequence() as slot:
            hypothesis = yield from generate_tokens(self._runner, slot, request)
        text, duration = self.chat.decode_completion(hypothesis.tokens), len(samples) / self.sample_rate
        segments, is_malformed = self._parse_completion(text, hypothesis, duration, options)
        gaps = tuple(find_gaps_between(segments, duration)) if SILENCE_MARKER in text else None
        token_counts = len(request.prompt.ids), len(hypothesis.tokens)
        return PieceResult(0, segments, hypothesis.finish, *token_counts, is_malformed, gaps=gaps)

    def _plan_prompt(self, chunk: ChunkInput) -> tuple[list[int], int, int]:
        """The suffix ids, an upper bound on the prompt's length, and the token limit within the context."""
        suffix_ids = self.build_suffix_ids(len(chunk.samples), chunk.options)
        prompt_length = len(self.chat.prefix_ids) + -(-len(chunk.samples) // self.frame_samples) + len(suffix_ids)
        if prompt_length >= self._context_length:
            raise OptionError(
                f"the audio and the context take {prompt_length} positions, "
                f"and exceed the model's {self._context_length} positions",
                "context",
            )
        max_new_tokens = self.get_max_new_tokens(len(chunk.samples), chunk.options)
        return suffix_ids, prompt_length, min(max_new_tokens, self._context_length - prompt_length)

    def _parse_completion(
        self, text: str, hypothesis: Hypothesis, duration: float, options: Options
    ) -> tuple[tuple[Segment, ...], bool]:
        """The segments in the `text` of `hypothesis`, and whether it was malformed."""
        if self.is_json_requested(options) or text.startswith("[{"):  # the system line always mentions JSON
            return parse_segments(text, duration), not is_well_formed(text)
        avg_logprob = hypothesis.avg_logprob if hypothesis.logprobs else None
        return (Segment(0.0, duration, text, avg_logprob=avg_logprob),) if text else (), False
