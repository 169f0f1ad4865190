"""The encoder and decoder for windows of one length."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from audiopy.backend import Backend
from audiopy.formats.tensors import Floats
from audiopy.generation import DecoderRunner, EncoderRunner, Finish, Operation, Stage, Steps, logsumexp
from audiopy.tasks import PieceResult
from audiopy_whisper.features import FeatureExtractor

if TYPE_CHECKING:
    from audiopy_whisper.model import Whisper

_MAX_FEATURE_THREADS = 4


class WindowRunner:
    """Runs `model` on audio that is padded to `frame_count` encoder frames."""

    def __init__(self, model: Whisper, backend: Backend, frame_count: int) -> None:
        network, self._tokens = model.network, model.tokens
        self._extract_features = FeatureExtractor(model.config.num_mel_bins, 2 * frame_count)
        self._feature_thread_count = min(backend.threads, _MAX_FEATURE_THREADS)
        self._encoder = EncoderRunner(network.encode, frame_count, network.decoder, backend)
        self.decoder = DecoderRunner(network.decoder, backend, self._encoder)
        self._max_encoder_rows = backend.max_batch_size if self.decoder.is_on_device else 1

    def run_window(
        self, samples: Floats, language: str | None, decode: Callable[[PieceResult, int], Steps[PieceResult]] | None
    ) -> Steps[PieceResult]:
        """Encode `samples`, and detect their language unless it is given. `decode` adds the text, given the slot."""
        encoder_slot, is_encoded = self._encoder.acquire_slot(samples)
        try:
            if not is_encoded:
                operation = Operation(Stage.ENCODER, self._encode_chunks, self._max_encoder_rows)
                yield from operation.call((encoder_slot, samples))
            with self.decoder.open_sequence(encoder_slot) as slot:
                result = yield from self._inspect_window(slot, language)
                return (yield from decode(result, slot)) if decode else result
        finally:
            self._encoder.release_slot(encoder_slot)

    def _encode_chunks(self, chunks: Sequence[tuple[int, Floats]]) -> list[None]:
        """While a device encodes one of several `chunks`, CPU threads compute the features of the next ones."""
        with ThreadPoolExecutor(self._feature_thread_count) if len(chunks) > 1 else nullcontext() as pool:
            all_features = (pool.map if pool else map)(self._extract_features, [samples for _, samples in chunks])
            for (slot, samples), features in zip(chunks, all_features, strict=True):
                self._encoder.encode(slot, samples, features)
        return [None] * len(chunks)

    def _inspect_window(self, slot: int, language: str | None) -> Steps[PieceResult]:
        """A result without text, from the decoder's first position. Unless `language` is given, it is detected."""
        (logits,) = yield from self.decoder.decode_step([slot], [self._tokens.start])
        no_speech_probability = math.exp(logits[self._tokens.no_speech] - logsumexp(logits))
        result = PieceResult(0, (), Finish.STOP, language=language, no_speech_probability=no_speech_probability)
        if language:
            return result
        probabilities = self._tokens.compute_language_probabilities(logits)
        language = max(probabilities, key=probabilities.__getitem__)
        return replace(result, language=language, language_probabilities=probabilities)
