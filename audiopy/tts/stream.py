"""Speech that is still being generated."""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from threading import Event, Lock
from typing import Self

import numpy as np

from audiopy.audio import write_speech
from audiopy.backend import FileGuard
from audiopy.errors import OptionError
from audiopy.formats.tensors import Floats
from audiopy.generation import Finish, StageTimer
from audiopy.problems import Problem, Reason, log_problem
from audiopy.tasks import Speech, SpeechMetrics


class SpeechStream:
    """Iterates once over the blocks of samples in `events`. Its properties cover the speech so far.

    `close` sets `cancel`, which `events` should obey. A block is yielded only if no file of `file_guard` has changed.
    """

    def __init__(
        self,
        events: Generator[Floats | Finish],
        sample_rate: int,
        timer: StageTimer,
        cancel: Event,
        file_guard: FileGuard,
    ) -> None:
        self.sample_rate = sample_rate
        self.problems: tuple[Problem, ...] = ()
        self._events = events
        self._cancel = cancel
        self._file_guard = file_guard
        self._step_lock = Lock()  # held while `events` runs
        self._is_closed = self._is_finished = False
        self._timer = timer
        self._sample_count = 0
        self._busy_ms = self._first_audio_ms = 0.0

    @property
    def truncated(self) -> bool:
        """Whether there are `problems`: a limit or a cancellation ended some of the speech early."""
        return bool(self.problems)

    @property
    def metrics(self) -> SpeechMetrics:
        stages = dict(self._timer.ms)
        wall_ms = self._busy_ms - stages.pop("setup", 0) - stages.pop("waiting", 0)
        return SpeechMetrics(wall_ms, 1000 * self._sample_count / self.sample_rate, self._first_audio_ms, stages)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Floats:
        while isinstance(event := self._get_next_event(), Finish):
            if event is not Finish.STOP:
                self._add_problem(event)
        if not self._sample_count:
            self._first_audio_ms = self.metrics.wall_ms
        self._sample_count += len(event)
        return event

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the speech to `path` as it is generated, without keeping it in memory."""
        write_speech(Path(path), self, self.sample_rate)

    def collect(self) -> Speech:
        """Generate the rest, and return it as one array."""
        samples = np.concatenate([np.empty(0, np.float32), *self])
        return Speech(samples, self.sample_rate, self.truncated, self.metrics, self.problems)

    def close(self) -> None:
        """Cancel the rest of the speech, from any thread. A step that is running ends first, but is not waited for."""
        self._is_closed = True
        self._cancel.set()
        if self._step_lock.acquire(blocking=False):
            try:
                self._end_events()
            finally:
                self._step_lock.release()

    def _end_events(self) -> None:
        self._events.close()
        if not self._is_finished and not any(problem.reason == Reason.CANCELLED for problem in self.problems):
            self._add_problem(Finish.CANCELLED)
        self._is_finished = True

    def _add_problem(self, finish: Finish) -> None:
        position = self._sample_count / self.sample_rate
        cause = "by a cancellation" if finish is Finish.CANCELLED else "by max_tokens or the model's own limit"
        problem = Problem(position, position, finish.value, f"cut off at {position:.1f} s, {cause}")
        self.problems += (problem,)
        log_problem("the speech", problem)

    def _get_next_event(self) -> Floats | Finish:
        start = time.perf_counter()
        try:
            # A voice file has a guard of its own, so that a change to it fails only this call.
            with self._step_lock, FileGuard().watch_new_files():
                if self._is_closed:
                    self._end_events()
                event = self._run_step()
        finally:
            self._busy_ms += 1000 * (time.perf_counter() - start)
        if event is None:
            self._is_finished = True
            raise StopIteration
        return event

    def _run_step(self) -> Floats | Finish | None:
        try:
            return next(self._events, None)
        finally:
            self._file_guard.check_files()


def validate_text(parts: Iterable[str], timer: StageTimer) -> Iterator[str]:
    """Yield `parts` without byte order marks, and add the time spent waiting for them to `timer`."""
    iterator, is_blank = iter(parts), True
    while True:
        with timer("waiting"):
            part = next(iterator, None)
        if part is None:
            break
        try:
            part.encode()
        except (AttributeError, UnicodeError) as error:
            raise OptionError("the text is not valid Unicode text") from error
        part = part.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")
        is_blank = is_blank and not part.strip()
        yield part
    if is_blank:
        raise OptionError("the text is empty")
