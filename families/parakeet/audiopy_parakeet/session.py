"""Transcribes each chunk with one encoder pass and greedy transducer decoding."""

from typing import TYPE_CHECKING

from audiopy.backend import Backend
from audiopy.generation import ConformerRunner, Finish, Stage, Steps, TimedToken, TransducerRunner, run_unbatched
from audiopy.languages import parse_language
from audiopy.tasks import Capabilities, ChunkInput, PieceResult, Resources
from audiopy_parakeet.features import HOP_LENGTH, MIN_SAMPLES, SAMPLE_RATE, FeatureExtractor
from audiopy_parakeet.segments import build_segments, build_words

if TYPE_CHECKING:
    from audiopy_parakeet.model import Parakeet

LANGUAGES = tuple("bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk".split())  # noqa: SIM905
_MAX_SECONDS = 40  # the weights set no limit, but accuracy falls and the position tables grow with the length
# Unsupported languages score 0.4 to 0.6 and supported ones over 0.7. An isolated word may score less, but a sound
# that is taken for one rarely reaches the second value.
_MIN_PROBABILITY, _MIN_WORD_PROBABILITY, _MAX_WORD_SECONDS = 0.7, 0.65, 4.0
_MIN_CLEAR_PROBABILITY = 0.95  # most clear speech exceeds it, however quiet


class ParakeetSession:
    sample_rate, frame_samples, max_samples = SAMPLE_RATE, MIN_SAMPLES, _MAX_SECONDS * SAMPLE_RATE
    capabilities = Capabilities(LANGUAGES, word_timestamps=True, hotwords=True)
    has_linear_cost = True

    def __init__(self, model: Parakeet, backend: Backend) -> None:
        config, projector = model.encoder.config, model.transducer.encoder_projector
        self._frame_seconds = HOP_LENGTH * config.subsampling_factor / SAMPLE_RATE
        self._tokenizer, self._extract_features = model.tokenizer, FeatureExtractor(config.n_mels)
        self._encoder = ConformerRunner(model.encoder, projector, round(_MAX_SECONDS / self._frame_seconds), backend)
        self._decoder = TransducerRunner(model.transducer, backend)
        self.budget = Resources(self._decoder.max_batch_size)

    def tokenize(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def estimate_resources(self, chunk: ChunkInput) -> Resources:
        return Resources(1)

    def decode_tokens(self, chunk: ChunkInput) -> Steps[tuple[list[TimedToken], Finish]]:
        if len(chunk.samples) < MIN_SAMPLES:
            return [], Finish.STOP
        extract_features, encode = self._extract_features, self._encoder.encode
        frames = yield from run_unbatched(Stage.ENCODER, lambda: encode(extract_features(chunk.samples)))
        return (yield from self._decoder.decode(frames, chunk.logits_processors))

    def recognize_chunk(self, chunk: ChunkInput) -> Steps[PieceResult]:
        language = parse_language(chunk.options["language"], LANGUAGES)
        tokens, finish = yield from self.decode_tokens(chunk)
        duration = len(chunk.samples) / SAMPLE_RATE
        words = build_words(tokens, self._tokenizer.pieces, self._frame_seconds, duration)
        segments, gaps = build_segments(words, duration, keep_words=chunk.options["word_timestamps"])
        is_isolated = len(words) <= 2 and duration < _MAX_WORD_SECONDS
        probability = sum(token.probability for token in tokens) / len(tokens) if tokens else 1
        return PieceResult(
            0,
            segments,
            finish,
            generated_tokens=len(tokens),
            language=language,
            gaps=gaps,
            is_unreliable=probability < (_MIN_WORD_PROBABILITY if is_isolated else _MIN_PROBABILITY),
            is_doubtful=probability < _MIN_CLEAR_PROBABILITY,
        )
