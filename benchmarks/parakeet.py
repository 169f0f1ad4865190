#!/usr/bin/env python3
"""Measures Parakeet's word errors, time against the roofline bound and memory, and what the model `auto` adds.

It exits with 1 if a target is missed.
With --onnx-python, it also runs onnx-asr on an int8 export of the same weights. The scripts that export and run it are
in the directory `tools` beside the speech set.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
import soxr

import audiopy
from audiopy.audio import ChunkingConfig, LengthChunker
from audiopy.backend import Backend
from audiopy.evaluation.scoring import UNDETERMINED_LANGUAGE, align_texts, get_longest_deletion, get_longest_insertion
from machine import PeakThroughput, run_with_peak_throughput
from processes import run_audiopy, run_process
from report import Report
from speech_sets import (
    SAMPLE_RATE,
    SPEECH_DIRECTORY,
    Clip,
    align_words,
    compute_wer_percent,
    concatenate_samples,
    concatenate_texts,
    list_calls,
    list_clips,
    shuffle_clips,
    write_clip,
    write_english_wavs,
    write_five_minute_recording,
)
from workspace import WORK_DIRECTORY, create_if_missing

MODEL, THREAD_COUNT = "parakeet", 2
GMAC_PER_SECOND, GB_PER_SECOND = 7.53, 0.064  # of audio: the multiply-adds, and the weights that decoding reads
BASELINE_WINDOW_SECONDS, SHUFFLE_COUNT = (15, 30, 60), 6
TOOLS_DIRECTORY = SPEECH_DIRECTORY.parent / "tools"

# As in the baseline's script, the time excludes loading and one warm-up call. It includes audio decoding and the VAD.
_TIMING_SCRIPT = """
import json, sys, time
import audiopy
name, thread_count, warm_up_path, *paths = sys.argv[1:]
model = audiopy.load(name, threads=int(thread_count))
model.transcribe(warm_up_path)
start = time.perf_counter()
texts = [model.transcribe(path).text for path in paths]
print(json.dumps([texts, time.perf_counter() - start]))
"""
# Prints the baseline's time, which it reports on stderr, as the last line of stdout.
_BASELINE_WRAPPER = (
    "import runpy, sys; del sys.argv[0]; sys.stderr = sys.stdout; runpy.run_path(sys.argv[0], None, '__main__')"
)


@dataclass(frozen=True)
class Run:
    texts: list[str]
    seconds: float
    process_seconds: float
    peak_bytes: int


def compute_roofline_seconds(peak: PeakThroughput, audio_seconds: float) -> float:
    return audio_seconds * (GMAC_PER_SECOND / peak.int8_gmac_per_s + GB_PER_SECOND / peak.read_gb_per_s)


def run_model(name: str, clips: Sequence[Clip]) -> Run:
    paths = [clip.path for clip in (write_english_wavs()[0], *clips)]
    result = run_process([sys.executable, "-c", _TIMING_SCRIPT, name, THREAD_COUNT, *paths])
    texts, seconds = json.loads(result.stdout.splitlines()[-1])
    return Run(texts, seconds, result.elapsed_seconds, result.peak_bytes)


def transcribe_clips(name: str, clips: Sequence[Clip]) -> list[str]:
    with audiopy.load(name, threads=THREAD_COUNT) as model:
        return [transcript.text for transcript in model.transcribe_many([clip.path for clip in clips])]


def run_onnx_baseline(python: str, clips: Sequence[Clip]) -> Run:
    def export_model(directory: Path) -> None:
        subprocess.run([python, TOOLS_DIRECTORY / "export_parakeet_onnx.py", directory], check=True)

    directory = create_if_missing(WORK_DIRECTORY / "parakeet-onnx", export_model)
    arguments = [TOOLS_DIRECTORY / "run_onnx_asr.py", directory, THREAD_COUNT, *(clip.path for clip in clips)]
    result = run_process([python, "-c", _BASELINE_WRAPPER, *arguments])
    *texts, seconds = result.stdout.splitlines()[-len(clips) - 1 :]
    return Run(texts, float(seconds), result.elapsed_seconds, result.peak_bytes)


def transcribe_in_windows(python: str, calls: Sequence[Clip], window_seconds: int) -> list[str]:
    """The baseline's text for each of `calls`, which are split at energy minima into at most `window_seconds`."""
    config, windows = ChunkingConfig(SAMPLE_RATE, window_seconds * SAMPLE_RATE, 1), []
    for call in calls:
        samples = soxr.resample(*soundfile.read(call.path, dtype="float32"), SAMPLE_RATE)
        chunks = LengthChunker(config).push_block(samples, is_final=True)
        windows.append([write_clip(f"{call.path.stem}-{chunk.offset}", chunk.samples, "") for chunk in chunks])
    texts = iter(run_onnx_baseline(python, list(chain(*windows))).texts)
    return [" ".join(islice(texts, len(call_windows))) for call_windows in windows]


