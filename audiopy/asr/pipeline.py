"""The recognition pipeline: sources in, segments out."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice, takewhile
from threading import Event
from typing import NamedTuple

from audiopy.asr.chunk_request import DecodedChunk
from audiopy.asr.chunking import split_at_pauses
from audiopy.asr.diarization import DiarizationStage, check_speaker_options
from audiopy.asr.language import find_majority_language, is_language_uncertain, sum_language_durations
from audiopy.asr.language_routing import LanguageRouter
from audiopy.asr.recognizer_set import RecognizerSet
from audiopy.asr.recording import Recording
from audiopy.asr.routing import DirectRouter, Router
from audiopy.asr.speakers import relabel_speakers
from audiopy.asr.spool import BlockSpool
from audiopy.asr.timestamps import to_absolute_times
from audiopy.asr.turns import SpeakerTimeline
from audiopy.audio import AudioBlock, AudioChunk, AudioReader, AudioSource
from audiopy.engine import Job, Scheduler
from audiopy.errors import AudioError, ModelError, OptionError
from audiopy.tasks import AutoregressiveRecognizer, Diarizer, Metrics, Options, Progress, Segment, Transcript

_MAX_INTERACTIVE_SECONDS = 20.0  # a call with more audio than this yields to shorter ones
_READ_AHEAD_FACTOR = 1.5  # chunks in flight for each row of the session's budget
_TYPICAL_CHUNK_SECONDS = 30  # fewer chunks are in flight if they are longer
_LANGUAGE_LOOKAHEAD_CHUNKS = 7  # fixed, so that a recording's text does not depend on what it is batched with


class _Channel(NamedTuple):
    track_index: int = 0
    channel_index: int = 0


class _PendingChunk(NamedTuple):
    recording: Recording
    future: Future[DecodedChunk] | None = None  # None marks the end of the recording
    channel: _Channel = _Channel()
    duration_seconds: float = 0.0


class TranscriptionPipeline:
    """One call's work. Reading and chunking run on the caller's thread, ahead of the scheduler's.

    Args:
        scheduler: Runs the chunks.
        recognizer: Transcribes them.
        model_name: Is recorded in the transcripts.
        sources: The recordings. `LiveAudio` is transcribed after each pause.
        options: The resolved options.
        cancel: Ends the call early, with the results so far.
        progress: Called on the caller's thread after each chunk.
        max_duration: A longer recording, in seconds, is an `AudioError`.
        logs_problems: Whether each problem is also logged as a warning.
        diarizer: Labels the speakers, if it is given.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        recognizer: AutoregressiveRecognizer | RecognizerSet,
        model_name: str,
        sources: Sequence[AudioSource],
        options: Options,
        cancel: Event | None,
        progress: Callable[[Progress], object] | None,
        max_duration: float | None,
        *,
        logs_problems: bool = True,
        diarizer: Diarizer | None = None,
    ) -> None:
        self._budget, self._options, self._progress = scheduler.budget, options, progress
        self._has_channels = options["split_channels"] or options["audio_track"] == "all"
        check_speaker_options(options, sources, has_labels=self._has_channels or recognizer.capabilities.speakers)
        self._diarization = diarizer and DiarizationStage(diarizer, options)
        if diarizer and recognizer.capabilities.word_timestamps:
            self._options = options = {**options, "word_timestamps": True}
        self._job = Job(cancel)
        self._router: Router = (
            LanguageRouter(scheduler, self._job, recognizer, options)
            if isinstance(recognizer, RecognizerSet)
            else DirectRouter(scheduler, self._job, recognizer, options)
        )
        self.recordings = deque(
            Recording(
                index,
                AudioReader(
                    source,
                    recognizer.sample_rate,
                    max_duration,
                    audio_track=options["audio_track"],
                    language=options.get("language"),
                    start_seconds=options["start"],
                    end_seconds=options["end"] or None,
                ),
                source,
                model_name,
                options,
                logs_problems,
            )
            for index, source in enumerate(sources)
        )  # those that are not yet finished
        self._pending: deque[_PendingChunk] = deque()
        self._submitted_seconds = self._finished_seconds = 0.0
        self._prompt_tokens = self._generated_tokens = 0

    @property
    def metrics(self) -> Metrics:
        """Those of the whole call so far."""
        ms = self._job.timer.ms
        return Metrics(
            wall_ms=ms["wall"],
            audio_duration_ms=1000 * self._finished_seconds,
            encoder_ms=ms["encoder"],
            prefill_ms=ms["prefill"],
            decode_ms=ms["decode"],
            prompt_tokens=self._prompt_tokens,
            generated_tokens=self._generated_tokens,
        )

    def iter_events(self) -> Generator[Segment | Transcript | AudioError]:
        """Yield each recording's segments, and then its transcript or its error. Closing this cancels the rest.

        If the model fails on a recording that already has text, that recording ends with a problem. The exception is
        raised if it has no text, or after its transcript if other recordings remain.
        """
        submissions = self._submit_chunks()
        try:
            while self._fill_window(submissions):
                recording, future, channel, _ = self._pending[0]
                if future:
                    decoded = self._router.replace_failure(future.result())
                    decoded = self._settle_language(recording, decoded, submissions)
                    self._pending.popleft()
                    yield from self._add_chunk(recording, decoded, channel)
                    del decoded, future  # or the audio would stay in memory while the next chunks are read
                else:
                    self._pending.popleft()
                    yield self._finish_recording(recording)
        except (ModelError, OptionError) as error:
            if not (self.recordings and (recording := self.recordings[0]).segments):
                raise
            # Channels and tracks are chunked independently, so an unfinished chunk may precede the last segment.
            recording.add_model_failure(0.0 if self._has_channels else recording.segments[-1].end, error)
            yield self._finish_recording(recording)
            if self.recordings:
                raise
        finally:
            self._job.set()
            submissions.close()

    def _fill_window(self, submissions: Iterator[_PendingChunk]) -> bool:
        """Read ahead until the window is full or the oldest chunk is done. Returns whether anything is pending."""
        max_chunks = _READ_AHEAD_FACTOR * self._budget.rows
        while True:
            if self._pending:
                oldest = self._pending[0].future
                durations = [pending.duration_seconds for pending in self._pending if pending.future]
                is_full = len(durations) >= max_chunks or sum(durations) >= max_chunks * _TYPICAL_CHUNK_SECONDS
                # Reading live audio blocks until more is spoken, so it waits for the text first.
                if is_full or not oldest or oldest.done() or self._pending[-1].recording.is_live:
                    return True
            if (submitted := next(submissions, None)) is None:
                return bool(self._pending)
            self._pending.append(submitted)

    def _submit_chunks(self) -> Generator[_PendingChunk]:
        for recording in _drain_queue(deque(self.recordings)):
            try:
                with closing(recording.reader.iter_tracks(split_channels=self._options["split_channels"])) as tracks:
                    for blocks in tracks:
                        yield from self._submit_track(recording, blocks)
                        if not self._needs_next_track(recording):
                            break
                if self._options["audio_track"] == "auto":
                    recording.log_track_choice()
            except AudioError as error:
                recording.error = error.with_traceback(None)  # its frames would keep the audio in memory
            yield _PendingChunk(recording)

    def _submit_track(self, recording: Recording, blocks: Iterator[AudioBlock]) -> Iterator[_PendingChunk]:
        chunks = self._update_priority(recording, self._split_track(recording, blocks))
        for index, chunk, future in self._router.submit_chunks(chunks, is_live=recording.is_live):
            yield _PendingChunk(
                recording, future, _Channel(recording.reader.track.index, index), chunk.duration_seconds
            )

    def _update_priority(
        self, recording: Recording, chunks: Iterator[tuple[int, AudioChunk]]
    ) -> Iterator[tuple[int, AudioChunk]]:
        for index, chunk in chunks:
            self._submitted_seconds += chunk.duration_seconds
            self._job.is_interactive = recording.is_live or self._submitted_seconds <= _MAX_INTERACTIVE_SECONDS
            yield index, chunk

    def _split_track(self, recording: Recording, blocks: Iterator[AudioBlock]) -> Iterator[tuple[int, AudioChunk]]:
        """Yield the chunks of `blocks`, each with its channel. If the track is diarized, that is done first."""
        start, limits, timeline = recording.reader.position_seconds, self._router.limits, None
        with closing(BlockSpool(recording.reader.name)) as spool:
            if self._diarization:
                recorded = spool.record_blocks(takewhile(lambda _: not self._job.is_set(), blocks))
                timeline = SpeakerTimeline(self._diarization.find_turns(recorded, limits.sample_rate))
                channel, blocks = _Channel(recording.reader.track.index), spool.replay_blocks()
                recording.timelines[channel.track_index] = timeline
                recording.speaker_turns += (
                    turn._replace(speaker=self._name_speaker(channel, turn.speaker)) for turn in timeline.turns
                )
            blocks = self._read_until_cancelled(recording, blocks, start)
            for index, chunk in split_at_pauses(blocks, limits, self._options, is_live=recording.is_live):
                if timeline and not limits.capabilities.word_timestamps:
                    yield from ((index, part) for part in timeline.split_chunk(chunk, limits.frame_samples))
                else:
                    yield index, chunk

    def _needs_next_track(self, recording: Recording) -> bool:
        """Whether another track follows the one just submitted: all were requested, or this one has no speech."""
        if not recording.reader.remaining_tracks:
            return False
        if self._options["audio_track"] == "auto":
            futures = [pending.future for pending in self._pending if pending.recording is recording]
            results = (future.result().result for future in futures if future)
            if recording.segments or any(result.segments for result in results):
                return False
        if self._job.is_set():
            recording.add_cancellation(0.0)
        return not self._job.is_set()

    def _read_until_cancelled(
        self, recording: Recording, blocks: Iterator[AudioBlock], position_seconds: float
    ) -> Iterator[AudioBlock]:
        while not self._job.is_set():
            if (block := next(blocks, None)) is None:
                return
            position_seconds = (block.offset + block.channels.shape[1]) / self._router.limits.sample_rate
            yield block
        recording.add_cancellation(position_seconds)

    def _settle_language(
        self, recording: Recording, decoded: DecodedChunk, submissions: Iterator[_PendingChunk]
    ) -> DecodedChunk:
        """Apply `LanguageFallback` to the oldest chunk. Until the recording has a majority, the next chunks vote."""
        if not is_language_uncertain(decoded) or self._job.is_set():
            return decoded
        durations_ms = recording.language_durations_ms + sum_language_durations([decoded])
        for index in range(1, 1 + _LANGUAGE_LOOKAHEAD_CHUNKS):
            if recording.is_live or find_majority_language(durations_ms):
                break
            self._pending.extend(islice(submissions, max(0, index + 1 - len(self._pending))))
            if not (future := self._pending[index].future):
                break
            durations_ms += sum_language_durations([future.result()])
        return self._router.apply_majority_language(decoded, find_majority_language(durations_ms))

    def _add_chunk(self, recording: Recording, decoded: DecodedChunk, channel: _Channel) -> Iterator[Segment]:
        chunk, result = decoded.request.chunk, decoded.result
        end = min(chunk.end, recording.reader.duration_seconds)
        self._prompt_tokens += result.prompt_tokens
        self._generated_tokens += result.generated_tokens
        recording.language_durations_ms += sum_language_durations([decoded])
        for problem in decoded.problems:
            recording.add_problem(replace(problem, end=min(problem.end, end)))
        if self._progress:
            self._progress(Progress(recording.index, end, recording.reader.stated_duration))
        segments = relabel_speakers(result.segments, recording.speaker_labels[channel])
        timed_segments = to_absolute_times(segments, chunk, end)
        if timeline := recording.timelines.get(channel.track_index):
            timed_segments = chain.from_iterable(map(timeline.label_segment, timed_segments))
        for segment in timed_segments:
            if speaker := self._name_speaker(channel, segment.speaker):
                segment = segment.replace_speaker(speaker)
            recording.segments.append(segment)
            yield segment

    def _name_speaker(self, channel: _Channel, speaker: str | None) -> str:
        """`speaker` after the numbers of a separately transcribed track and channel, or the user's name for that."""
        numbers = [channel.track_index] if self._options["audio_track"] == "all" else []
        numbers += [channel.channel_index + 1] if self._options["split_channels"] else []
        label = "-".join(map(str, numbers if speaker is None else [*numbers, speaker]))
        return str(self._options["speaker_names"].get(label, label))

    def _finish_recording(self, recording: Recording) -> Transcript | AudioError:
        self.recordings.popleft()
        self._finished_seconds += max(0, recording.reader.duration_seconds - self._options["start"])
        for problem in recording.reader.problems:
            recording.add_problem(problem)
        if self._has_channels:
            recording.segments.sort(key=lambda segment: segment.start)
        return recording.error or recording.build_transcript(self.metrics)


def _drain_queue[Item](queue: deque[Item]) -> Iterator[Item]:
    """Yield the items of `queue` without keeping them, so that a finished recording's segments are freed."""
    while queue:
        yield queue.popleft()
