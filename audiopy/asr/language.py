"""The language of a recording, and the fallbacks for chunks that are not clearly in one language."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from audiopy.asr.chunk_request import DecodedChunk
from audiopy.asr.fallbacks import Retry
from audiopy.generation import Finish

_MIN_MAJORITY_SECONDS = 10.0
MIN_DETECTION_SECONDS = 2.0  # less speech has too few words to tell its language
# How much more probable than the recording's language another must be, and if it has less speech or unreliable text.
_MIN_CHANGE_ODDS, _MIN_DOUBTFUL_CHANGE_ODDS = 10.0, 100.0
_MIN_SECOND_PROBABILITY = 0.1


def sum_language_durations(decoded_chunks: Iterable[DecodedChunk]) -> Counter[str]:
    """The duration, in milliseconds, of the segments in each language."""
    totals: Counter[str] = Counter()
    for segment in (segment for decoded in decoded_chunks for segment in decoded.result.segments):
        if segment.language:
            totals[segment.language] += round(1000 * (segment.end - segment.start))
    return totals


def find_majority_language(durations_ms: Counter[str]) -> str | None:
    """The language that is spoken most in `durations_ms`, if there is enough of it to overrule a doubtful chunk."""
    language, duration_ms = max(durations_ms.items(), key=lambda item: item[1], default=(None, 0))
    return language if duration_ms >= 1000 * _MIN_MAJORITY_SECONDS else None


def is_language_uncertain(decoded: DecodedChunk) -> bool:
    """Whether the model detected the language of `decoded`, and some majority could overrule it."""
    return _is_overruled(decoded, rank_other_languages(decoded)[0][0])


def rank_other_languages(decoded: DecodedChunk) -> list[tuple[str, float]]:
    """The codes and probabilities of the languages that `decoded` is not in, from the most probable. At least two."""
    probabilities = decoded.result.language_probabilities or {}
    others = [(code, value) for code, value in probabilities.items() if code != decoded.result.language]
    return sorted([*others, ("", 0.0), ("", 0.0)], key=lambda item: item[1], reverse=True)


def _is_overruled(decoded: DecodedChunk, expected_language: str) -> bool:
    """Whether the evidence for the detected language of `decoded` is too weak for a change from `expected_language`."""
    request, result = decoded.request, decoded.result
    if (
        not result.language
        or result.language == expected_language
        or not result.segments
        or "language" not in request.options
    ):
        return False
    is_short = (request.chunk.speech_seconds or request.chunk.duration_seconds) < MIN_DETECTION_SECONDS
    if not result.language_probabilities:
        return is_short and request.options["language"] == "auto"
    min_odds = _MIN_CHANGE_ODDS if decoded.is_reliable and not is_short else _MIN_DOUBTFUL_CHANGE_ODDS
    return not _has_odds(decoded, expected_language, min_odds)


def _has_odds(decoded: DecodedChunk, other_language: str, min_odds: float) -> bool:
    """Whether the language of `decoded` is at least `min_odds` times as probable as `other_language`."""
    probabilities = decoded.result.language_probabilities or {}
    return probabilities.get(decoded.result.language or "", 0) >= min_odds * probabilities.get(other_language, 0)


@dataclass(frozen=True)
class LanguageFallback:
    """Transcribes a chunk again in `majority_language`, if the model detected another without being sure of it."""

    majority_language: str | None

    def plan_retry(self, decoded: DecodedChunk) -> DecodedChunk | Retry | None:
        if not (language := self.majority_language) or not _is_overruled(decoded, language):
            return None
        request = decoded.request
        if request.language_probabilities:  # the text does not depend on the language
            segments = tuple(replace(segment, language=language) for segment in decoded.result.segments)
            return replace(decoded, result=replace(decoded.result, segments=segments, language=language))

        def choose_result(retries: Sequence[DecodedChunk]) -> DecodedChunk:
            (retry,) = retries
            if not retry.result.segments:
                return decoded
            # Told the wrong language, a model translates, and may be sure of that text.
            has_clear_odds = _has_odds(decoded, language, _MIN_CHANGE_ODDS)
            return replace(retry, problems=retry.problems or decoded.problems) if has_clear_odds else retry

        return Retry([replace(request, options={**request.options, "language": language})], choose_result)


class SecondLanguageFallback:
    """Tries the second most probable language on a chunk that fails in the first, if both are probable."""

    def plan_retry(self, decoded: DecodedChunk) -> Retry | None:
        language, probability = rank_other_languages(decoded)[0]
        if decoded.is_reliable or decoded.result.finish is Finish.CANCELLED or probability < _MIN_SECOND_PROBABILITY:
            return None
        request = decoded.request
        retry = replace(request, options={**request.options, "language": language})

        def choose_result(retries: Sequence[DecodedChunk]) -> DecodedChunk:
            return (
                replace(retries[0], request=request)
                if retries[0].is_reliable and retries[0].result.segments
                else decoded
            )

        return (
            Retry([retry], choose_result)
            if request.options["loop_guard"] and not request.language_probabilities
            else None
        )
