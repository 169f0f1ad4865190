"""Transcribes each chunk as one window: encode, detect the language, decode and align."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from audiopy.asr import find_gaps_between, is_gap_search_enabled
from audiopy.asr.prompts import build_conditioning
from audiopy.backend import Backend
from audiopy.errors import OptionError
from audiopy.generation import (
    Cancelled,
    Finish,
    GenerationRequest,
    Hypothesis,
    Prompt,
    Stage,
    Steps,
    align_tokens,
    create_nucleus_sampler,
    find_attended_frames,
    generate_tokens,
    run_unbatched,
    search_beams,
)
from audiopy.tasks import Capabilities, ChunkInput, Gap, Options, PieceResult, Resources
from audiopy_whisper.features import SAMPLE_RATE
from audiopy_whisper.gaps import find_unattended_intervals, list_frames_outside
from audiopy_whisper.segments import TokenSpan, build_segments, parse_spans
from audiopy_whisper.tokens import FRAMES_PER_SECOND
from audiopy_whisper.window import WindowRunner

if TYPE_CHECKING:
    from audiopy_whisper.model import Whisper

# OpenAI's thresholds for a failed window.
_MIN_AVG_LOGPROB, _MAX_NO_SPEECH_PROBABILITY, _MAX_COMPRESSION_RATIO = -1.0, 0.6, 2.4
_MAX_REPETITIVE_BYTES_PER_SECOND = 25  # slower repetition may really have been spoken
_MIN_SPAN_FRAMES, _MAX_SHORT_SPANS = 12, 2  # more spans than that, each too short for a word, are a repetition
_PROBE_STEP_SECONDS = 3


class WhisperSession:
    sample_rate = SAMPLE_RATE
    frame_samples = SAMPLE_RATE // FRAMES_PER_SECOND

    def __init__(self, model: Whisper, backend: Backend) -> None:
        config, network = model.config, model.network
        self._tokens, self._context_length = model.tokens, config.max_target_positions
        self.max_samples = config.max_source_positions * self.frame_samples
        languages = tuple(model.tokens.languages) or ("en",)
        self.capabilities = Capabilities(
            languages, word_timestamps=True, hotwords=True, translation=model.can_translate
        )
        self._own_language = model.own_language
        self._has_shown_timestamps = False
        self.budget = Resources(backend.max_batch_size)
        self._window = WindowRunner(model, backend, config.max_source_positions)
        self._runner = self._window.decoder
        self._get_probe_window = cache(partial(WindowRunner, model, backend))
        self._compute_alignment_scores = partial(network.decoder.compute_alignment_scores, model.alignment_heads)

    def tokenize(self, text: str) -> list[int]:
        return self._tokens.text.encode(text)

    def estimate_resources(self, chunk: ChunkInput) -> Resources:
        if chunk.is_language_probe:
            return Resources(1)
        if chunk.options["translate"] and not self.capabilities.translation:
            raise OptionError("this model was not trained to translate, so translate must be false", "translate")
        return Resources(_get_beam_size(chunk.options))

    def recognize_chunk(self, chunk: ChunkInput) -> Steps[PieceResult]:
        if chunk.is_language_probe:
            # Text needs the whole window that the model was trained on, but the language does not.
            step = _PROBE_STEP_SECONDS * SAMPLE_RATE
            sample_count = min(math.ceil(len(chunk.samples) / step) * step, self.max_samples)
            window = self._get_probe_window(sample_count // self.frame_samples)
            return (yield from window.run_window(chunk.samples[:sample_count], None, None))
        language = self._tokens.resolve_language(chunk.options["language"]) or self._own_language
        return (yield from self._window.run_window(chunk.samples, language, partial(self._decode_window, chunk)))

    def _check_timestamps(self, slot: int, prompt_ids: Sequence[int]) -> Steps[bool]:
        """Whether to decode with timestamps. A model that was fine-tuned without them loses text if forced to."""
        if not self._has_shown_timestamps:
            logits = yield from self._runner.prefill(slot, Prompt(prompt_ids))
            if not self._tokens.has_timestamps(logits):
                return False
            self._has_shown_timestamps = True
        return True

    def _decode_window(self, chunk: ChunkInput, result: PieceResult, slot: int) -> Steps[PieceResult]:
        """`result`, which has the language, with the text of `chunk`."""
        tokens, options, frame_count = self._tokens, chunk.options, -(-len(chunk.samples) // self.frame_samples)
        build_prompt = partial(tokens.build_prompt, result.language or "", options["translate"])
        conditioning = build_conditioning(chunk, self.tokenize, math.ceil(self._context_length / 3))
        prompt_ids = build_prompt(conditioning.prompt_ids)
        if (yield from self._check_timestamps(slot, build_prompt())):
            processor = tokens.create_timestamp_processor(frame_count)
        else:
            prompt_ids, processor = [*prompt_ids, tokens.no_timestamps], tokens.create_text_processor()
        request = GenerationRequest(
            Prompt(prompt_ids),
            min(options["max_tokens"], self._context_length - len(prompt_ids) - 1),
            [tokens.end],
            create_nucleus_sampler(options["temperature"], 1, options["seed"]),
            [*conditioning.logits_processors, processor],
            stops_on_repetition=options["loop_guard"],
        )
        if (beam_size := _get_beam_size(options)) > 1:
            hypothesis = yield from search_beams(self._runner, slot, request, beam_size)
        else:
            hypothesis = yield from generate_tokens(self._runner, slot, request)

        result = replace(
            result, finish=hypothesis.finish, prompt_tokens=len(prompt_ids), generated_tokens=len(hypothesis.tokens)
        )
        is_silent = (
            result.no_speech_probability > _MAX_NO_SPEECH_PROBABILITY and hypothesis.avg_logprob < _MIN_AVG_LOGPROB
        )
        if is_silent and hypothesis.finish is not Finish.CANCELLED:
            return replace(result, finish=Finish.STOP)
        spans, remainder_frame = parse_spans(hypothesis, tokens)
        result = replace(result, is_unreliable=self._is_unreliable(hypothesis, spans, frame_count))
        if not spans:
            return result
        result = replace(result, stops_early=remainder_frame is not None)
        return (yield from self._add_segments(result, slot, spans, remainder_frame, frame_count, options))

    def _is_unreliable(self, hypothesis: Hypothesis, spans: Sequence[TokenSpan], frame_count: int) -> bool:
        text = self._tokens.text.decode(hypothesis.tokens).encode()
        is_too_fast = len(text) > _MAX_REPETITIVE_BYTES_PER_SECOND * frame_count / FRAMES_PER_SECOND
        is_repetitive = len(text) > _MAX_COMPRESSION_RATIO * len(zlib.compress(text))
        is_stalled = sum(0 < (span.end or 0) - span.start < _MIN_SPAN_FRAMES for span in spans) > _MAX_SHORT_SPANS
        return hypothesis.avg_logprob < _MIN_AVG_LOGPROB or (is_repetitive and is_too_fast) or is_stalled

    def _add_segments(
        self,
        result: PieceResult,
        slot: int,
        spans: Sequence[TokenSpan],
        remainder_frame: int | None,
        frame_count: int,
        options: Options,
    ) -> Steps[PieceResult]:
        """`result` with the segments of `spans` and their gaps, from the decoder's attention where that is needed."""
        tokens, duration = self._tokens, frame_count / FRAMES_PER_SECOND
        ids = [token for span in spans for token in span.ids]
        # A translation skips what it need not say, so its attention shows no gaps.
        searches_attention = is_gap_search_enabled(options) and not options["translate"]
        gaps: tuple[Gap, ...] = ()
        token_frames = []
        if searches_attention or options["word_timestamps"]:
            prompt = [*tokens.build_prompt(result.language or "", options["translate"]), tokens.no_timestamps]
            trace = partial(self._runner.trace_sequence, slot, prompt + ids, self._compute_alignment_scores)
            try:
                scores = yield from run_unbatched(Stage.PREFILL, trace)
            except Cancelled:  # the text is kept, unchecked and without word times
                result = replace(result, finish=Finish.CANCELLED)
            else:
                # A row attends to the token that it predicts. The rows before the first such take the initial silence.
                scores = scores.reshape(-1, len(prompt + ids), scores.shape[1])[:, :, :frame_count]
                first_row = len(prompt) - 1
                if not options["translate"]:
                    attended_frames = find_attended_frames(scores[:, first_row:-1])
                    gaps = tuple(find_unattended_intervals(spans, attended_frames, frame_count, tokens))
                if options["word_timestamps"]:
                    frames = list_frames_outside(gaps, frame_count)
                    token_frames = frames[align_tokens(scores[:, :, frames])].tolist()[first_row:]
        segments = tuple(build_segments(spans, token_frames, frame_count, tokens))
        if not searches_attention:
            gaps = tuple(find_gaps_between(segments, duration))
            if remainder_frame is not None:
                gaps = (*gaps[:-1], replace(gaps[-1], start=remainder_frame / FRAMES_PER_SECOND))
        return replace(result, segments=segments, gaps=gaps)


def _get_beam_size(options: Options) -> int:
    return 1 if options["temperature"] else int(options["beam_size"])
