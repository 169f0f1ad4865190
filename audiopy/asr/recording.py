"""The state of one recording in the pipeline."""

import logging
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from audiopy.asr.chunk_request import create_problem
from audiopy.asr.turns import SpeakerTimeline
from audiopy.audio import AudioReader, AudioSource, LiveAudio
from audiopy.errors import AudioError
from audiopy.problems import Problem, Reason, log_problem
from audiopy.tasks import Metrics, Options, Segment, SpeakerTurn, Transcript

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Recording:
    """The results so far for the recording at `index` of a call."""

    index: int
    reader: AudioReader
    source: AudioSource
    model_name: str
    options: Options
    logs_problems: bool
    segments: list[Segment] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    language_durations_ms: Counter[str] = field(default_factory=Counter)
    # By the indices of the track and the channel.
    speaker_labels: defaultdict[tuple[int, int], set[str]] = field(default_factory=lambda: defaultdict(set))
    timelines: dict[int, SpeakerTimeline] = field(default_factory=dict)  # by the index of the track, if it is diarized
    speaker_turns: list[SpeakerTurn] = field(default_factory=list)  # of all tracks, with their final labels
    error: AudioError | None = None

    @property
    def is_live(self) -> bool:
        return isinstance(self.source, LiveAudio)

    @property
    def language(self) -> str | None:
        """The code of the language spoken most."""
        return max(self.language_durations_ms, key=self.language_durations_ms.__getitem__, default=None)

    def add_problem(self, problem: Problem) -> None:
        self.problems.append(problem)
        if self.logs_problems:
            log_problem(self.reader.name, problem)

    def add_cancellation(self, start: float) -> None:
        """Record that the audio from `start` seconds on was not transcribed."""
        start = max(start, self.options["start"])
        self.add_problem(create_problem(start, self._get_known_end(start), Reason.CANCELLED))

    def add_model_failure(self, start: float, error: Exception) -> None:
        """Record that the audio from `start` seconds on was not transcribed, because the model raised `error`."""
        start = max(start, self.options["start"])
        end = self._get_known_end(start)
        message = f"the model failed, so {start:.1f} s to {end:.1f} s was not transcribed: {error}"
        self.add_problem(Problem(start, end, Reason.MODEL_FAILURE.value, message))

    def _get_known_end(self, start: float) -> float:
        return max(start, self.reader.duration_seconds, self.reader.stated_duration or 0)

    def log_track_choice(self) -> None:
        """Warn that the file has other audio tracks than the one that was transcribed."""
        reader = self.reader
        if others := ", ".join(str(track) for track in reader.tracks if track != reader.track):
            message = "%s: transcribed audio track %s, and not %s; set audio_track (--audio-track) to a number or all"
            logger.warning(message, reader.name, reader.track, others)

    def build_transcript(self, metrics: Metrics) -> Transcript:
        problems = tuple(sorted(self.problems, key=lambda problem: problem.start))
        return Transcript(
            tuple(self.segments),
            self.reader.duration_seconds,
            bool(problems),
            metrics,
            self.language,
            problems,
            source=os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None,
            model=self.model_name,
            options=self.options,
            speaker_turns=tuple(sorted(self.speaker_turns)),
        )
