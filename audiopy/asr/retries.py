"""The one retry loop: submits chunks to the scheduler, and whatever the fallback policies then ask for."""

from collections.abc import Generator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from audiopy.asr.chunk_request import ChunkRequest, DecodedChunk
from audiopy.asr.fallbacks import FallbackPolicy, Retry, SplitFallback, TemperatureFallback
from audiopy.asr.gaps import GapRecovery
from audiopy.asr.language import SecondLanguageFallback
from audiopy.asr.language_changes import GapLanguageFallback, LanguageSplit
from audiopy.asr.non_speech import NonSpeechFilter
from audiopy.asr.prompts import PromptFallback
from audiopy.engine import Job, Scheduler
from audiopy.generation import create_hotword_processors
from audiopy.tasks import AutoregressiveRecognizer, ChunkInput, Options

type _Coroutine = Generator[Future[Any], Any, DecodedChunk]
"""Yields each future that it waits for, and receives its result."""


class RetryLoop:
    """Transcribes the chunks of `job` with `session` on `scheduler`. `detector` takes its language probes, if given.

    Policies run in the futures' callbacks, between the scheduler's steps, so that a retry is queued before its chunk's
    slots are reused. A result's token counts include those of all its retries, and its language probabilities
    outlast a retry that is given the language.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        job: Job,
        session: AutoregressiveRecognizer,
        options: Options,
        detector: AutoregressiveRecognizer | None = None,
    ) -> None:
        self._scheduler, self._job, self._session, self._detector = scheduler, job, session, detector or session
        self._logits_processors = create_hotword_processors(
            options["hotwords"], options["hotword_bias"], session.tokenize
        )
        # A policy's retries pass through that policy and the earlier ones.
        self._policies = (
            NonSpeechFilter(),
            PromptFallback(),
            SecondLanguageFallback(),
            GapLanguageFallback(),
            TemperatureFallback(),
            GapRecovery(session.frame_samples),
            SplitFallback(session.frame_samples),
            LanguageSplit(),
        )

    def submit_request(self, request: ChunkRequest) -> Future[DecodedChunk]:
        """The result of `request` after all the standard policies."""
        return _start_coroutine(self._transcribe_request(request, self._policies, is_retry=False))

    def apply_policy(self, decoded: DecodedChunk, policy: FallbackPolicy) -> Future[DecodedChunk]:
        """`decoded` after a further `policy`, whose retries pass through the standard ones."""
        return _start_coroutine(self._run_policy(decoded, policy, self._policies))

    def _transcribe_request(
        self, request: ChunkRequest, policies: Sequence[FallbackPolicy], *, is_retry: bool
    ) -> _Coroutine:
        job, is_probe = self._job, request.is_language_probe
        session, policies = (self._detector, ()) if is_probe else (self._session, policies)
        chunk = ChunkInput(request.chunk.samples, request.options, self._logits_processors, job, job.timer, is_probe)
        result = yield self._scheduler.submit_chunks(job, session, [chunk], is_retry=is_retry)[0]
        decoded = DecodedChunk.from_result(request, result)
        for count, policy in enumerate(policies, 1):
            decoded = yield from self._run_policy(decoded, policy, policies[:count])
        return decoded

    def _run_policy(
        self, decoded: DecodedChunk, policy: FallbackPolicy, policies: Sequence[FallbackPolicy]
    ) -> _Coroutine:
        if not (outcome := policy.plan_retry(decoded)):
            return decoded
        results = [decoded.result]
        while isinstance(outcome, Retry):
            # Retries go to the front of the queue, so the last one is submitted first.
            coroutines = (self._transcribe_request(one, policies, is_retry=True) for one in reversed(outcome.requests))
            retries = []
            for future in reversed(list(map(_start_coroutine, coroutines))):
                retries.append((yield future))
            results += [retry.result for retry in retries]
            outcome = outcome.resolve(retries)
        result = replace(
            outcome.result,
            prompt_tokens=sum(result.prompt_tokens for result in results),
            generated_tokens=sum(result.generated_tokens for result in results),
            language_probabilities=outcome.result.language_probabilities or decoded.result.language_probabilities,
        )
        return replace(outcome, result=result)


def _start_coroutine(coroutine: _Coroutine) -> Future[DecodedChunk]:
    outcome: Future[DecodedChunk] = Future()
    _resume_coroutine(coroutine, outcome, None)
    return outcome


def _resume_coroutine(coroutine: _Coroutine, outcome: Future[DecodedChunk], done: Future[Any] | None) -> None:
    if done and (error := done.exception()):
        outcome.set_exception(error)
        return
    try:
        awaited = coroutine.send(done.result() if done else None)
    except StopIteration as stop:
        outcome.set_result(stop.value)
    except Exception as error:
        outcome.set_exception(error)
    else:
        awaited.add_done_callback(partial(_resume_coroutine, coroutine, outcome))
