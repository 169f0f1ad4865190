#!/usr/bin/env python3
"""Times the three full-size VibeVoice models against their roofline bounds. Exits with 1 if a target is missed.

The synthetic checkpoints and their conversions take 45 GB of disk.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from audiopy.backend import get_cpu_count, list_instruction_sets
from machine import PeakThroughput, run_with_peak_throughput
from processes import Measurements, run_audiopy
from report import Report
from synthetic_models import (
    VIBEVOICE_ASR_TOKENS_PER_SECOND,
    ensure_realtime_voice,
    ensure_vibevoice_checkpoint,
    run_asr_command,
    run_speak_command,
)
from vibevoice_roofline import (
    BASELINE_ROOFLINE_RATIO,
    CLONING_FRAME_COSTS,
    REALTIME_FRAME_COSTS,
    compute_asr_roofline_ms,
    compute_frame_roofline_ms,
)
from workspace import write_demo_clip


class Benchmark:
    def __init__(self, run_count: int) -> None:
        self.report, self._run_count, self._thread_count = Report(), run_count, min(2, get_cpu_count())

    def _measure_median_run(
        self, run_command: Callable[[], Measurements], run_count: int
    ) -> tuple[Measurements, PeakThroughput]:
        """The run of median time with its peak throughput. Its `peak_gb` is the maximum of all runs."""
        results = list(run_with_peak_throughput(run_command, run_count, self._thread_count, list_instruction_sets()[0]))
        median_run, peak = sorted(results, key=lambda result: result[0]["wall_ms"])[len(results) // 2]
        return median_run | {"peak_gb": max(run["peak_gb"] for run, _ in results)}, peak

    def measure_realtime_speech(self) -> None:
        report = self.report
        columns = "Weights", "Frames", "GB/s", "Frame ms", "Real-time factor", "Of roofline", "Speedup over baseline"
        report.print_header(
            f"Realtime-0.5B, 5 steps, {self._thread_count} threads", *columns, "First audio ms", "Peak GB"
        )
        # 9000 frames fill the whole context, and continue into a second utterance.
        cases = [("q8_0", 36), ("q8_0", 450), ("q8_0", 9000), ("q4_0", 36), ("f16", 36), ("bf16", 36)]
        for weight_type, frame_count in cases:
            model, voice = ensure_vibevoice_checkpoint("realtime", weight_type), ensure_realtime_voice()
            run_command = partial(run_speak_command, model, voice, frame_count, frame_count // 12, self._thread_count)
            run, peak = self._measure_median_run(run_command, 1 if frame_count > 999 else self._run_count)
            frame_ms, has_targets = run["wall_ms"] / frame_count, weight_type == "q8_0"
            roofline_ratio = frame_ms / compute_frame_roofline_ms(REALTIME_FRAME_COSTS, peak)
            speedup = BASELINE_ROOFLINE_RATIO / roofline_ratio
            report.print_row(
                weight_type,
                frame_count,
                f"{peak.read_gb_per_s:.0f}",
                f"{frame_ms:.1f}",
                f"{run['rtf']:.3f}",
                report.check_at_most(roofline_ratio, 2.3) if has_targets else f"{roofline_ratio:.2f}x",
                report.check_at_least(speedup, 6) if has_targets else f"{speedup:.1f}x",
                report.check_at_most(run["first_audio_ms"], 200, "") if has_targets else f"{run['first_audio_ms']:.2f}",
                report.check_at_most(run["peak_gb"], 1.3, "") if has_targets else f"{run['peak_gb']:.2f}",
            )

    def measure_voice_cloning(self) -> None:
        stages, frame_count = {"decode": "Language model", "diffusion": "Diffusion", "decoder": "Decoder"}, 75
        columns = "Weights", "GB/s", "First audio ms", "Later frame ms", "Of roofline", *stages.values(), "Peak GB"
        self.report.print_header(
            f"1.5B, 10 steps, a 10 s voice, {frame_count} frames, {self._thread_count} threads", *columns
        )
        for weight_type in ("q8_0", "q4_0"):
            model = ensure_vibevoice_checkpoint("tts", weight_type)
            run_command = partial(run_speak_command, model, write_demo_clip(10), frame_count, 3, self._thread_count)
            run, peak = self._measure_median_run(run_command, self._run_count)
            frame_ms = (run["wall_ms"] - run["first_audio_ms"]) / (frame_count - 1)
            self.report.print_row(
                weight_type,
                f"{peak.read_gb_per_s:.0f}",
                f"{run['first_audio_ms']:.0f}",
                f"{frame_ms:.1f}",
                f"{frame_ms / compute_frame_roofline_ms(CLONING_FRAME_COSTS, peak):.2f}x",
                *(f"{run[f'{stage}_ms'] / frame_count:.1f}" for stage in stages),
                f"{run['peak_gb']:.2f}",
            )

    def measure_recognition(self) -> None:
        columns = "Weights", "Audio s", "GB/s", "Wall s", "Of roofline", "Encoder", "Prefill", "Decode", "Peak GB"
        self.report.print_header(f"ASR 7B, {self._thread_count} threads", *columns)
        for weight_type, audio_seconds, max_tokens in [
            ("q8_0", 30, 30 * VIBEVOICE_ASR_TOKENS_PER_SECOND),
            ("q8_0", 300, 20),
            ("q4_0", 30, 30 * VIBEVOICE_ASR_TOKENS_PER_SECOND),
        ]:
            model, audio = ensure_vibevoice_checkpoint("asr", weight_type), write_demo_clip(audio_seconds)
            run, peak = self._measure_median_run(
                partial(run_asr_command, model, audio, max_tokens, "--threads", self._thread_count), 1
            )
            bounds_ms = compute_asr_roofline_ms(peak, audio_seconds, run["prompt_tokens"], run["generated_tokens"])
            self.report.print_row(
                weight_type,
                audio_seconds,
                f"{peak.read_gb_per_s:.0f}",
                f"{run['wall_ms'] / 1000:.1f}",
                f"{run['wall_ms'] / sum(bounds_ms.values()):.2f}x",
                *(
                    f"{run[f'{stage}_ms'] / 1000:.1f} s, {run[f'{stage}_ms'] / ms:.2f}x"
                    for stage, ms in bounds_ms.items()
                ),
                self.report.check_at_most(run["peak_gb"], 11, ""),
            )

    def measure_conversion(self) -> None:
        directory = ensure_vibevoice_checkpoint("asr")
        run = run_audiopy("convert", directory, directory / "q8_0.gguf")
        self.report.print_header("Converting the 7B to q8_0", "Seconds", "Peak GB")
        self.report.print_row(f"{run['elapsed_seconds']:.0f}", self.report.check_at_most(run["peak_gb"], 4, ""))


SECTIONS = {
    "realtime": Benchmark.measure_realtime_speech,
    "cloning": Benchmark.measure_voice_cloning,
    "convert": Benchmark.measure_conversion,
    "asr": Benchmark.measure_recognition,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--runs", type=int, default=3, help="runs of each short case; the median is reported")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.runs)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