class Benchmark:
    def __init__(self, onnx_python: str | None, run_count: int) -> None:
        self.report, self._onnx_python, self._run_count = Report(), onnx_python, run_count

    def measure_accuracy(self) -> None:
        report, english = self.report, write_english_wavs()
        european = [clip for clip in list_clips() if clip.language in ("de", "es", "fr", "pt")]
        english_wer = compute_wer_percent(english, transcribe_clips(MODEL, english))
        references = [clip.text for clip in european]
        european_wer = 100 * align_texts(references, transcribe_clips(MODEL, european), UNDETERMINED_LANGUAGE).wer
        report.print_header("Word errors with the defaults", "Speech", "WER")
        report.print_row(f"{len(english)} English clips", report.check_at_most(english_wer, 2.8, "%"))
        report.print_row(f"{len(european)} clips in de, es, fr and pt", report.check_at_most(european_wer, 4, "%"))
        columns = "Seed", "WER", "Above one by one", "Longest deletion", "Longest insertion"
        report.print_header("The English clips, concatenated in random orders", *columns)
        for seed in range(SHUFFLE_COUNT):
            shuffled = shuffle_clips(english, seed)
            recording = write_clip("shuffled", concatenate_samples(shuffled), concatenate_texts(shuffled))
            alignment = align_words([recording.text], transcribe_clips(MODEL, [recording]))
            report.print_row(
                seed,
                f"{100 * alignment.wer:.2f}%",
                report.check_at_most(100 * alignment.wer - english_wer, 0.7, " points"),
                report.check_at_most(get_longest_deletion(alignment), 3, ""),
                get_longest_insertion(alignment),
            )

    def measure_calls(self) -> None:
        report, calls, baseline_wers = self.report, list_calls(), []
        report.print_header(f"{len(calls)} telephone calls", "Program", "WER")
        if python := self._onnx_python:
            for seconds in BASELINE_WINDOW_SECONDS:
                baseline_wers.append(compute_wer_percent(calls, transcribe_in_windows(python, calls, seconds)))
                report.print_row(f"onnx-asr in windows of {seconds} s", f"{baseline_wers[-1]:.2f}%")
        wer = compute_wer_percent(calls, transcribe_clips(MODEL, calls))
        report.print_row("audiopy", report.check_at_most(wer, min(baseline_wers, default=100), "%"))

    def measure_auto(self) -> None:
        report, recording = self.report, write_five_minute_recording()
        report.print_header(
            f"Five minutes of English, best of {self._run_count}", "Model", "WER", "Time", "Ratio", "Memory"
        )
        rounds = [[run_model(name, [recording]) for name in (MODEL, "auto")] for _ in range(self._run_count)]
        alone, auto = (min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True))
        for name, run, ratio in (
            (MODEL, alone, ""),
            ("auto", auto, report.check_at_most(auto.seconds / alone.seconds, 1.15)),
        ):
            wer = compute_wer_percent([recording], run.texts)
            report.print_row(name, f"{wer:.2f}%", f"{run.seconds:.1f} s", ratio, f"{run.peak_bytes / 1e9:.2f} GB")
        clips = [clip for clip in list_clips() if clip.language in ("ja", "zh")]
        pairs = zip(*(transcribe_clips(name, clips) for name in ("auto", "whisper-small")), strict=True)
        report.print_header("The Japanese and Chinese clips", "Texts that differ from whisper-small's")
        report.print_row(report.check_zero(sum(actual != expected for actual, expected in pairs)))

    def measure_noise(self) -> None:
        clips, rng = write_english_wavs(), np.random.default_rng(0)
        noisy = [(x + rng.normal(0, x.std() / 10**0.5, len(x)), SAMPLE_RATE) for x in map(Clip.read_samples, clips)]
        wer = {}
        for precision in ("int8", "float"):
            with audiopy.load(MODEL, threads=THREAD_COUNT, precision=precision) as model:
                wer[precision] = compute_wer_percent(clips, [result.text for result in model.transcribe_many(noisy)])
        self.report.print_header("The English clips with white noise at 10 dB", "int8", "float", "Difference")
        difference = self.report.check_at_most(wer["int8"] - wer["float"], 0.5, " points")
        self.report.print_row(f"{wer['int8']:.2f}%", f"{wer['float']:.2f}%", difference)

    def measure_short_clips(self) -> None:
        clips = write_english_wavs()[::7]
        self._compare_speed(f"{len(clips)} clips, one by one", clips, clips, self._run_count)

    def measure_hour(self) -> None:
        clips, total_seconds, all_clips = [], 0.0, cycle(write_english_wavs())
        while total_seconds < 3600:
            clips.append(next(all_clips))
            total_seconds += clips[-1].duration_seconds
        recording = write_clip("hour", concatenate_samples(clips), concatenate_texts(clips))
        self._compare_speed("An hour of speech in one file, which onnx-asr gets as clips", [recording], clips, 1)

    def measure_startup(self) -> None:
        report, clip = self.report, write_english_wavs()[0]
        report.print_header("Process start to text on 3.5 s, median of 5", "Program", "Time")
        for name in (MODEL, "auto"):
            flags = "transcribe", clip.path, "--model", name, "--threads", THREAD_COUNT
            seconds = median(run_audiopy(*flags)["elapsed_seconds"] for _ in range(5))
            report.print_row(f"audiopy transcribe --model {name}", f"{seconds:.2f} s")
        if python := self._onnx_python:
            # The baseline transcribes the clip twice, once to warm up.
            runs = (run_onnx_baseline(python, [clip]) for _ in range(5))
            baseline_seconds = median(run.process_seconds - run.seconds for run in runs)
            report.print_row("onnx-asr", f"{baseline_seconds:.2f} s")
            report.print_row("Speedup of auto", report.check_at_least(baseline_seconds / seconds, 1))

    def _compare_speed(self, title: str, inputs: Sequence[Clip], clips: Sequence[Clip], run_count: int) -> None:
        """Time `inputs`, whose speech is that of `clips`. The bound counts only `clips`, without silence between."""
        report, audio_seconds = self.report, sum(clip.duration_seconds for clip in clips)
        columns = "Program", "WER", "Time", "Roofline bound", "Over the bound", "Peak memory", "Speedup"
        report.print_header(f"{title}: {audio_seconds:.0f} s, best of {run_count}", *columns)
        instruction_set = Backend(1).instruction_set
        results = list(
            run_with_peak_throughput(lambda: run_model(MODEL, inputs), run_count, THREAD_COUNT, instruction_set)
        )
        run = min((run for run, _ in results), key=lambda run: run.seconds)
        bound = min(compute_roofline_seconds(peak, audio_seconds) for _, peak in results)
        speedup = ""
        if python := self._onnx_python:
            baseline = min((run_onnx_baseline(python, clips) for _ in range(run_count)), key=lambda run: run.seconds)
            speedup = report.check_at_least(baseline.seconds / run.seconds, 2)
            report.print_row(
                "onnx-asr",
                f"{compute_wer_percent(clips, baseline.texts):.2f}%",
                f"{baseline.seconds:.1f} s",
                f"{bound:.1f} s",
                f"{baseline.seconds / bound:.2f}x",
                f"{baseline.peak_bytes / 1e9:.2f} GB",
                "",
            )
        report.print_row(
            "audiopy",
            f"{compute_wer_percent(inputs, run.texts):.2f}%",
            f"{run.seconds:.1f} s",
            f"{bound:.1f} s",
            report.check_at_most(run.seconds / bound, 1.25),
            report.check_at_most(run.peak_bytes / 1e9, 1, " GB"),
            speedup,
        )


SECTIONS = {
    "accuracy": Benchmark.measure_accuracy,
    "calls": Benchmark.measure_calls,
    "noise": Benchmark.measure_noise,
    "clips": Benchmark.measure_short_clips,
    "hour": Benchmark.measure_hour,
    "auto": Benchmark.measure_auto,
    "start": Benchmark.measure_startup,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--runs", type=int, default=3, help="of the short clips, and of the comparison with auto")
    parser.add_argument("--onnx-python", help="an interpreter with onnx-asr, onnx, safetensors and huggingface-hub")
    arguments = parser.parse_args()
    audiopy.load("auto").preload()  # downloads and quantizes the weights before anything is timed
    benchmark = Benchmark(arguments.onnx_python, arguments.runs)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
