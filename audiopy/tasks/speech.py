"""The protocol of a synthesis session, and the results of synthesis."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Protocol

from audiopy.audio import AudioSource, write_speech
from audiopy.formats.tensors import Floats
from audiopy.generation import Finish, StageTimer
from audiopy.problems import Problem
from audiopy.tasks.recognizer import Options


class Synthesizer(Protocol):
    """Owns graphs and caches, and serves one call at a time."""

    sample_rate: int

    def synthesize(
        self, text: Iterable[str], voices: Sequence[AudioSource], options: Options, cancel: Event, timer: StageTimer, /
    ) -> Iterator[Floats | Finish]:
        """Yield mono samples as they are generated, and a `Finish` for each part of `text`, which may still arrive.

        `voices` are whatever the family takes: names, files or recordings. `timer` takes the stage "setup", for
        fetching and reading voices, and any others.
        """
        ...


@dataclass(frozen=True)
class SpeechMetrics:
    """`wall_ms` excludes loading, reading voices, and waiting for text or for the consumer."""

    wall_ms: float
    audio_duration_ms: float
    first_audio_ms: float
    stages_ms: dict[str, float]

    @property
    def rtf(self) -> float:
        """The real-time factor: wall time over audio time, or 0 for no audio."""
        return self.wall_ms / self.audio_duration_ms if self.audio_duration_ms else 0.0


@dataclass(frozen=True, eq=False)
class Speech:
    samples: Floats
    sample_rate: int
    truncated: bool  # whether there are `problems`
    metrics: SpeechMetrics
    problems: tuple[Problem, ...] = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the samples to `path`, in the format of its extension."""
        write_speech(Path(path), [self.samples], self.sample_rate)
