"""A transcript that is still being produced."""

from typing import Self

from audiopy.asr.pipeline import TranscriptionPipeline
from audiopy.errors import AudioError
from audiopy.problems import Problem
from audiopy.tasks import Segment, Transcript


class TranscriptStream:
    """Iterates once over the segments of the one recording in `pipeline`. Its properties cover the audio so far."""

    def __init__(self, pipeline: TranscriptionPipeline) -> None:
        self._pipeline, self._events = pipeline, pipeline.iter_events()
        (self._recording,) = pipeline.recordings

    @property
    def language(self) -> str | None:
        """The code of the language spoken most, if the family reports it."""
        return self._recording.language

    @property
    def duration(self) -> float:
        """Seconds of audio that have been read."""
        return self._recording.reader.duration_seconds

    @property
    def problems(self) -> tuple[Problem, ...]:
        """The intervals in which words may be missing or wrong."""
        return tuple(self._recording.problems)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Segment:
        if isinstance(event := next(self._events), Segment):
            return event
        self._events.close()
        if isinstance(event, AudioError):
            raise event
        raise StopIteration

    def collect(self) -> Transcript:
        """Transcribe the rest, and return the whole transcript, including the segments that were already yielded."""
        for _ in self:
            pass
        return self._recording.build_transcript(self._pipeline.metrics)

    def close(self) -> None:
        """Cancel the rest of the work."""
        self._events.close()
        if self._pipeline.recordings:  # it is unfinished
            self._pipeline.recordings.pop()
            segments = self._recording.segments
            self._recording.add_cancellation(segments[-1].end if segments else 0.0)
