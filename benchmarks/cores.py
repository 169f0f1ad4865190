#!/usr/bin/env python3
"""Times a long file on one core and on more. Exits with 1 if 16 cores are not 10 times as fast as one."""

import argparse
import logging
import sys
import time
from pathlib import Path
from typing import Unpack

import audiopy
from audiopy.backend import get_cpu_count, list_instruction_sets
from report import Report
from synthetic_models import (
    ensure_parakeet_checkpoint,
    ensure_vibeasr_checkpoint,
    ensure_whisper_checkpoint,
    get_vibeasr_token_count,
)
from workspace import write_demo_clip

TARGET_CORE_COUNT, TARGET_SPEEDUP = 16, 10
_MAX_TOKENS = get_vibeasr_token_count(30)  # for each chunk


class Benchmark:
    def __init__(self, audio_seconds: float, thread_counts: list[int]) -> None:
        self.report, self._audio_seconds, self._thread_counts = Report(), audio_seconds, thread_counts

    def measure_vibeasr(self) -> None:
        self._measure_scaling(ensure_vibeasr_checkpoint(), max_tokens=_MAX_TOKENS)

    def measure_whisper(self) -> None:
        self._measure_scaling(ensure_whisper_checkpoint(), max_tokens=_MAX_TOKENS)

    def measure_parakeet(self) -> None:
        self._measure_scaling(ensure_parakeet_checkpoint())

    def _measure_scaling(self, directory: Path, **options: Unpack[audiopy.TranscribeOptions]) -> None:
        report = self.report
        title = (
            f"{directory.name} on synthetic weights, {self._audio_seconds:g} s of audio, {list_instruction_sets()[0]}"
        )
        report.print_header(title, "Threads", "Total s", "Reading and VAD", "Encoder", "Prefill", "Decode", "Speedup")
        path, totals_ms = write_demo_clip(self._audio_seconds), []
        options["loop_guard"] = False
        for thread_count in self._thread_counts:
            with audiopy.load(directory, threads=thread_count) as model:
                start = time.perf_counter()
                metrics = model.transcribe(path, **options).metrics
                totals_ms.append(total_ms := 1000 * (time.perf_counter() - start))
            stages_ms = total_ms, total_ms - metrics.wall_ms, metrics.encoder_ms, metrics.prefill_ms, metrics.decode_ms
            speedup, has_target = totals_ms[0] / total_ms, model.threads == TARGET_CORE_COUNT
            speedup_cell = report.check_at_least(speedup, TARGET_SPEEDUP) if has_target else f"{speedup:.1f}x"
            report.print_row(model.threads, *(f"{ms / 1000:.2f}" for ms in stages_ms), speedup_cell)


SECTIONS = {
    "vibeasr": Benchmark.measure_vibeasr,
    "whisper": Benchmark.measure_whisper,
    "parakeet": Benchmark.measure_parakeet,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--seconds", type=float, default=240, help="the file's duration")
    arguments, core_count = parser.parse_args(), get_cpu_count()
    logging.disable(logging.WARNING)  # every chunk ends at the token limit
    thread_counts = sorted({min(requested, core_count) for requested in (1, 4, 8, TARGET_CORE_COUNT, core_count)})
    benchmark = Benchmark(arguments.seconds, thread_counts)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
