"""The conformance check that every family must pass, for its own tests to call."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import cast

import numpy as np

from audiopy.audio import AudioReader, AudioSource
from audiopy.backend import Backend
from audiopy.engine import Job, Scheduler, to_autoregressive
from audiopy.errors import ModelError
from audiopy.formats.tensors import Floats
from audiopy.generation import Finish, Stage, StageTimer
from audiopy.model import Model
from audiopy.registry.family import Family
from audiopy.registry.registry import ModelLoadRequest, Registry
from audiopy.tasks import AutoregressiveRecognizer, ChunkInput, Diarizer, FamilyModel, Options, PieceResult, Recognizer


def check_family(family: Family, model: str | os.PathLike[str], audio: AudioSource | None, **options: object) -> None:
    """Raise `AssertionError`, naming the first invariant that `family` violates with `model` under `options`.

    `audio` is a few seconds in which a recognizer or a diarizer finds speech, or the voice for a model that speaks.
    """
    package = Registry([family]).resolve(ModelLoadRequest(model))
    _check_probe(family, list(package.files.values()))
    weights = family.load(package)
    _require_invariant(bool(weights.describe()), "describe() returns the hyperparameters")
    if "diarization" in package.spec.tasks:
        _check_diarization(cast(Diarizer, weights.session(Backend(1))), audio)
        return
    with Model(package.spec, weights := cast(FamilyModel, weights), threads=1) as loaded:
        if "tts" in loaded.spec.tasks:
            _check_synthesis(loaded, audio, options)
            return
        if audio is None:
            raise ValueError("audio is None, but a recognizer is checked on audio")
        samples = np.concatenate(list(AudioReader(audio, loaded.sample_rate)))
        _check_sessions(weights, samples, resolved := loaded.resolve_options("asr", options))
        _require_invariant(
            bool(loaded.transcribe((samples, loaded.sample_rate), **resolved).text), "the pipeline gives words"
        )


def _require_invariant(is_satisfied: bool, invariant: str) -> None:
    if not is_satisfied:
        raise AssertionError(f"the family violates this invariant: {invariant}")


def _check_probe(family: Family, files: list[Path]) -> None:
    def is_accepted(path: Path) -> bool:
        try:
            return family.probe(path) is not None
        except ModelError:
            return False

    _require_invariant(any(map(is_accepted, files)), "probe() accepts one of the model's files")
    with TemporaryDirectory() as directory:
        decoys = [Path(directory, file.name) for file in files]
        for decoy in decoys:
            decoy.write_text("{}")
        _require_invariant(not any(map(is_accepted, decoys)), "probe() reads a file's content, and not its name alone")


def _check_sessions(weights: FamilyModel, samples: Floats, options: Options) -> None:
    backends = Backend(1), Backend(1)
    sessions = [cast(Recognizer, weights.session(backend)) for backend in backends]
    first, second = (
        to_autoregressive(session, options, backend) for session, backend in zip(sessions, backends, strict=True)
    )
    chunks = [samples, np.zeros(first.sample_rate, np.float32), samples[:1], samples[len(samples) // 2 :]]
    if not isinstance(sessions[0], AutoregressiveRecognizer):
        _check_result_indices(sessions[0], chunks, options)
    batched = _recognize_batch(first, chunks, options)
    _require_invariant(any(segment.text for segment in batched[0].segments), "the audio gives words")
    for chunk, result in zip(chunks, batched, strict=True):
        max_end, segments = (len(chunk) + first.frame_samples) / first.sample_rate, result.segments
        _require_invariant(
            all(0 <= segment.start <= segment.end <= max_end for segment in segments), "times lie within the chunk"
        )
        _require_invariant(
            all(previous.start <= current.start for previous, current in pairwise(segments)), "segments are in order"
        )
        (alone,) = _recognize_batch(second, [chunk], options)
        _require_invariant(alone.segments == segments, "a chunk's result does not depend on the others or the session")
    _check_cancellation(first, samples, options)
    _require_invariant(_recognize_batch(first, chunks, options) == batched, "a call leaves no state behind")
    _require_invariant(all(isinstance(token, int) for token in first.tokenize(" Hello")), "tokens are integers")


def _check_diarization(diarizer: Diarizer, audio: AudioSource | None) -> None:
    if audio is None:
        raise ValueError("audio is None, but a diarizer is checked on audio")
    samples = np.concatenate(list(AudioReader(audio, diarizer.sample_rate)))
    speakers, duration = diarizer.find_speakers([samples], None, {}), len(samples) / diarizer.sample_rate
    _require_invariant(bool(speakers) and all(speaker.intervals for speaker in speakers), "the audio gives turns")
    for speaker in speakers:
        times = [0, *np.ravel(speaker.intervals), duration]
        _require_invariant(times == sorted(times), "a speaker's intervals are in order, and within the audio")
    in_blocks = diarizer.find_speakers(np.array_split(samples, 7), None, {})
    _require_invariant(in_blocks == speakers, "the result does not depend on the blocks' lengths or on earlier calls")
    _require_invariant(diarizer.find_speakers([], None, {}) == [], "no audio gives no speakers")
    voice = diarizer.embed_voice(samples)
    named = [] if voice is None else diarizer.find_speakers([samples], 1, {"Ann": voice})
    _require_invariant([speaker.name for speaker in named] == ["Ann"], "a voice names the speaker of its own audio")


def _check_result_indices(recognizer: Recognizer, chunks: Sequence[Floats], options: Options) -> None:
    """Call `recognizer` directly, since the scheduler would hide a failed batch by retrying each chunk alone."""
    copies = [chunk.copy() for chunk in chunks]
    results = recognizer.recognize(copies, options, rules=(), cancel=Event(), stopwatch=StageTimer())
    indices = sorted(result.piece for result in results)
    _require_invariant(indices == list(range(len(chunks))), "recognize() yields one PieceResult for each chunk")


def _check_cancellation(session: AutoregressiveRecognizer, samples: Floats, options: Options) -> None:
    """The scheduler cancels between steps. A session with one step for the whole chunk must poll `cancel` itself."""
    (cancel := Event()).set()
    steps = session.recognize_chunk(ChunkInput(samples, options, (), cancel, StageTimer()))
    operation, arguments = next(steps)
    if operation.stage is Stage.WHOLE_CHUNK:
        _require_invariant(operation.run(arguments)[0].finish is Finish.CANCELLED, "cancel ends the work")
    steps.close()


def _recognize_batch(
    session: AutoregressiveRecognizer, chunks: Sequence[Floats], options: Options
) -> list[PieceResult]:
    copies, job = [chunk.copy() for chunk in chunks], Job()
    futures = Scheduler(session.budget).submit_chunks(
        job, session, [ChunkInput(copy, options, (), job, job.timer) for copy in copies]
    )
    results = [future.result() for future in futures]
    _require_invariant(all(map(np.array_equal, chunks, copies, strict=True)), "the caller's samples are unchanged")
    return results


def _check_synthesis(model: Model, voice: AudioSource | None, overrides: dict[str, object]) -> None:
    options = model.resolve_options("tts", overrides)
    samples = model.speak("Hello there.", voice=voice, **options).samples
    _require_invariant(samples.dtype == np.float32 and samples.ndim == 1, "speech is mono float32")
    _require_invariant(len(samples) > 0 and bool(np.isfinite(samples).all()), "text gives finite samples")
    (cancel := Event()).set()
    cancelled = model.speak("Hello there.", voice=voice, cancel=cancel, **options)
    _require_invariant(cancelled.truncated and len(cancelled.samples) < len(samples), "cancel ends the work")
    streamed = model.speak_stream(iter(["Hello ", "there."]), voice=voice, **options).collect().samples
    _require_invariant(np.array_equal(streamed, samples), "the speech does not depend on how its text arrives")
