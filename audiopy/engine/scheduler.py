"""The only module that forms batches. Its unit is a chunk, whose coroutine yields one call at a time."""

import atexit
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Event, Lock, Thread, current_thread
from time import perf_counter
from typing import Any

from audiopy.backend import FileGuard
from audiopy.errors import ModelError, to_audiopy_error
from audiopy.generation import Cancelled, Finish, Stage, StageTimer, Steps
from audiopy.generation.steps import Call
from audiopy.tasks import AutoregressiveRecognizer, ChunkInput, PieceResult, Resources

_STAGE_ORDER = {stage: index for index, stage in enumerate(Stage)}
_MAX_PRIORITY_CREDIT_SECONDS = 5.0  # how long interactive jobs may defer the others before they share time equally


class Job(Event):
    """One call's chunks. It counts as set once it is set itself or `cancel` is, which cancels its chunks."""

    def __init__(self, cancel: Event | None = None) -> None:
        super().__init__()
        self._cancel = cancel
        self.timer = StageTimer()  # the steps that it took part in, by stage and as "wall"
        self.is_interactive = True  # whether its chunks run before those of other jobs; its owner may change this

    def is_set(self) -> bool:
        return super().is_set() or (self._cancel is not None and self._cancel.is_set())


@dataclass(eq=False)
class _Task:
    job: Job
    steps: Steps[PieceResult]
    resources: Resources
    future: Future[PieceResult]
    call: Call | None = None  # what it waits for
    outcome: PieceResult | BaseException | None = None

    def resume_steps(self, results: Sequence[Any] | BaseException | None) -> None:
        """Run the coroutine up to its next call or its end."""
        try:
            self.call = self.steps.throw(results) if isinstance(results, BaseException) else self.steps.send(results)
        except StopIteration as stop:
            self.outcome = stop.value
        except Cancelled:
            self.outcome = PieceResult(0, (), Finish.CANCELLED)
        except BaseException as error:  # the task's caller gets it, and the other tasks continue
            self.outcome = to_audiopy_error(error)

    def cancel_steps(self) -> None:
        """End the coroutine, which releases its resources."""
        while self.outcome is None:
            self.resume_steps(Cancelled())


