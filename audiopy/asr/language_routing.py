"""Submits each chunk to the member of a `RecognizerSet` that suits the options and the detected language."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

from audiopy.asr.chunk_request import ChunkRequest, DecodedChunk, center_chunk
from audiopy.asr.chunking import ChunkLimits
from audiopy.asr.language import MIN_DETECTION_SECONDS, LanguageFallback
from audiopy.asr.recognizer_set import Member, RecognizerSet
from audiopy.asr.retries import RetryLoop
from audiopy.asr.routing import Submission
from audiopy.audio import AudioChunk
from audiopy.engine import Job, Scheduler
from audiopy.errors import ModelError
from audiopy.generation import Finish
from audiopy.problems import is_incomplete
from audiopy.tasks import Options, PieceResult

logger = logging.getLogger(__name__)

_MAX_PENDING_PROBES = 8
_MIN_CONFIDENT_AVG_LOGPROB = -0.4  # if both models have problems, such text of the primary one is the more accurate
# To leave the model that has had most of the speech, a language of the other must be this much more probable.
_MIN_SWITCH_ODDS, _MIN_SHORT_SWITCH_ODDS = 3.0, 100.0


class _RoutedChunk(NamedTuple):
    channel_index: int
    chunk: AudioChunk
    member: Member
    language_probabilities: Mapping[str, float] | None = None


class LanguageRouter:
    """Chunks have the primary model's length. Adjacent ones for the fallback model are joined, up to its length.

    The fallback model also takes the chunks of a member that cannot be downloaded or loaded.
    """

    def __init__(self, scheduler: Scheduler, job: Job, recognizers: RecognizerSet, options: Options) -> None:
        self._scheduler, self._job, self._recognizers, self._options = scheduler, job, recognizers, options
        self._member = recognizers.select_member(options)
        self._retry_loops: dict[str | None, RetryLoop] = {}  # by the member's name
        self._load_errors: dict[Member, ModelError] = {}  # a failed download is not repeated within a call
        self._reported_members: set[Member] = set()
        member = self._member or recognizers.primary
        self.limits = ChunkLimits(
            recognizers.sample_rate,
            recognizers.frame_samples,
            self._get_max_samples(member),
            recognizers.capabilities,
            has_linear_cost=member is recognizers.primary,
        )

    def submit_chunks(self, chunks: Iterator[tuple[int, AudioChunk]], *, is_live: bool) -> Iterator[Submission]:
        if member := self._member:
            return (self._submit_chunk(_RoutedChunk(channel_index, chunk, member)) for channel_index, chunk in chunks)
        routed = self._route_by_language(self._submit_probes(chunks, 0 if is_live else _MAX_PENDING_PROBES))
        return map(self._submit_chunk, routed if is_live else self._join_fallback_chunks(routed))

    def replace_failure(self, decoded: DecodedChunk) -> DecodedChunk:
        request, fallback = decoded.request, self._recognizers.fallback
        if not decoded.problems or request.model != self._recognizers.primary.name:
            return decoded
        future = self._submit_request(fallback, self._create_request(fallback, request.chunk))
        if fallback in self._load_errors:
            self._report_load_error(fallback)
            return decoded
        retry = future.result()
        if retry.result.finish is Finish.CANCELLED or (retry.problems and not retry.result.segments):
            return decoded
        logprobs = [segment.avg_logprob or 0 for segment in decoded.result.segments]
        is_confident = bool(logprobs) and min(logprobs) > _MIN_CONFIDENT_AVG_LOGPROB
        has_lost_words = is_incomplete(problem.reason for problem in decoded.problems)
        return decoded if retry.problems and is_confident and not has_lost_words else retry

    def apply_majority_language(self, decoded: DecodedChunk, language: str | None) -> DecodedChunk:
        return self._retry_loops[decoded.request.model].apply_policy(decoded, LanguageFallback(language)).result()

    def _submit_probes(self, chunks: Iterator[tuple[int, AudioChunk]], max_pending: int) -> Iterator[Submission]:
        """Yield a language probe for each of `chunks`. Up to `max_pending` later ones are submitted before it ends."""
        detector, pending = self._recognizers.detector, deque[Submission]()
        for channel_index, chunk in chunks:
            request = replace(self._create_request(detector, chunk), is_language_probe=True)
            pending.append(Submission(channel_index, chunk, self._submit_request(detector, request)))
            while pending and (len(pending) > max_pending or pending[0].future.done()):
                yield pending.popleft()
        yield from pending

    def _route_by_language(self, probes: Iterator[Submission]) -> Iterator[_RoutedChunk]:
        primary, fallback = self._recognizers.primary, self._recognizers.fallback
        speech_seconds = {primary: 0.0, fallback: 0.0}
        for channel_index, chunk, future in probes:
            if future.exception() or not (probabilities := future.result().result.language_probabilities):
                yield _RoutedChunk(channel_index, chunk, fallback)
                continue
            supported = {code: value for code, value in probabilities.items() if code in primary.languages}
            scores = {
                primary: max(supported.values()),
                fallback: max(value for code, value in probabilities.items() if code not in supported),
            }
            if any(speech_seconds.values()):
                odds = _MIN_SHORT_SWITCH_ODDS if chunk.speech_seconds < MIN_DETECTION_SECONDS else _MIN_SWITCH_ODDS
                scores[max(speech_seconds, key=speech_seconds.__getitem__)] *= odds
            member = max(scores, key=scores.__getitem__)
            speech_seconds[member] += chunk.speech_seconds
            yield _RoutedChunk(channel_index, chunk, member, supported if member is primary else None)

    def _join_fallback_chunks(self, chunks: Iterator[_RoutedChunk]) -> Iterator[_RoutedChunk]:
        fallback = self._recognizers.fallback
        held: _RoutedChunk | None = None
        for routed in chunks:
            if held and (held.channel_index, held.member) == (routed.channel_index, routed.member):
                joined = held.chunk.join_adjacent(routed.chunk)
                if joined and len(joined.samples) <= self._get_max_samples(fallback):
                    held = held._replace(chunk=joined)
                    continue
            if held:
                yield held
            held = routed if routed.member is fallback else None
            if not held:
                yield routed
        if held:
            yield held

    def _submit_chunk(self, routed: _RoutedChunk) -> Submission:
        channel_index, chunk, member, probabilities = routed
        fallback = self._recognizers.fallback
        request = replace(self._create_request(member, chunk), language_probabilities=probabilities)
        future = self._submit_request(member, request)
        if member is not fallback and member in self._load_errors:
            future = self._submit_request(fallback, self._create_request(fallback, chunk))
        if fallback.name in self._retry_loops:  # otherwise the call fails with that model's error
            for unavailable in self._load_errors:
                self._report_load_error(unavailable)
        return Submission(channel_index, chunk, future)

    def _create_request(self, member: Member, chunk: AudioChunk) -> ChunkRequest:
        return ChunkRequest(center_chunk(chunk), member.select_options(self._options), model=member.name)

    def _submit_request(self, member: Member, request: ChunkRequest) -> Future[DecodedChunk]:
        """Load `member` if needed. A failure to do so is the future's, so that earlier chunks are still delivered."""
        if not (member.name in self._retry_loops or member in self._load_errors or self._job.is_set()):
            try:
                if session := member.load_session(self._job):
                    detector = self._recognizers.detector.session if member is self._recognizers.primary else None
                    self._retry_loops[member.name] = RetryLoop(
                        self._scheduler, self._job, session, self._options, detector
                    )
            except ModelError as error:
                self._load_errors[member] = error
        if retry_loop := self._retry_loops.get(member.name):
            return retry_loop.submit_request(request)
        future: Future[DecodedChunk] = Future()
        if member in self._load_errors:
            future.set_exception(self._load_errors[member])
        else:
            future.set_result(DecodedChunk.from_result(request, PieceResult(0, (), Finish.CANCELLED)))
        return future

    def _report_load_error(self, member: Member) -> None:
        if member not in self._reported_members:
            self._reported_members.add(member)
            logger.warning("continuing without %s: %s", member.name, self._load_errors[member])

    def _get_max_samples(self, member: Member) -> int:
        seconds = member.defaults["audio_chunk_seconds"]
        if self._options["audio_chunk_mode"] != "none":
            seconds = min(seconds, self._options["audio_chunk_seconds"])
        return int(seconds * self._recognizers.sample_rate)
