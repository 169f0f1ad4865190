#!/usr/bin/env python3
"""Compares Whisper with faster-whisper and whisper.cpp on the same weights. Exits with 1 if a target is missed."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median

import numpy as np

import audiopy
from processes import run_audiopy
from report import Report
from speech_sets import SAMPLE_RATE, Clip, compute_wer_percent, write_english_wavs
from whisper_baselines import THREAD_COUNT, run_baseline

BASELINES = ("faster-whisper", "whisper.cpp")
PROGRAMS = ("audiopy", *BASELINES)


class Benchmark:
    def __init__(self, models: Sequence[str]) -> None:
        self.report, self._models = Report(), models

    def warm_up_caches(self, programs: Sequence[str]) -> None:
        """Convert the weights for `programs` and fill the page cache, before anything is timed."""
        for model in self._models:
            for program in programs:
                run_baseline(program, model, [write_english_wavs()[0].path])

    def compare_clips(self) -> None:
        report, clips = self.report, write_english_wavs()
        report.print_header(f"{len(clips)} English clips, one by one", "Model", "Program", "WER", "Time", "Peak memory")
        summary_rows = []
        for model in self._models:
            results = {program: run_baseline(program, model, [clip.path for clip in clips]) for program in PROGRAMS}
            wer = {program: compute_wer_percent(clips, result.texts) for program, result in results.items()}
            total_seconds = {program: sum(result.file_seconds) for program, result in results.items()}
            for program, result in results.items():
                cells = f"{wer[program]:.2f}%", f"{total_seconds[program]:.1f} s", f"{result.peak_bytes / 1e6:.0f} MB"
                report.print_row(model, program, *cells)
            summary_rows.append(
                (
                    model,
                    report.check_at_most(wer["audiopy"] - wer["faster-whisper"], 0.3, " points"),
                    report.check_at_least(min(total_seconds[name] for name in BASELINES) / total_seconds["audiopy"], 3),
                    report.check_at_most(results["audiopy"].peak_bytes / results["faster-whisper"].peak_bytes, 1),
                )
            )
        report.print_header(
            "Against the baselines", "Model", "WER over faster-whisper's", "Speedup over the faster", "Memory"
        )
        for row in summary_rows:
            report.print_row(*row)

    def compare_startup(self) -> None:
        report, path = self.report, write_english_wavs()[0].path
        report.print_header(
            "Process start to text on 3.5 s, median of 5", "Model", "audiopy transcribe", *BASELINES, "Speedup"
        )
        for model in self._models:
            runs = [
                [
                    run_audiopy("transcribe", path, "--model", model, "--threads", THREAD_COUNT)["elapsed_seconds"],
                    *(run_baseline(name, model, [path]).process_seconds for name in BASELINES),
                ]
                for _ in range(5)
            ]
            audiopy_seconds, *baseline_seconds = medians = list(map(median, zip(*runs, strict=True)))
            speedup = report.check_at_least(min(baseline_seconds) / audiopy_seconds, 1)
            report.print_row(model, *(f"{value:.2f} s" for value in medians), speedup)

    def measure_features(self) -> None:
        clips, name = write_english_wavs(), self._models[0]
        model = audiopy.load(name, threads=THREAD_COUNT)
        float_model = audiopy.load(name, threads=THREAD_COUNT, precision="float")
        self.report.print_header(f"The same clips with {name}, through Python", "Setting", "WER", "Time")
        rng, paths = np.random.default_rng(0), [clip.path for clip in clips]
        noisy = [(x + rng.normal(0, x.std() / 10**0.5, len(x)), SAMPLE_RATE) for x in map(Clip.read_samples, clips)]
        settings: dict[str, Callable[[], list[audiopy.Transcript]]] = {
            "Defaults, which detect the language": lambda: [model.transcribe(path) for path in paths],
            "`transcribe_many`": lambda: model.transcribe_many(paths),
            "`word_timestamps`": lambda: [model.transcribe(path, word_timestamps=True) for path in paths],
            "`beam_size=5`": lambda: [model.transcribe(path, beam_size=5) for path in paths],
            "`precision=float`": lambda: [float_model.transcribe(path) for path in paths],
            "White noise at 10 dB below the speech": lambda: [model.transcribe(audio) for audio in noisy],
            "That noise with `precision=float`": lambda: [float_model.transcribe(audio) for audio in noisy],
        }
        for setting, transcribe_clips in settings.items():
            start = time.perf_counter()
            texts = [transcript.text for transcript in transcribe_clips()]
            elapsed_seconds = time.perf_counter() - start
            self.report.print_row(setting, f"{compute_wer_percent(clips, texts):.2f}%", f"{elapsed_seconds:.1f} s")


SECTIONS = {
    "clips": Benchmark.compare_clips,
    "start": Benchmark.compare_startup,
    "features": Benchmark.measure_features,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["whisper-base", "whisper-small"])
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.models)
    benchmark.warm_up_caches(["audiopy"] if set(arguments.only) == {"features"} else PROGRAMS)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
