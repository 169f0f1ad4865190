"""A loaded model: the one entry point to recognition and synthesis."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from threading import Event, Lock
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast, overload
from weakref import WeakSet

from numpy.typing import NDArray

from audiopy.asr import RecognizerSet, TranscriptionPipeline, TranscriptStream
from audiopy.audio import AudioSource, LiveAudio
from audiopy.audio.vad import load_vad_model
from audiopy.backend import Backend, Device, FileGuard
from audiopy.engine import Job, Scheduler, SessionPool, to_autoregressive
from audiopy.errors import AudioError, AudiopyError, ModelError
from audiopy.formats.tensors import Floats
from audiopy.generation import Finish, StageTimer
from audiopy.tasks import (
    AutoregressiveRecognizer,
    Capabilities,
    Diarizer,
    FamilyModel,
    Progress,
    Recognizer,
    Segment,
    SpeakOptions,
    Speech,
    Synthesizer,
    TranscribeOptions,
    Transcript,
)
from audiopy.tts import SpeechStream, validate_text

if TYPE_CHECKING:
    from audiopy.registry import AutoModel, ModelSpec

type Voices = AudioSource | list[AudioSource] | None
type ProgressCallback = Callable[[Progress], object]


class Model:
    """A loaded model. Any number of threads may share it, and their chunks then share batches.

    The methods have these parameters in common:

    - `cancel`: setting this event ends the call early, with the results so far and a problem for the rest.
    - `progress`: called with a `Progress` after each chunk, on the calling thread.
    - `max_duration`: a recording of more seconds than this is an `AudioError`.
    - `options`: those that the family's spec declares. None selects the default.
    """

    def __init__(
        self,
        spec: ModelSpec,
        weights: FamilyModel | AutoModel,
        threads: int,
        device: Device | None = None,
        file_guard: FileGuard | None = None,
        name: str | None = None,
        diarizer_loader: Callable[[str, int], Diarizer] | None = None,
    ) -> None:
        self.name = name or spec.family  # its id or repository, or the last part of its path
        self.spec = spec.for_variant(weights.variant)
        self.threads = threads
        self.device = device  # None on the CPU
        self.capabilities = Capabilities()
        self._file_guard = file_guard or FileGuard()
        self._speech_streams = WeakSet[SpeechStream]()
        self._speech_lock = Lock()  # no speech stream starts while the model closes
        self._diarizer_loader = diarizer_loader and lru_cache(maxsize=1)(diarizer_loader)
        self._diarizer_lock = Lock()  # concurrent calls share one load
        self._scheduler: Scheduler | None = None
        self._recognizer: AutoregressiveRecognizer | RecognizerSet | None = None
        self._synthesizers: SessionPool[Synthesizer] | None = None
        with ThreadPoolExecutor(1) as pool:  # the VAD loads while the session pages in its weights
            if "asr" in self.spec.tasks:
                pool.submit(load_vad_model)
            session = weights.session(backend := Backend(threads, device))
        self.sample_rate = session.sample_rate
        if "tts" in self.spec.tasks:
            self._synthesizers = SessionPool(
                cast(Synthesizer, session), lambda: cast(Synthesizer, weights.session(Backend(threads, device)))
            )
        if "asr" in self.spec.tasks:
            session = weights.session(backend := Backend(threads, device)) if self._synthesizers else session
            self._recognizer = recognizer = (
                session
                if isinstance(session, RecognizerSet)
                else to_autoregressive(cast(Recognizer, session), self.spec.options, backend)
            )
            self._scheduler, self.capabilities = Scheduler(recognizer.budget, self._file_guard), recognizer.capabilities

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel all calls and streams, and free the weights, caches and threads. Later calls raise `ModelError`."""
        if self._scheduler:
            self._scheduler.close()
        with self._speech_lock:
            self._scheduler = self._recognizer = self._synthesizers = self._diarizer_loader = None
        for stream in self._speech_streams:
            stream.close()

    def check_files(self) -> None:
        """Raise `ModelError` if a model file was truncated or overwritten in place, after which all calls fail."""
        self._file_guard.check_files()

    def transcribe(
        self,
        audio: AudioSource,
        /,
        *,
        cancel: Event | None = None,
        progress: ProgressCallback | None = None,
        max_duration: float | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> Transcript:
        """Transcribe `audio`: a path, a binary file, the bytes of a file, or (samples, sample rate)."""
        return self.stream(audio, cancel=cancel, progress=progress, max_duration=max_duration, **options).collect()

    def stream(
        self,
        audio: AudioSource,
        /,
        *,
        cancel: Event | None = None,
        progress: ProgressCallback | None = None,
        max_duration: float | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> TranscriptStream:
        """Iterate over the segments of `audio` as they become ready."""
        return TranscriptStream(self._create_pipeline([audio], options, cancel, progress, max_duration))

    def listen(
        self,
        blocks: Iterable[NDArray[Any]],
        rate: int,
        *,
        cancel: Event | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> TranscriptStream:
        """Iterate over the segments of live audio after each pause.

        `blocks` are arrays of shape (samples,) or (samples, channels), at the sample rate `rate`.
        """
        return self.stream(LiveAudio(blocks, rate), cancel=cancel, **options)

    @overload
    def transcribe_many(
        self,
        recordings: Sequence[AudioSource],
        /,
        *,
        return_exceptions: Literal[False] = False,
        cancel: Event | None = None,
        progress: ProgressCallback | None = None,
        max_duration: float | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> list[Transcript]: ...

    @overload
    def transcribe_many(
        self,
        recordings: Sequence[AudioSource],
        /,
        *,
        return_exceptions: bool,
        cancel: Event | None = None,
        progress: ProgressCallback | None = None,
        max_duration: float | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> Sequence[Transcript | AudioError]: ...

    def transcribe_many(
        self,
        recordings: Sequence[AudioSource],
        /,
        *,
        return_exceptions: bool = False,
        cancel: Event | None = None,
        progress: ProgressCallback | None = None,
        max_duration: float | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> Sequence[Transcript | AudioError]:
        """Transcribe `recordings` in shared batches. Each transcript has the metrics of the whole call.

        With `return_exceptions`, an unreadable recording's `AudioError` replaces its transcript. Otherwise
        it is raised, and its attribute `transcripts` holds the results that were finished by then.
        """
        recordings = _to_recording_list(recordings)
        pipeline = self._create_pipeline(recordings, options, cancel, progress, max_duration)
        results: list[Transcript | AudioError] = []
        try:
            with closing(_iter_results(pipeline)) as iterator:
                for result in iterator:
                    if isinstance(result, AudioError) and not return_exceptions:
                        raise result
                    results.append(result)
        except AudiopyError as error:
            finished = [result if isinstance(result, Transcript) else None for result in results]
            error.transcripts = finished + [None] * (len(recordings) - len(results))
            raise
        return [replace(one, metrics=pipeline.metrics) if isinstance(one, Transcript) else one for one in results]

    def iter_transcripts(
        self,
        recordings: Sequence[AudioSource],
        /,
        *,
        cancel: Event | None = None,
        progress: ProgressCallback | None = None,
        max_duration: float | None = None,
        log_problems: bool = True,
        **options: Unpack[TranscribeOptions],
    ) -> Generator[Transcript | AudioError]:
        """Yield the transcript or the error of each of `recordings`, in order, as soon as it is finished.

        Metrics are those of the call so far. Without `log_problems`, the transcripts' problems are not also logged.
        """
        recordings = _to_recording_list(recordings)
        return _iter_results(
            self._create_pipeline(recordings, options, cancel, progress, max_duration, logs_problems=log_problems)
        )

    def speak(
        self, text: str, /, *, voice: Voices = None, cancel: Event | None = None, **options: Unpack[SpeakOptions]
    ) -> Speech:
        """Speak `text` in `voice`: a preset's name, a file or a recording, or a list with one for each speaker."""
        return self.speak_stream(text, voice=voice, cancel=cancel, **options).collect()

    def speak_stream(
        self,
        text: str | Iterable[str],
        /,
        *,
        voice: Voices = None,
        cancel: Event | None = None,
        **options: Unpack[SpeakOptions],
    ) -> SpeechStream:
        """Iterate over the samples of `speak` as they are generated. `text` may be an iterable that still grows."""
        resolved, timer = self.resolve_options("tts", options), StageTimer()
        voices = voice if isinstance(voice, list) else [] if voice is None else [voice]
        parts = validate_text([text] if isinstance(text, str) else text, timer)
        self.check_files()
        job = Job(cancel)

        def iter_events(synthesizers: SessionPool[Synthesizer]) -> Generator[Floats | Finish]:
            with synthesizers.acquire_session() as synthesizer:
                yield from synthesizer.synthesize(parts, voices, resolved, job, timer)

        with self._speech_lock:
            if self._synthesizers is None:
                raise self._create_closed_error()
            stream = SpeechStream(iter_events(self._synthesizers), self.sample_rate, timer, job, self._file_guard)
            self._speech_streams.add(stream)
        return stream

    def resolve_options(self, task: str, overrides: Mapping[str, object]) -> dict[str, Any]:
        """All options for `task` ("asr" or "tts"): the validated `overrides`, and defaults for the rest."""
        self.spec.require_task(task)
        resolved = self.spec.resolve_options(overrides)
        self.spec.require_loaded_values(resolved)
        return resolved

    def load_diarizer(self, options: Mapping[str, Any]) -> Diarizer | None:
        """The diarizer that the resolved `options` need, if any. It is downloaded and loaded on first use."""
        if not options["diarize"]:
            return None
        if not (loader := self._diarizer_loader):
            raise ModelError(f"this {self.spec.family} model is closed or has no registry, so it cannot diarize")
        with self._diarizer_lock:
            return loader(options["diarization_model"], self.threads)

    def set_batch_observer(self, observer: Callable[[int], object]) -> None:
        """Have the scheduler's thread call `observer` with the number of chunks in each decoding step."""
        self._get_recognizer()[0].observe_batch = observer

    def preload(self, **options: Unpack[TranscribeOptions]) -> None:
        """For the model `auto`, download and load now what most calls with `options` need. Others are loaded."""
        if isinstance(recognizer := self._get_recognizer()[1], RecognizerSet):
            recognizer.preload_members(self.resolve_options("asr", options))

    def _create_pipeline(
        self,
        sources: Sequence[AudioSource],
        overrides: Mapping[str, object],
        cancel: Event | None,
        progress: ProgressCallback | None,
        max_duration: float | None,
        *,
        logs_problems: bool = True,
    ) -> TranscriptionPipeline:
        options = self.resolve_options("asr", overrides)
        return TranscriptionPipeline(
            *self._get_recognizer(),
            self.name,
            sources,
            options,
            cancel,
            progress,
            max_duration,
            logs_problems=logs_problems,
            diarizer=self.load_diarizer(options),
        )

    def _get_recognizer(self) -> tuple[Scheduler, AutoregressiveRecognizer | RecognizerSet]:
        scheduler, recognizer = self._scheduler, self._recognizer
        if scheduler is None or recognizer is None:
            raise self._create_closed_error()
        self.check_files()
        return scheduler, recognizer

    def _create_closed_error(self) -> ModelError:
        return ModelError(f"this {self.spec.family} model is closed")


def _to_recording_list(recordings: Iterable[AudioSource]) -> list[AudioSource]:
    if isinstance(recordings, str | bytes | os.PathLike):
        name = "the bytes" if isinstance(recordings, bytes) else recordings
        raise AudioError(f"{name}: transcribe_many takes a list of recordings")
    return list(recordings)


def _iter_results(pipeline: TranscriptionPipeline) -> Generator[Transcript | AudioError]:
    with closing(pipeline.iter_events()) as events:
        yield from (event for event in events if not isinstance(event, Segment))
