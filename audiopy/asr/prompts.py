"""Prompts of hotwords and preceding text, and the fallback for text that comes from them instead of the audio."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from typing import NamedTuple

from audiopy.asr.chunk_request import MIN_CERTAIN_SPEECH_SECONDS, DecodedChunk, extract_letters
from audiopy.asr.fallbacks import Retry
from audiopy.generation import LogitsProcessor
from audiopy.generation.hotwords import HotwordLogitsProcessor, parse_hotwords
from audiopy.tasks import ChunkInput

_PROMPT_OPTIONS = ("hotwords", "initial_prompt")  # a family without the second does not prompt with the first
_MIN_COPIED_LETTERS = 20  # about four words; a term from a glossary is shorter
_MAX_LENGTH_DIFFERENCE = 12  # letters at one position, which allows for another spelling of a name or a number
_MIN_SIMILARITY = 0.5  # of two spellings of the same speech, as `SequenceMatcher.ratio`
_MAX_NO_SPEECH_PROBABILITY = 0.2  # Whisper's rarely exceeds it on speech


class Conditioning(NamedTuple):
    prompt_ids: list[int]
    logits_processors: list[LogitsProcessor]


def build_conditioning(chunk: ChunkInput, tokenize: Callable[[str], list[int]], max_tokens: int) -> Conditioning:
    """A prompt of at most `max_tokens` tokens for `chunk`, and the logits processors to use with it.

    The prompt is a list of the first `hotwords`, and then the end of `initial_prompt`. Each of the two may use half of
    the tokens, and those that the other leaves.
    """
    text = chunk.options["initial_prompt"].strip()
    text_ids = tokenize(f" {text}") if text else []
    terms = parse_hotwords(chunk.options["hotwords"])
    term_count, term_ids = _encode_terms(terms, tokenize, max_tokens - min(len(text_ids), max_tokens // 2))
    processors: list[LogitsProcessor] = []
    for processor in chunk.logits_processors:
        if not isinstance(processor, HotwordLogitsProcessor):
            processors.append(processor)
        elif terms:  # a retry of `PromptFallback` has none
            # With both the prompt and a bias on its first token, a term replaces words that only resemble it.
            processors.append(processor.remove_first_token_bias(terms[:term_count]))
    return Conditioning(term_ids + text_ids[max(0, len(term_ids) + len(text_ids) - max_tokens) :], processors)


def _encode_terms(terms: Sequence[str], tokenize: Callable[[str], list[int]], max_tokens: int) -> tuple[int, list[int]]:
    """The number of leading `terms` whose list fits in `max_tokens`, and that list's tokens."""

    def encode_list(term_count: int) -> list[int]:
        return tokenize(f" {', '.join(terms[:term_count])}.") if term_count else []

    counts = range(1, min(len(terms), max_tokens) + 1)
    term_count = bisect_right(counts, max_tokens, key=lambda count: len(encode_list(count)))
    return term_count, encode_list(term_count)


class PromptFallback:
    """Transcribes a chunk again without its prompt, if it failed, may have no speech, or has a passage of the prompt.

    A model takes the prompt for preceding text. It may therefore skip speech that the prompt contains, or copy the
    prompt where nothing like it is said.
    """

    def plan_retry(self, decoded: DecodedChunk) -> Retry | None:
        request, options = decoded.request, decoded.request.options
        if not options["loop_guard"] or not all(name in options for name in _PROMPT_OPTIONS):
            return None
        if not (prompt := extract_letters("".join(options[name] for name in _PROMPT_OPTIONS))):
            return None
        text = _get_letters(decoded)
        starts = range(max(1, len(text) - _MIN_COPIED_LETTERS + 1))
        is_copied = any(text[start : start + _MIN_COPIED_LETTERS] in prompt for start in starts)
        if decoded.is_reliable and not is_copied and not _is_speech_uncertain(decoded):
            return None
        retry = replace(request, options={**options, **dict.fromkeys(_PROMPT_OPTIONS, "")})
        return Retry([retry], partial(_choose_result, decoded))


def _is_speech_uncertain(decoded: DecodedChunk) -> bool:
    chunk = decoded.request.chunk
    has_little_speech = chunk.speech_probabilities is not None and chunk.speech_seconds <= MIN_CERTAIN_SPEECH_SECONDS
    return has_little_speech or decoded.result.no_speech_probability > _MAX_NO_SPEECH_PROBABILITY


def _choose_result(prompted: DecodedChunk, retries: Sequence[DecodedChunk]) -> DecodedChunk:
    """`prompted`, for its spelling, unless it failed or differs from the retry in whole passages or most letters."""
    (unprompted,) = retries
    texts = _get_letters(prompted), _get_letters(unprompted)
    if not prompted.is_reliable or not all(texts):
        return unprompted
    matcher = SequenceMatcher(None, *texts, autojunk=False)
    difference = max(
        abs(stop - start - (other_stop - other_start))
        for _, start, stop, other_start, other_stop in matcher.get_opcodes()
    )
    return unprompted if difference > _MAX_LENGTH_DIFFERENCE or matcher.ratio() < _MIN_SIMILARITY else prompted


def _get_letters(decoded: DecodedChunk) -> str:
    return extract_letters("".join(segment.text for segment in decoded.result.segments))
