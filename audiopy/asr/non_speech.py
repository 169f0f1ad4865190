"""Discards the text that a model writes for a sound which the VAD took for speech."""

from dataclasses import replace

from audiopy.asr.chunk_request import MIN_CERTAIN_SPEECH_SECONDS, DecodedChunk, create_problem
from audiopy.generation import Finish
from audiopy.problems import Reason

# Of whisper-base's no-speech probability. Isolated words rarely reach the first, and music often does.
_CERTAIN_NO_SPEECH_PROBABILITY, _PROBABLE_NO_SPEECH_PROBABILITY, _POSSIBLE_NO_SPEECH_PROBABILITY = 0.75, 0.6, 0.2
_MIN_WORD_AVG_LOGPROB, _MIN_SENTENCE_AVG_LOGPROB = -1.7, -0.8  # an isolated interjection can score as low as -1.3


class NonSpeechFilter:
    """Empties a result if the model doubts that there is speech. If the VAD found much, that is a problem."""

    def plan_retry(self, decoded: DecodedChunk) -> DecodedChunk | None:
        chunk, result = decoded.request.chunk, decoded.result
        if chunk.speech_probabilities is None or result.finish is Finish.CANCELLED:
            return None
        logprobs = [segment.avg_logprob or 0 for segment in result.segments]
        if has_speech := chunk.speech_seconds > MIN_CERTAIN_SPEECH_SECONDS:
            threshold = _PROBABLE_NO_SPEECH_PROBABILITY if max(logprobs, default=0) < _MIN_SENTENCE_AVG_LOGPROB else 1
        elif result.finish is Finish.LOOP or min(logprobs, default=0) < _MIN_WORD_AVG_LOGPROB:
            threshold = _POSSIBLE_NO_SPEECH_PROBABILITY
        else:
            threshold = _CERTAIN_NO_SPEECH_PROBABILITY
        if result.no_speech_probability <= threshold:
            return None
        empty = replace(result, segments=(), finish=Finish.STOP, gaps=None, is_unreliable=False)
        problems = (create_problem(chunk.start, chunk.end, Reason.UNRELIABLE_TEXT),) if has_speech else ()
        return DecodedChunk(decoded.request, empty, problems)
