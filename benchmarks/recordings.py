#!/usr/bin/env python3
"""Measures long and live recordings: deleted words, memory, speed and latency. Exits with 1 if a target is missed."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from threading import Thread
from typing import IO

import jiwer
import numpy as np
import soundfile

import audiopy
from audiopy.audio import encode_pcm16
from audiopy.evaluation.scoring import get_longest_deletion, get_longest_insertion
from processes import get_audiopy_executable, run_audiopy
from report import Report
from speech_sets import (
    SAMPLE_RATE,
    SPEECH_DIRECTORY,
    Clip,
    align_words,
    concatenate_samples,
    concatenate_texts,
    list_calls,
    list_english_clips,
    list_five_minute_clips,
    shuffle_clips,
    write_clip,
    write_five_minute_recording,
)
from synthetic_models import ensure_vibeasr_checkpoint, get_vibeasr_token_count, run_asr_command
from whisper_baselines import run_baseline
from workspace import ROOT, WORK_DIRECTORY, create_if_missing

DIGITS_DIRECTORY = SPEECH_DIRECTORY.parent / "golden" / "digits" / "recordings"
SHIFTS_SECONDS = (0, 7, 15)
SHUFFLE_COUNT = 6

type Aligner = Callable[[Sequence[str], Sequence[str]], jiwer.WordOutput]


def align_digits(references: Sequence[str], hypotheses: Sequence[str]) -> jiwer.WordOutput:
    """Align without the English normalizer, which would merge digits into numbers."""
    expected, actual = ([text.lower().replace(".", "") for text in texts] for texts in (references, hypotheses))
    return jiwer.process_words(expected, actual)


def generate_non_speech_signals() -> dict[str, np.ndarray]:
    """60 s of each signal, by name."""
    rng, times = np.random.default_rng(0), np.arange(60 * SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(np.repeat(220 * 2 ** (rng.integers(0, 24, 60) / 12), SAMPLE_RATE)) / SAMPLE_RATE
    return {
        "Ring tone": 0.15 * (np.sin(880 * np.pi * times) + np.sin(960 * np.pi * times)) * (times % 6 < 2),
        "Chords": 0.1 * (np.sin(phase) + np.sin(1.26 * phase) + np.sin(1.5 * phase)),
        "Noise": 0.05 * rng.standard_normal(len(times)),
    }


def ensure_repeated_mp3(clip: Clip, repeat_count: int) -> Path:
    def write_mp3(path: Path) -> None:
        with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, format="MP3") as file:
            for _ in range(repeat_count):
                file.write(clip.read_samples())

    return create_if_missing(WORK_DIRECTORY / "speech" / f"{clip.path.stem}-times-{repeat_count}.mp3", write_mp3)


class Benchmark:
    def __init__(self, model_name: str, run_count: int) -> None:
        self.report, self._model_name, self._run_count = Report(), model_name, run_count

    def measure_word_errors(self) -> None:
        self._compare_concatenations(self._model_name, list_five_minute_clips(), align_words, language="en")

    def measure_shuffled_recordings(self) -> None:
        """The speaker and the loudness change every few seconds, which makes Whisper skip sentences."""
        model, clips, report = audiopy.load(self._model_name), list_english_clips(), self.report
        columns = "Seed", "WER %", "Longest deletion", "Longest insertion", "Problems"
        report.print_header(f"All {len(clips)} clips concatenated in random orders", *columns)
        for seed in range(SHUFFLE_COUNT):
            shuffled = shuffle_clips(clips, seed)
            transcript = model.transcribe((concatenate_samples(shuffled), SAMPLE_RATE))
            alignment = align_words([concatenate_texts(shuffled)], [transcript.text])
            run_lengths = get_longest_deletion(alignment), get_longest_insertion(alignment)
            cells = (report.check_at_most(length, 3, "") for length in run_lengths)
            report.print_row(seed, f"{100 * alignment.wer:.2f}", *cells, len(transcript.problems))

    def compare_calls(self) -> None:
        """Telephone calls have short turns, long silences and noise, which read speech lacks."""
        report, calls, wer = self.report, list_calls(), {}
        columns = "Program", "Seconds", "WER %", "Longest deletion", "Longest insertion"
        report.print_header(f"{self._model_name} on {len(calls)} telephone calls", *columns)
        for program in ("faster-whisper with its VAD", "audiopy"):
            result = run_baseline(program, self._model_name, [call.path for call in calls])
            alignment = align_words([call.text for call in calls], result.texts)
            wer[program] = 100 * alignment.wer
            run_lengths = get_longest_deletion(alignment), get_longest_insertion(alignment)
            report.print_row(program, f"{sum(result.file_seconds):.1f}", f"{wer[program]:.2f}", *run_lengths)
        excess_wer = wer["audiopy"] - wer["faster-whisper with its VAD"]
        report.print_row("WER above the baseline's", "", report.check_at_most(excess_wer, 0, ""), "", "")

    def measure_digit_errors(self) -> None:
        entries = map(json.loads, (DIGITS_DIRECTORY / "manifest.jsonl").read_text(encoding="utf-8").splitlines())
        clips, total_seconds = [], 0.0
        for entry in cycle(entries):
            clips.append(Clip(DIGITS_DIRECTORY / entry["audio"], entry["text"]))
            if (total_seconds := total_seconds + entry["seconds"] + 0.5) > 600:
                break
        self._compare_concatenations(ROOT / "demo" / "digits", clips, align_digits, chunk_seconds=6)

    def _compare_concatenations(
        self,
        name: str | Path,
        clips: Sequence[Clip],
        align: Aligner,
        language: str | None = None,
        chunk_seconds: float | None = None,
    ) -> None:
        """Compare `clips` one by one with their concatenation, shifted or split by a non-speech interval."""
        model, report, references = audiopy.load(name), self.report, [concatenate_texts(clips)]
        options: audiopy.TranscribeOptions = {"language": language} if language else {}
        transcripts = model.transcribe_many([clip.path for clip in clips], **options)
        baseline = align(references, [" ".join(transcript.text for transcript in transcripts)])
        columns = "Case", "WER %", "Above one by one", "Longest deletion", "Segments in the non-speech interval"
        report.print_header(f"{Path(name).name}, {len(clips)} clips concatenated", *columns)
        report.print_row("One by one", f"{100 * baseline.wer:.2f}", "", get_longest_deletion(baseline), "")

        options["audio_chunk_seconds"] = chunk_seconds
        first_half, second_half = map(concatenate_samples, (clips[: len(clips) // 2], clips[len(clips) // 2 :]))
        signals, interval_start = generate_non_speech_signals(), len(first_half) / SAMPLE_RATE
        cases = {
            f"Shifted by {shift} s": [np.zeros(shift * SAMPLE_RATE), first_half, second_half]
            for shift in SHIFTS_SECONDS
        }
        cases |= {case: [first_half, signal, second_half] for case, signal in signals.items()}
        for case, parts in cases.items():
            transcript = model.transcribe((np.concatenate(parts), SAMPLE_RATE), **options)
            alignment = align(references, [transcript.text])
            midpoints = ((segment.start + segment.end) / 2 for segment in transcript.segments)
            hallucination_count = sum(0 < midpoint - interval_start < 60 for midpoint in midpoints)
            report.print_row(
                case,
                f"{100 * alignment.wer:.2f}",
                report.check_at_most(100 * (alignment.wer - baseline.wer), 1, ""),
                report.check_at_most(get_longest_deletion(alignment), 4, ""),
                report.check_zero(hallucination_count) if case in signals else "",
            )

    def measure_duration_scaling(self) -> None:
        report, clip = self.report, write_five_minute_recording()
        flags = (
            "--model",
            self._model_name,
            "--language",
            "en",
            "--metrics",
            "--out",
            WORK_DIRECTORY / "speech" / "long.srt",
        )
        columns = "Minutes", "Peak GB", "Of the first", "Seconds", "Of the first's real-time factor"
        report.print_header(f"{self._model_name} on MP3", *columns)
        first_run = None
        for repeat_count in (1, 36):
            run = run_audiopy("transcribe", ensure_repeated_mp3(clip, repeat_count), *flags)
            first_run = first_run or run
            report.print_row(
                f"{run['audio_duration_ms'] / 60_000:.0f}",
                f"{run['peak_gb']:.3f}",
                report.check_at_most(run["peak_gb"] / first_run["peak_gb"], 1.1),
                f"{run['elapsed_seconds']:.1f}",
                report.check_at_most(run["elapsed_seconds"] / repeat_count / first_run["elapsed_seconds"], 1.1),
            )

    def compare_with_baselines(self) -> None:
        report, clip = self.report, write_five_minute_recording()
        report.print_header(
            f"{self._model_name} on the five-minute file", "Program", "Seconds", "WER %", "Longest deletion"
        )
        elapsed_seconds, wer = {}, {}
        for program in ("faster-whisper", "faster-whisper batched", "audiopy"):
            results = (run_baseline(program, self._model_name, [clip.path]) for _ in range(self._run_count))
            fastest = min(results, key=lambda result: result.file_seconds)
            alignment = align_words([clip.text], fastest.texts)
            elapsed_seconds[program], wer[program] = fastest.file_seconds[0], 100 * alignment.wer
            report.print_row(
                program, f"{elapsed_seconds[program]:.2f}", f"{wer[program]:.2f}", get_longest_deletion(alignment)
            )
        report.print_row(
            "Speedup over the batched mode, and WER above the sequential mode",
            report.check_at_least(elapsed_seconds["faster-whisper batched"] / elapsed_seconds["audiopy"], 2),
            report.check_at_most(wer["audiopy"] - wer["faster-whisper"], 0, ""),
            "",
        )

    def measure_vibeasr_scaling(self) -> None:
        """Random weights never stop, so every chunk generates the tokens of 30 s, whatever its duration."""
        report, model, max_tokens = self.report, ensure_vibeasr_checkpoint(), get_vibeasr_token_count(30)
        recording = write_five_minute_recording()
        short_rtf, long_rtf = (
            min(run_asr_command(model, clip.path, max_tokens)["rtf"] for _ in range(self._run_count))
            for clip in (write_clip("thirty-seconds", recording.read_samples()[: 30 * SAMPLE_RATE], ""), recording)
        )
        report.print_header("Full-size vibeasr, ms for each second of audio", "30 s", "Five minutes", "Ratio")
        report.print_row(
            f"{1000 * short_rtf:.1f}", f"{1000 * long_rtf:.1f}", report.check_at_most(long_rtf / short_rtf, 1)
        )

    def measure_live_latency(self) -> None:
        """The first utterance is excluded, since its latency includes loading the model."""
        title = f"{self._model_name} on stdin, in real time"
        self.report.print_header(title, "Utterance s", "Latency from its end to the last text, s")
        command = [str(get_audiopy_executable()), "transcribe", "-", "--model", self._model_name]
        arrival_times: list[float] = []
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
            assert process.stdin
            assert process.stdout
            lines = process.stdout
            Thread(target=lambda: arrival_times.extend(time.perf_counter() for _ in lines), daemon=True).start()
            for index, clip in enumerate(list_english_clips()[:57:7]):
                samples = clip.read_samples()
                frame_rms = samples[: len(samples) // 160 * 160].reshape(-1, 160).std(axis=1)
                speech_stop = 160 * (int(np.flatnonzero(frame_rms > frame_rms.max() / 20)[-1]) + 1)
                _write_in_real_time(process.stdin, samples[:speech_stop])
                end_time = time.perf_counter()
                _write_in_real_time(process.stdin, np.pad(samples[speech_stop:], (0, 4 * SAMPLE_RATE)))
                if index:
                    latency = arrival_times[-1] - end_time if arrival_times and arrival_times[-1] > end_time else np.inf
                    self.report.print_row(
                        f"{speech_stop / SAMPLE_RATE:.1f}", self.report.check_at_most(latency, 1.5, "")
                    )
            process.stdin.close()


def _write_in_real_time(pipe: IO[bytes], samples: np.ndarray) -> None:
    """Write `samples` to `pipe` in blocks of 20 ms, each at the time that a microphone would deliver it."""
    start_time, block_size = time.perf_counter(), SAMPLE_RATE // 50
    for offset in range(0, len(samples), block_size):
        block = samples[offset : offset + block_size]
        time.sleep(max(0.0, start_time + (offset + len(block)) / SAMPLE_RATE - time.perf_counter()))
        pipe.write(encode_pcm16(block))


SECTIONS = {
    "words": Benchmark.measure_word_errors,
    "shuffled": Benchmark.measure_shuffled_recordings,
    "calls": Benchmark.compare_calls,
    "digits": Benchmark.measure_digit_errors,
    "length": Benchmark.measure_duration_scaling,
    "peers": Benchmark.compare_with_baselines,
    "vibeasr": Benchmark.measure_vibeasr_scaling,
    "live": Benchmark.measure_live_latency,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--model", default="whisper-base", help="the id of a Whisper download")
    parser.add_argument("--runs", type=int, default=3, help="runs of each timed case; the fastest is reported")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.model, arguments.runs)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
