#!/usr/bin/env python3
"""Times full-size vibeasr against its roofline bound and the baselines. Exits with 1 if a target is missed."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

sys.path.append(str(Path(__file__).parent.parent / "tools"))

import numpy as np

import audiopy
from argmax_cases import create_hidden_states
from audiopy.backend import Backend, get_cpu_count, list_instruction_sets, ops
from audiopy_vibeasr.model import VibeAsr
from crispasr_baseline import time_crispasr_ms
from machine import run_busy_processes, run_with_peak_throughput
from processes import Measurements, run_audiopy
from report import Report
from synthetic_models import ensure_vibeasr_checkpoint, get_vibeasr_token_count, run_asr_command
from vibeasr_roofline import RECORDED_SECONDS, compute_roofline_ms, get_upstream_roofline_ratio
from workspace import WORK_DIRECTORY, write_demo_clip

STAGES = ("encoder", "prefill", "decode")


def compute_medians(runs: Sequence[Measurements]) -> Measurements:
    return {name: median(run[name] for run in runs) for name in runs[0]}


class Benchmark:
    def __init__(self, checkpoint: Path, run_count: int, durations: Sequence[float]) -> None:
        self.report, self._checkpoint, self._run_count, self._durations = Report(), checkpoint, run_count, durations
        self._isa, self._core_count = list_instruction_sets()[0], get_cpu_count()
        self._thread_counts = sorted({1, min(2, self._core_count), self._core_count})

    def _run_command(self, audio_seconds: float, thread_count: int, isa: str) -> Measurements:
        """Transcribe in a new process, so that the measurements are those of a first request."""
        audio, max_tokens = write_demo_clip(audio_seconds), get_vibeasr_token_count(audio_seconds)
        run = run_asr_command(
            self._checkpoint, audio, max_tokens, "--threads", thread_count, environment={"AUDIOPY_ISA": isa}
        )
        if run["generated_tokens"] != max_tokens:
            raise RuntimeError(f"generated_tokens={run['generated_tokens']:g} for {audio}, expected {max_tokens}")
        return run | {"startup_seconds": run["elapsed_seconds"] - run["wall_ms"] / 1000}

    def _measure_min_wall_ms(self, audio_seconds: float, thread_count: int) -> float:
        return min(self._run_command(audio_seconds, thread_count, self._isa)["wall_ms"] for _ in range(self._run_count))

    def _measure_roofline_ratios(self, audio_seconds: float, thread_count: int, isa: str) -> Measurements:
        """The median of each measurement and of each stage's time over its bound, and the maximum `peak_gb`."""
        runs, run_command = [], partial(self._run_command, audio_seconds, thread_count, isa)
        for run, peak in run_with_peak_throughput(run_command, self._run_count, thread_count, isa):
            bounds_ms = compute_roofline_ms(peak, audio_seconds, run["prompt_tokens"], run["generated_tokens"])
            ratios = {f"{stage}_ratio": run[f"{stage}_ms"] / ms for stage, ms in bounds_ms.items()}
            runs.append(run | asdict(peak) | ratios)
        return compute_medians(runs) | {"peak_gb": max(run["peak_gb"] for run in runs)}

    def measure_command_line(self) -> None:
        report = self.report
        columns = "Audio s", "Threads", "GMAC/s, GB/s", "Wall ms", "Of roofline", "Encoder", "Prefill", "Decode"
        report.print_header(f"Command line, {self._isa}", *columns, "Speedup over upstream", "Peak GB", "Startup s")
        for thread_count in self._thread_counts:
            for audio_seconds in self._durations:
                run = self._measure_roofline_ratios(audio_seconds, thread_count, self._isa)
                upstream_ratio = get_upstream_roofline_ratio(audio_seconds, thread_count)
                report.print_row(
                    audio_seconds,
                    thread_count,
                    f"{run['int8_gmac_per_s']:.0f}, {run['read_gb_per_s']:.0f}",
                    f"{run['wall_ms']:.0f}",
                    report.check_at_most(run["wall_ratio"], 1.3),
                    *(
                        f"{run[f'{stage}_ms']:.0f} ms, {report.check_at_most(run[f'{stage}_ratio'], 1.5)}"
                        for stage in STAGES
                    ),
                    report.check_at_least(upstream_ratio / run["wall_ratio"], 6) if upstream_ratio else "",
                    report.check_at_most(run["peak_gb"], 1.45, ""),
                    report.check_at_most(run["startup_seconds"], 0.7, ""),
                )

    def measure_avx2(self) -> None:
        if "avx2" not in list_instruction_sets():
            return
        report = self.report
        report.print_header("AVX2 forced", "Audio s", "Threads", "GMAC/s", "Wall ms", "Of the AVX2 roofline")
        for thread_count in self._thread_counts:
            for audio_seconds in RECORDED_SECONDS:
                run = self._measure_roofline_ratios(audio_seconds, thread_count, "avx2")
                ratio = report.check_at_most(run["wall_ratio"], 1.5)
                report.print_row(
                    audio_seconds, thread_count, f"{run['int8_gmac_per_s']:.0f}", f"{run['wall_ms']:.0f}", ratio
                )

    def measure_batching(self) -> None:
        model, paths = audiopy.load(self._checkpoint), [write_demo_clip(10, shift) for shift in range(8)]
        max_tokens = get_vibeasr_token_count(10)
        unbatched = [model.transcribe(path, max_tokens=max_tokens, loop_guard=False) for path in paths]
        runs, mismatch_count = [], 0
        for batched, peak in run_with_peak_throughput(
            lambda: model.transcribe_many(paths, max_tokens=max_tokens, loop_guard=False),
            self._run_count,
            self._core_count,
            self._isa,
        ):
            step_ms = batched[0].metrics.decode_ms / (max_tokens - 1)
            ratio = step_ms / compute_roofline_ms(peak, 0, 0, 2)["decode"]
            runs.append(asdict(peak) | {"wall_ms": batched[0].metrics.wall_ms, "step_ms": step_ms, "step_ratio": ratio})
            mismatch_count += sum(
                expected.text != actual.text for expected, actual in zip(unbatched, batched, strict=True)
            )

        run = compute_medians(runs)
        columns = (
            "GB/s",
            "One by one ms",
            "Batched ms",
            "Decode step ms",
            "Of one token's roofline",
            "Texts that differ",
        )
        self.report.print_header(f"Python, 8 clips of 10 s, {self._core_count} threads", *columns)
        self.report.print_row(
            f"{run['read_gb_per_s']:.0f}",
            f"{sum(transcript.metrics.wall_ms for transcript in unbatched):.0f}",
            f"{run['wall_ms']:.0f}",
            f"{run['step_ms']:.1f}",
            self.report.check_at_most(run["step_ratio"], 2.5),
            self.report.check_zero(mismatch_count),
        )

    def measure_contention(self) -> None:
        audio_seconds, core_count, report = RECORDED_SECONDS[1], self._core_count, self.report
        report.print_header(f"Contention, {audio_seconds} s on {core_count} cores", "Case", "Wall ms", "Of uncontended")
        uncontended_ms = self._measure_min_wall_ms(audio_seconds, core_count)
        report.print_row("Uncontended", f"{uncontended_ms:.0f}", "")

        def print_case(case: str, wall_ms: float, cpu_share: float = 1) -> None:
            report.print_row(case, f"{wall_ms:.0f}", report.check_at_most(wall_ms / uncontended_ms, 1.3 / cpu_share))

        print_case(f"`--threads {4 * core_count}`", self._measure_min_wall_ms(audio_seconds, 4 * core_count))
        package = audiopy.Registry.default().resolve(audiopy.ModelLoadRequest(self._checkpoint))
        oversubscribed = audiopy.Model(package.spec, VibeAsr(package), 4 * core_count)
        audio, max_tokens = write_demo_clip(audio_seconds), get_vibeasr_token_count(audio_seconds)
        runs = (
            oversubscribed.transcribe(audio, max_tokens=max_tokens, loop_guard=False) for _ in range(self._run_count)
        )
        print_case(f"{4 * core_count} threads forced in the backend", min(run.metrics.wall_ms for run in runs))
        for process_count in sorted({1, core_count}):
            with run_busy_processes(process_count):
                wall_ms = self._measure_min_wall_ms(audio_seconds, core_count)
            print_case(f"With {process_count} busy processes", wall_ms, core_count / (core_count + process_count))

    def check_quantized_lm_head(self) -> None:
        package = audiopy.Registry.default().resolve(audiopy.ModelLoadRequest(self._checkpoint))
        lm_head = VibeAsr(package).decoder.lm_head
        states = create_hidden_states(np.random.default_rng(0), lm_head.weight.stored.rows.view(np.float16), 10_000)
        compute_argmax = Backend(self._core_count).compile(lambda x: ops.argmax_linear(x, lm_head.weight))
        compute_logits = Backend(self._core_count).compile(lm_head)
        batches = np.split(states, len(states) // 5)
        mismatch_count = sum(int((compute_argmax(x) != compute_logits(x).argmax(axis=1)).sum()) for x in batches)
        self.report.print_header("The quantized LM head", "Hidden states", "Tokens that differ from the exact argmax")
        self.report.print_row(len(states), self.report.check_zero(mismatch_count))

    def measure_startup(self) -> None:
        """A virtual machine returns idle memory to its host, so startup can be slower after an idle period."""

        def time_startup_after_idle(thread_count: int) -> float:
            time.sleep(12)
            return self._run_command(RECORDED_SECONDS[1], thread_count, self._isa)["startup_seconds"]

        self.report.print_header("Startup after 12 s of idling", "Threads", "Cold cache s", "Warm cache s")
        for thread_count in self._thread_counts:
            with (
                TemporaryDirectory(dir=WORK_DIRECTORY) as cache_directory,
                patch.dict(os.environ, XDG_CACHE_HOME=cache_directory),
            ):
                cold, *warm = (time_startup_after_idle(thread_count) for _ in range(1 + self._run_count))
            self.report.print_row(thread_count, f"{cold:.2f}", self.report.check_at_most(median(warm), 0.7, ""))

    def measure_help(self) -> None:
        elapsed_seconds = min(run_audiopy("--help")["elapsed_seconds"] for _ in range(self._run_count))
        self.report.print_header("Help", "Command", "Seconds")
        self.report.print_row("`audiopy --help`", self.report.check_at_most(elapsed_seconds, 0.25, ""))

    def compare_with_crispasr(self) -> None:
        if not find_spec("crispasr"):
            print("\nSkipped the crispasr baseline, which is not installed: pip install crispasr")
            return
        report, core_count = self.report, self._core_count
        report.print_header("Against crispasr", "Audio s", "Threads", "crispasr ms", "audiopy ms", "Speedup")
        for audio_seconds in RECORDED_SECONDS[:2]:
            audio, max_tokens = write_demo_clip(audio_seconds), get_vibeasr_token_count(audio_seconds)
            baseline_ms = time_crispasr_ms(self._checkpoint, audio, core_count, max_tokens)
            audiopy_ms = self._measure_min_wall_ms(audio_seconds, core_count)
            speedup = report.check_at_least(baseline_ms / audiopy_ms, 2)
            report.print_row(audio_seconds, core_count, f"{baseline_ms:.0f}", f"{audiopy_ms:.0f}", speedup)


SECTIONS = {
    "floor": Benchmark.measure_command_line,
    "avx2": Benchmark.measure_avx2,
    "python": Benchmark.measure_batching,
    "contention": Benchmark.measure_contention,
    "shortlist": Benchmark.check_quantized_lm_head,
    "start": Benchmark.measure_startup,
    "help": Benchmark.measure_help,
    "crispasr": Benchmark.compare_with_crispasr,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--runs", type=int, default=5, help="runs of each case")
    parser.add_argument(
        "--seconds", nargs="+", type=float, help="audio durations; by default 3.5, 14, 30 and two random ones"
    )
    arguments = parser.parse_args()

    random_durations = np.random.default_rng().uniform([2, 10], [10, 30]).round(2).tolist()
    durations = arguments.seconds or sorted(RECORDED_SECONDS + random_durations)
    benchmark = Benchmark(ensure_vibeasr_checkpoint(), arguments.runs, durations)
    logging.disable(logging.WARNING)  # every run ends at the token limit
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
