"""Hooks queue chunks from the scheduler's own thread, so that no test depends on timing."""

from threading import Event

import numpy as np
import pytest

from audiopy import ModelError
from audiopy.engine import Job, Scheduler
from audiopy.engine import scheduler as scheduler_module
from audiopy.generation import Cancelled, Finish, Operation, Stage
from audiopy.tasks import ChunkInput, PieceResult, Resources

TIMEOUT = 60


class FakeSession:
    """A chunk takes one encoder step and `options["steps"]` decoding steps. `log` has each step's stage and names."""

    def __init__(self, budget):
        self.budget, self.log, self.hooks, self.released = budget, [], {}, []

    def estimate_resources(self, chunk):
        return Resources(1, chunk.options.get("kv_cells", 0))

    def recognize_chunk(self, chunk):
        name, token_count = chunk.options["name"], 0
        try:
            yield from Operation(Stage.ENCODER, self.encode_chunks).call(name)
            for _ in range(chunk.options["steps"]):
                (returned_name,) = yield from Operation(Stage.DECODE, self.decode_rows, self.budget.rows).call(name)
                assert returned_name == name
                token_count += 1
        except Cancelled:
            return PieceResult(0, (), Finish.CANCELLED, generated_tokens=token_count)
        finally:
            self.released.append(name)
        return PieceResult(0, (), Finish.STOP, generated_tokens=token_count)

    def encode_chunks(self, names):
        return self.record_step("encode", names)

    def decode_rows(self, names):
        if "!" in names:
            raise ValueError("a faulty row")
        return self.record_step("decode", names)

    def record_step(self, stage, names):
        self.log.append(f"{stage} {''.join(names)}")
        self.hooks.pop(len(self.log), lambda: None)()
        return names


class Harness:
    def __init__(self, rows=3, kv_cells=0):
        self.session = FakeSession(Resources(rows, kv_cells))
        self.scheduler, self.futures = Scheduler(self.session.budget), {}

    def submit_job(self, names, steps=1, *, is_interactive=True, cancel=None, **options):
        job = Job(cancel)
        job.is_interactive = is_interactive
        chunks = [ChunkInput(np.zeros(1), {"name": n, "steps": steps, **options}, (), job, job.timer) for n in names]
        self.futures |= zip(names, self.scheduler.submit_chunks(job, self.session, chunks), strict=True)
        return job

    def run_after_step(self, step_number, function):
        """Call `function` on the scheduler's thread at the end of that step, counted from 1."""
        self.session.hooks[step_number] = function

    def wait_for_log(self):
        while pending := [future for future in list(self.futures.values()) if not future.done()]:
            pending[0].exception(TIMEOUT)
        return ", ".join(self.session.log)


def test_chunks_within_the_row_budget_share_steps_and_a_free_row_is_refilled_between_steps():
    harness = Harness(rows=2)
    harness.run_after_step(1, lambda: harness.submit_job("bc", steps=1))

    harness.submit_job("a", steps=3)

    assert harness.wait_for_log() == "encode a, encode b, decode ab, encode c, decode ac, decode a"


def test_the_kv_budget_limits_a_batch_but_a_lone_chunk_may_exceed_it():
    harness = Harness(kv_cells=100)
    harness.run_after_step(1, lambda: harness.submit_job("bcd", kv_cells=50))

    harness.submit_job("a", kv_cells=500)

    assert harness.wait_for_log() == "encode a, decode a, encode b, encode c, decode bc, encode d, decode d"


def test_jobs_take_turns():
    harness = Harness(rows=2)
    harness.run_after_step(1, lambda: [harness.submit_job(names) for names in ("abc", "xyz")])

    harness.submit_job("0")

    assert [step for step in harness.wait_for_log().split(", ") if "decode" in step] == [
        "decode 0a",
        "decode xb",
        "decode yc",
        "decode z",
    ]


def test_an_interactive_chunk_joins_a_full_batch_and_defers_the_long_jobs_encoding():
    harness = Harness(rows=2)
    harness.run_after_step(3, lambda: harness.submit_job("s", steps=3))

    harness.submit_job("abc", steps=2, is_interactive=False)

    assert harness.wait_for_log().startswith("encode a, encode b, decode ab, encode s, decode sa, decode sb, decode s,")


def test_interactive_jobs_cannot_starve_a_long_one(monkeypatch):
    clock = iter(range(0, 10**6, 2))  # each step takes 2 s
    monkeypatch.setattr(scheduler_module, "perf_counter", lambda: next(clock))
    harness = Harness(rows=1)
    harness.run_after_step(1, lambda: harness.submit_job("L", is_interactive=False))

    harness.submit_job("abcdefgh")

    log = harness.wait_for_log().split(", ")
    assert log.index("decode L") < log.index("encode e")


def test_a_faulty_row_fails_alone():
    harness = Harness()

    harness.submit_job("a!b", steps=2)

    assert harness.wait_for_log().endswith("decode a, decode b, decode ab")
    assert [harness.futures[name].result().generated_tokens for name in "ab"] == [2, 2]
    with pytest.raises(ModelError, match="ValueError: a faulty row"):
        harness.futures["!"].result()
    assert sorted(harness.session.released) == ["!", "a", "b"]


def test_a_cancelled_job_keeps_its_partial_result_and_the_others_continue():
    harness, cancel = Harness(rows=2), Event()
    harness.run_after_step(1, lambda: harness.submit_job("bc", steps=9, cancel=cancel))
    harness.run_after_step(4, cancel.set)

    harness.submit_job("a", steps=3)

    assert harness.wait_for_log() == "encode a, encode b, decode ab, decode ab, decode a"
    results = [harness.futures[name].result() for name in "abc"]
    assert [(r.finish, r.generated_tokens) for r in results] == [("stop", 3), ("cancelled", 2), ("cancelled", 0)]


def test_closing_cancels_running_and_later_chunks_and_ends_the_thread():
    harness, is_running = Harness(), Event()
    harness.run_after_step(2, is_running.set)
    harness.submit_job("a", steps=10**9)
    assert is_running.wait(TIMEOUT)

    harness.scheduler.close()

    assert harness.futures["a"].result(0).finish is Finish.CANCELLED
    harness.submit_job("b")
    assert harness.futures["b"].result(TIMEOUT).finish is Finish.CANCELLED


def test_a_jobs_timer_has_only_the_steps_that_it_took_part_in(monkeypatch):
    clock = iter(range(10**6))  # each step takes 1 s
    monkeypatch.setattr(scheduler_module, "perf_counter", lambda: next(clock))
    harness = Harness()
    harness.run_after_step(1, lambda: harness.submit_job("b", steps=5))

    job = harness.submit_job("a", steps=2)

    harness.wait_for_log()
    assert job.timer.ms == {"encoder": 1000, "decode": 2000, "wall": 3000}
