"""Converts live audio and commands to the Realtime API's transcription events."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, groupby
from threading import Event

import numpy as np
from numpy.typing import NDArray

from audiopy.problems import Reason
from audiopy.server.errors import create_model_error
from audiopy.server.metrics import AUDIO_SECONDS
from audiopy.server.models import ServedRecognizer
from audiopy.server.responses import Fields, describe_position, describe_problems, describe_usage, get_last_delta
from audiopy.tasks import Options, Problem, Segment
from audiopy.tasks.transcript import join_texts

Samples = NDArray[np.int16]

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


@dataclass(frozen=True)
class SessionConfig:
    recognizer: ServedRecognizer
    options: Options
    sample_rate: int = 24_000
    commits_at_pauses: bool = True


class Command(Enum):
    COMMIT = auto()
    CLEAR = auto()


Input = Samples | SessionConfig | Command


class RealtimeTranscriber:
    """Each commit, the client's or one at a pause, completes exactly one item."""

    def __init__(self, config: SessionConfig, cancel: Event) -> None:
        self._config = config
        self._cancel = cancel
        self._elapsed_seconds = 0.0  # of all audio so far
        self._is_flushing = False  # a command has ended the audio, and determines whether its final segments are kept
        self._item_segments: list[Segment] = []  # of the open item
        self._item_problems: list[Problem] = []
        self._reported_problems: list[Problem] = []  # of the last item; one chunk may span several items
        self._item_index = 0
        self._previous_item_id: str | None = None

    def iter_events(self, inputs: Iterator[Input]) -> Iterator[Fields]:
        """Yield the server events for `inputs`: audio blocks, configurations and commands."""
        flushed_segments: list[Segment] = []
        for is_audio, run in groupby(inputs, lambda item: isinstance(item, np.ndarray)):
            if is_audio:
                for segment in self._transcribe_blocks(run):
                    if self._is_flushing:
                        flushed_segments.append(segment)
                    else:
                        yield from self._append_segments([segment], commit=self._config.commits_at_pauses)
                if any(problem.reason == Reason.MODEL_FAILURE for problem in self._item_problems):
                    yield from self._append_segments(flushed_segments, commit=True)
                    raise create_model_error()
                continue
            for command in run:
                if command is Command.CLEAR:
                    self._start_next_item()
                    yield {"type": "input_audio_buffer.cleared"}
                else:
                    commit = command is Command.COMMIT or bool(flushed_segments and self._config.commits_at_pauses)
                    yield from self._append_segments(flushed_segments, commit=commit)
                self._config, flushed_segments = command if isinstance(command, SessionConfig) else self._config, []

    def _transcribe_blocks(self, run: Iterator[Input]) -> Iterator[Segment]:
        config, offset = self._config, self._elapsed_seconds

        def iter_blocks() -> Iterator[Samples]:
            self._is_flushing = False
            for block in map(np.asarray, run):
                self._elapsed_seconds += len(block) / config.sample_rate
                AUDIO_SECONDS.labels(config.recognizer.name).inc(len(block) / config.sample_rate)
                yield block
            self._is_flushing = True

        stream = config.recognizer.model.listen(
            iter_blocks(), config.sample_rate, cancel=self._cancel, **config.options
        )
        problem_count = 0
        for segment in chain(stream, [None]):  # a last chunk without text may have a problem too
            new_problems, problem_count = stream.problems[problem_count:], len(stream.problems)
            self._item_problems += (
                replace(problem, start=offset + problem.start, end=offset + problem.end) for problem in new_problems
            )
            if segment:
                yield segment.shift_times(offset)

    def _append_segments(self, segments: list[Segment], *, commit: bool) -> Iterator[Fields]:
        item_id = f"item_{self._item_index}"
        item: Fields = {"item_id": item_id, "content_index": 0}
        if commit:
            yield {
                "type": "input_audio_buffer.committed",
                "item_id": item_id,
                "previous_item_id": self._previous_item_id,
            }
        for segment in segments:
            self._item_segments.append(segment)
            yield (
                {"type": f"{_TRANSCRIPTION}.delta", "delta": get_last_delta(self._item_segments)}
                | item
                | describe_position(segment)
            )
        if commit:
            start = min((segment.start for segment in self._item_segments), default=math.inf)
            ongoing_problems = [problem for problem in self._reported_problems if problem.end > start]
            self._reported_problems = ongoing_problems + self._item_problems
            text, duration_seconds = (
                join_texts(segment.text for segment in self._item_segments),
                sum(segment.end - segment.start for segment in self._item_segments),
            )
            yield (
                {
                    "type": f"{_TRANSCRIPTION}.completed",
                    "transcript": text,
                    "usage": describe_usage(duration_seconds),
                }
                | item
                | describe_problems(self._reported_problems)
            )
            self._previous_item_id = item_id
            self._start_next_item()

    def _start_next_item(self) -> None:
        self._item_segments, self._item_problems, self._item_index = [], [], self._item_index + 1