class Scheduler:
    """Runs the chunks of all callers, on a thread that exists while there is work.

    Between steps it admits waiting chunks within `budget`. Each step runs the earliest stage that any
    chunk waits for, together with all calls of the same operation that fit. Interactive jobs have a budget of their
    own and go first while they have priority credit, so they then wait for only one step of a long job.

    After a step in which a file of `file_guard` has changed, all active chunks fail.
    """

    def __init__(self, budget: Resources, file_guard: FileGuard | None = None) -> None:
        self.budget = budget
        self._file_guard = file_guard or FileGuard()
        self.observe_batch: Callable[[int], object] | None = None  # takes the chunk count of each decoding batch
        self._lock = Lock()  # guards `_waiting` and `_thread`
        self._waiting: dict[Job, deque[_Task]] = {}
        self._active: list[_Task] = []  # in order of admission
        self._thread: Thread | None = None
        self._is_closed = False
        self._priority_credit = _MAX_PRIORITY_CREDIT_SECONDS

    def submit_chunks(
        self, job: Job, session: AutoregressiveRecognizer, chunks: Sequence[ChunkInput], *, is_retry: bool = False
    ) -> list[Future[PieceResult]]:
        """Queue `chunks` of `job` for `session`, at the front if `is_retry`. Futures' callbacks run between steps."""
        tasks = [_Task(job, session.recognize_chunk(c), session.estimate_resources(c), Future()) for c in chunks]
        with self._lock:
            queue = self._waiting.setdefault(job, deque())
            if is_retry:
                queue.extendleft(reversed(tasks))
            else:
                queue.extend(tasks)
            if not (self._thread and self._thread.is_alive()):  # it does not survive a fork
                self._thread = Thread(target=self._run_steps, name="audiopy-scheduler", daemon=True)
                atexit.register(self.close)  # native code must not run while the interpreter finalizes
                self._thread.start()
        return [task.future for task in tasks]

    def close(self) -> None:
        """Cancel all chunks, now and in future, and wait for the running step."""
        self._is_closed = True
        if (thread := self._thread) and thread is not current_thread():
            thread.join()

    def _run_steps(self) -> None:
        while self._admit_tasks():
            self._run_step()

    def _admit_tasks(self) -> bool:
        """Move waiting tasks to the active ones. If there are none of either, end the thread and return False."""
        with self._lock:
            if not self._waiting and not self._active:
                self._thread = None
                atexit.unregister(self.close)
                return False
            for job in [job for job in self._waiting if self._is_closed or job.is_set()]:
                self._active += self._waiting.pop(job)  # to be cancelled before they start
            for is_interactive in (True, False) if self._waiting else ():
                while task := self._pop_admissible_task(is_interactive):
                    self._active.append(task)
            return True

    def _pop_admissible_task(self, is_interactive: bool) -> _Task | None:
        """The next task of the job with the minimum active count, if it is within the budget or no task is active."""
        if not (jobs := [job for job in self._waiting if job.is_interactive == is_interactive]):
            return None
        active = [task for task in self._active if task.job.is_interactive == is_interactive]
        active_counts = Counter(task.job for task in active)
        job = min(jobs, key=active_counts.__getitem__)
        totals = map(sum, zip(self._waiting[job][0].resources, *(task.resources for task in active), strict=True))
        if active and any(total > limit for total, limit in zip(totals, self.budget, strict=True)):
            return None
        task = (queue := self._waiting.pop(job)).popleft()
        if queue:
            self._waiting[job] = queue  # now last, so that jobs with equal counts take turns
        return task

    def _advance_tasks(self) -> None:
        for task in self._active:
            if self._is_closed or task.job.is_set():
                task.cancel_steps()
            elif not task.call:
                task.resume_steps(None)
        if not any(task.outcome for task in self._active):
            self._run_batch(self._select_batch())

    def _run_step(self) -> None:
        try:
            with self._file_guard.watch_new_files():
                self._advance_tasks()
        except ModelError as error:
            for task in self._active:
                task.cancel_steps()
                task.outcome = error
        finished = [task for task in self._active if task.outcome]
        self._active = [task for task in self._active if not task.outcome]
        for task in finished:
            if isinstance(task.outcome, PieceResult):
                task.future.set_result(task.outcome)
            else:
                task.future.set_exception(task.outcome)

    def _select_batch(self) -> list[tuple[_Task, Call]]:
        prefers_interactive = self._priority_credit > 0
        ready = [(task, task.call) for task in self._active if task.call]
        ready.sort(
            key=lambda item: (item[0].job.is_interactive != prefers_interactive, _STAGE_ORDER[item[1].operation.stage])
        )
        batch, operation, row_count = ready[:1], ready[0][1].operation, len(ready[0][1].arguments)
        for task, call in ready[1:]:
            if row_count + len(call.arguments) <= operation.max_rows and call.operation == operation:
                batch.append((task, call))
                row_count += len(call.arguments)
        return batch

    def _run_batch(self, batch: list[tuple[_Task, Call]]) -> None:
        start, (leader, (operation, _)) = perf_counter(), batch[0]
        for (task, _), results in zip(batch, self._run_calls([call for _, call in batch]), strict=True):
            task.resume_steps(results)
        elapsed = perf_counter() - start
        for job in {task.job for task, _ in batch}:
            job.timer.ms[operation.stage] += 1000 * elapsed
            job.timer.ms["wall"] += 1000 * elapsed
        if leader.job.is_interactive and not all(task.job.is_interactive for task in self._active):
            self._priority_credit -= elapsed
        else:
            self._priority_credit = min(self._priority_credit + elapsed, _MAX_PRIORITY_CREDIT_SECONDS)

    def _run_calls(self, calls: list[Call]) -> list[Sequence[Any] | BaseException]:
        """The results of each call. If the batch fails, each call runs alone, so that only the faulty one fails."""
        operation = calls[0].operation
        try:
            if self.observe_batch and operation.stage in (Stage.DECODE, Stage.WHOLE_CHUNK):
                self.observe_batch(len(calls))
            results = iter(operation.run([argument for call in calls for argument in call.arguments]))
            return [[next(results) for _ in call.arguments] for call in calls]
        except BaseException as error:
            return [error] if len(calls) == 1 else [outcome for call in calls for outcome in self._run_calls([call])]
