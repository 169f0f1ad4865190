"""The fallbacks for a chunk with two languages, in which a model translates or skips the sentences of one of them.

The second language shows in the chunk's language probabilities, but so does an accent. Parts of the chunk are
therefore probed, until one is clearly in that language or none suggests it any longer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from audiopy.asr.chunk_request import DecodedChunk
from audiopy.asr.fallbacks import Retry, join_parts
from audiopy.asr.language import MIN_DETECTION_SECONDS, rank_other_languages, sum_language_durations
from audiopy.audio import AudioChunk

# A sentence in a second language lifts that language far above the third, whereas noise lifts many alike.
_MIN_SECOND_TO_THIRD_RATIO = 3.0
_MIN_PROBABILITY = 0.02  # of the second language; accents in English rarely raise another language above this
# The minimum if the second language is English, which scores lower, or if a segment may be a translation.
_MIN_WEAK_PROBABILITY, _MAX_TRANSLATION_AVG_LOGPROB = 0.003, -0.6
_MIN_CLEAR_PROBABILITY = 0.8


class _Part(NamedTuple):
    chunk: AudioChunk
    second_probability: float  # of the language that is searched for
    first_probability: float  # of the language of the whole chunk
    is_final: bool


@dataclass(frozen=True)
class _Search:
    whole: DecodedChunk
    second_language: str

    def probe_parts(self, parts: Sequence[_Part]) -> DecodedChunk | Retry:
        """Split each of `parts` that is not final, and detect the languages of its sides."""
        splits = {
            index: sides
            for index, part in enumerate(parts)
            if not part.is_final and (sides := part.chunk.split_at_longest_pause(MIN_DETECTION_SECONDS))
        }
        if not splits:
            return self._transcribe_parts(parts)
        probe = replace(self.whole.request, is_language_probe=True)
        requests = [probe.replace_chunk(side) for sides in splits.values() for side in sides]
        return Retry(requests, partial(self._add_probes, parts, list(splits)))

    def _add_probes(
        self, parts: Sequence[_Part], split_indices: Sequence[int], probes: Sequence[DecodedChunk]
    ) -> DecodedChunk | Retry:
        updated, remaining = [], iter(probes)
        for index, part in enumerate(parts):
            updated += (
                [self._judge_probe(next(remaining), part) for _ in range(2)] if index in split_indices else [part]
            )
        return self.probe_parts(updated)

    def _judge_probe(self, probe: DecodedChunk, parent: _Part) -> _Part:
        chunk, probabilities = probe.request.chunk, probe.result.language_probabilities or {}
        first, second = (
            probabilities.get(code or "", 0) for code in (self.whole.result.language, self.second_language)
        )
        # The probability of a sentence's language rises with its share of the audio. That of an accent does not.
        expected = parent.second_probability * (parent.chunk.duration_seconds / chunk.duration_seconds) ** 0.5
        is_final = second < min(expected, 0.5) or first < _MIN_PROBABILITY < second
        return _Part(chunk, second, first, is_final)

    def _transcribe_parts(self, parts: Sequence[_Part]) -> DecodedChunk | Retry:
        request, first_language = self.whole.request, self.whole.result.language

        def get_language(part: _Part) -> str | None:
            return self.second_language if part.second_probability > part.first_probability else first_language

        if all(part.second_probability < _MIN_CLEAR_PROBABILITY for part in parts):
            return self.whole
        requests = []
        for language, run in groupby(parts, get_language):
            chunks = [part.chunk for part in run]
            chunk = request.chunk.slice_seconds(
                *(time - request.chunk.start for time in (chunks[0].start, chunks[-1].end))
            )
            part_request = replace(
                request, options={**request.options, "language": language}, is_language_inherited=True
            )
            requests.append(part_request.replace_chunk(chunk))
        return Retry(requests, self._choose_parts)

    def _choose_parts(self, parts: Sequence[DecodedChunk]) -> DecodedChunk:
        """`parts`, unless the text in the second language has problems, which shows a false detection."""
        changed = [part for part in parts if part.result.language == self.second_language]
        if all(part.problems or not part.result.segments for part in changed):
            return self.whole
        joined, durations_ms = join_parts(self.whole, parts), sum_language_durations(parts)
        language = max(durations_ms, key=durations_ms.__getitem__, default=self.second_language)
        # The probability of 1 records that the languages are confirmed.
        return replace(joined, result=replace(joined.result, language=language, language_probabilities={language: 1}))


def _may_be_translation(decoded: DecodedChunk) -> bool:
    return any(
        segment.end - segment.start > MIN_DETECTION_SECONDS
        and (segment.avg_logprob or 0) < _MAX_TRANSLATION_AVG_LOGPROB
        for segment in decoded.result.segments
    )


class GapLanguageFallback:
    """Detects the language of a gap whose retry is doubtful, since a model skips sentences in another language."""

    def plan_retry(self, decoded: DecodedChunk) -> Retry | None:
        request = decoded.request
        # Another temperature or a detector's label has no bearing on the language of the text.
        if request.temperature_retry_count or request.language_probabilities:
            return None
        if not (request.gap_depth and request.is_language_inherited) or _is_confident(decoded):
            return None
        if request.chunk.duration_seconds < MIN_DETECTION_SECONDS:
            return None
        return Retry([replace(request, is_language_probe=True)], partial(self._apply_probe, decoded))

    def _apply_probe(self, decoded: DecodedChunk, probes: Sequence[DecodedChunk]) -> DecodedChunk | Retry:
        request, probe = decoded.request, probes[0].result
        probability = (probe.language_probabilities or {}).get(probe.language or "", 0)
        if probe.language == decoded.result.language or probability < _MIN_CLEAR_PROBABILITY:
            return decoded
        retry = replace(request, options={**request.options, "language": probe.language}, is_language_inherited=False)
        return Retry([retry], lambda retries: retries[0] if _is_confident(retries[0]) else decoded)


def _is_confident(decoded: DecodedChunk) -> bool:
    logprobs = [segment.avg_logprob or 0 for segment in decoded.result.segments]
    return decoded.is_reliable and bool(logprobs) and min(logprobs) >= _MAX_TRANSLATION_AVG_LOGPROB


class LanguageSplit:
    """Transcribes the sentences of each language apart, if a chunk's probabilities suggest two and probes agree."""

    def plan_retry(self, decoded: DecodedChunk) -> DecodedChunk | Retry | None:
        (language, second), (_, third), *_ = rank_other_languages(decoded)
        is_weak = language == "en" or _may_be_translation(decoded)
        min_probability = _MIN_WEAK_PROBABILITY if is_weak else _MIN_PROBABILITY
        if second < max(min_probability, _MIN_SECOND_TO_THIRD_RATIO * third):
            return None
        whole = _Part(decoded.request.chunk, second, 1 - second, is_final=False)
        return _Search(decoded, language).probe_parts([whole])
