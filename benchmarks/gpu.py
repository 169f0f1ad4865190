#!/usr/bin/env python3
"""Times each family on a GPU, at full size. Exits with 1 if a target is missed."""

import argparse
import json
import logging
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tools"))

import audiopy
import synthetic_vibevoice
from audiopy import Metrics, SpeechMetrics, TranscribeOptions
from audiopy.backend import choose_device
from audiopy.backend.devices import DeviceCounters
from processes import run_process
from report import Report
from synthetic_models import (
    FRAME_MS,
    SENTENCE,
    VIBEASR_TOKENS_PER_SECOND,
    VIBEVOICE_ASR_TOKENS_PER_SECOND,
    ensure_parakeet_checkpoint,
    ensure_vibeasr_checkpoint,
    ensure_vibevoice_checkpoint,
    ensure_whisper_checkpoint,
)
from workspace import ROOT, WORK_DIRECTORY, create_if_missing, write_demo_clip

# On an H100, in multiples of real time: for one 30 s clip, and in batches.
VIBEASR_TARGET, WHISPER_TARGET, PARAKEET_TARGET = 200, 1260, 14_000
BASELINE_TARGET = 2
_CLONING_PROMPT_TOKENS = 230  # approximately the length of the benchmark's voice and text
_COMMON_COLUMNS = "Launches", "Nodes", "MB copied", "transformers ms", "Speedup"


@dataclass(frozen=True)
class Run[M]:
    total_ms: float  # of the whole call, which includes reading the audio and the VAD
    metrics: M
    counters: DeviceCounters


@dataclass(frozen=True)
class Case:
    clips: list[Path]
    uses_vad: bool
    is_uniform: bool = True  # whether all clips have the duration that the baseline and the targets assume


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.report, self._arguments = Report(), arguments
        self._audio_seconds, self._frame_count, self._batch_size = (2, 2, 2) if arguments.small else (30, 75, 32)

    def measure_vibeasr(self) -> None:
        directory = ensure_vibeasr_checkpoint("narrow" if self._arguments.small else "full")
        # transformers does not load the ternary files, and runs the same input_sizes in bfloat16.
        baseline = "recognizer", _get_decoder_config("tts")
        self._measure_transcription(
            directory, VIBEASR_TOKENS_PER_SECOND, self._batch_size, baseline, {1: VIBEASR_TARGET}
        )

    def measure_whisper(self) -> None:
        name = self._arguments.whisper or ("whisper-tiny" if self._arguments.small else "whisper-turbo")
        if name == "synthetic":
            name = ensure_whisper_checkpoint()
        config = audiopy.Registry.default().resolve(audiopy.ModelLoadRequest(name)).files["config"]
        baseline = "whisper", json.loads(config.read_bytes())
        self._measure_transcription(
            name, VIBEASR_TOKENS_PER_SECOND, self._batch_size, baseline, {self._batch_size: WHISPER_TARGET}
        )

    def measure_parakeet(self) -> None:
        directory = ensure_parakeet_checkpoint()
        baseline = "parakeet", {"directory": str(directory)}
        self._measure_transcription(directory, None, self._batch_size, baseline, {self._batch_size: PARAKEET_TARGET})

    def measure_realtime_speech(self) -> None:
        directory = self._ensure_vibevoice_checkpoint("realtime")
        self._measure_synthesis(directory, directory / ("voice.pt" if self._arguments.small else "voice.gguf"), None)

    def measure_voice_cloning(self) -> None:
        self._measure_synthesis(
            self._ensure_vibevoice_checkpoint("tts"),
            write_demo_clip(min(10, self._audio_seconds)),
            _get_decoder_config("tts"),
        )

    def measure_vibevoice_asr(self) -> None:
        baseline = "recognizer", _get_decoder_config("asr")
        self._measure_transcription(
            self._ensure_vibevoice_checkpoint("asr"),
            VIBEVOICE_ASR_TOKENS_PER_SECOND,
            min(self._batch_size, 8),
            baseline,
            {},
        )

    def _ensure_vibevoice_checkpoint(self, variant: str) -> Path:
        if self._arguments.small:
            return create_if_missing(
                WORK_DIRECTORY / f"vibevoice-{variant}-tiny", partial(_copy_tiny_checkpoint, variant)
            )
        return ensure_vibevoice_checkpoint(variant)

    def _load_model(self, path: Path | str) -> tuple[audiopy.Model, str]:
        arguments, start = self._arguments, time.perf_counter()
        model = audiopy.load(path, backend=arguments.backend, device=arguments.device, threads=arguments.threads)
        return model, f"{Path(path).name}, loaded in {time.perf_counter() - start:.1f} s"

    def _measure_runs[M](self, model: audiopy.Model, call: Callable[[], M]) -> tuple[Run[M], Run[M]]:
        """The first run, which also traces and captures graphs, and the fastest of the others."""
        counters, runs = model.device.counters if model.device else DeviceCounters(), []
        for _ in range(1 + self._arguments.runs):
            before, start = replace(counters), time.perf_counter()
            metrics, total_ms = call(), 1000 * (time.perf_counter() - start)
            increments = DeviceCounters(*map(int.__sub__, astuple(counters), astuple(before), strict=True))
            runs.append(Run(total_ms, metrics, increments))
        return runs[0], min(runs[1:], key=lambda run: run.total_ms)

    def _time_baseline(
        self, architecture: str, config: object, batch_sizes: Sequence[int], **case: float
    ) -> list[float | None]:
        arguments = self._arguments
        if not arguments.peer_python or arguments.small or not config:
            return [None] * len(batch_sizes)
        device = {"cuda": f"cuda:{arguments.device}", "metal": "mps"}.get(arguments.backend, "cpu")
        request = {"architecture": architecture, "config": config, "device": device, "batch_sizes": batch_sizes}
        script = Path(__file__).with_name("gpu_baselines.py")
        result = run_process(
            [arguments.peer_python, script, json.dumps(request | case | {"run_count": arguments.runs})]
        )
        return list(json.loads(result.stdout.splitlines()[-1]))

    def _format_common_cells(self, run: Run[object], baseline_ms: float | None) -> tuple[object, ...]:
        counts = run.counters.launch_count, run.counters.node_count, f"{run.counters.copied_bytes / 1e6:.1f}"
        if baseline_ms is None:
            return *counts, "", ""
        return *counts, f"{baseline_ms:.0f}", self.report.check_at_least(baseline_ms / run.total_ms, BASELINE_TARGET)

    def _measure_transcription(
        self,
        path: Path | str,
        tokens_per_second: float | None,
        batch_size: int,
        baseline: tuple[str, object],
        targets: Mapping[int, float],
    ) -> None:
        """`tokens_per_second` sets the token limit. It is None for a model that stops at the end of the audio."""
        model, title = self._load_model(path)
        # Random weights repeat tokens and never emit a stop token.
        options: TranscribeOptions = {"loop_guard": False}
        if tokens_per_second:
            options["max_tokens"] = round(tokens_per_second * self._audio_seconds)

        def transcribe_clips(case: Case) -> Metrics:
            case_options: TranscribeOptions = {} if case.uses_vad else {"audio_chunk_mode": "none"}
            return model.transcribe_many(case.clips, **options | case_options)[0].metrics

        cases = self._create_cases(batch_size)
        results = [self._measure_runs(model, partial(transcribe_clips, case)) for case in cases]
        single_clip = results[0][1].metrics
        baseline_times = self._time_baseline(
            *baseline,
            (1, batch_size),
            token_count=single_clip.generated_tokens,
            audio_seconds=self._audio_seconds,
            prompt_tokens=single_clip.prompt_tokens,
        )
        baselines = dict(zip((1, batch_size), baseline_times, strict=True))

        columns = "Clips", "VAD", "Audio s", "Tokens", "First ms", "Total ms", "Encoder", "Prefill", "Decode"
        self.report.print_header(title, *columns, "Times real time", *_COMMON_COLUMNS)
        for case, (first, fastest) in zip(cases, results, strict=True):
            metrics, clip_count = fastest.metrics, len(case.clips)
            target = case.is_uniform and not self._arguments.small and targets.get(clip_count)
            times = first.total_ms, fastest.total_ms, metrics.encoder_ms, metrics.prefill_ms, metrics.decode_ms
            speed = metrics.audio_duration_ms / fastest.total_ms
            self.report.print_row(
                clip_count,
                "yes" if case.uses_vad else "no",
                f"{metrics.audio_duration_ms / 1000:.0f}",
                metrics.generated_tokens,
                *(f"{ms:.0f}" for ms in times),
                self.report.check_at_least(speed, target) if target else f"{speed:.1f}x",
                *self._format_common_cells(fastest, baselines[clip_count] if case.is_uniform else None),
            )

    def _create_cases(self, batch_size: int) -> list[Case]:
        """The first case is one clip without the VAD, which is the work that transformers does."""
        clips = [write_demo_clip(self._audio_seconds, shift) for shift in range(batch_size)]
        # Durations from 10% to 100% of the maximum, so that the first run must trace new shapes.
        durations = [round(self._audio_seconds * (1 - 0.9 * index / batch_size), 2) for index in range(batch_size)]
        return [
            *(Case(clips[:clip_count], uses_vad) for uses_vad in (False, True) for clip_count in (1, batch_size)),
            Case([write_demo_clip(duration) for duration in durations], uses_vad=True, is_uniform=False),
        ]

    def _measure_synthesis(self, path: Path, voice: Path, baseline_config: object) -> None:
        (model, title), text = self._load_model(path), SENTENCE * (1 + self._frame_count // 12)

        def synthesize_speech() -> SpeechMetrics:
            return model.speak(text, voice=voice, max_tokens=self._frame_count).metrics

        first, fastest = self._measure_runs(model, synthesize_speech)
        metrics, input_sizes = fastest.metrics, {"audio_seconds": 10, "prompt_tokens": _CLONING_PROMPT_TOKENS}
        frame_count = round(metrics.audio_duration_ms / FRAME_MS)
        (baseline_ms,) = self._time_baseline(
            "synthesizer", baseline_config, (1,), token_count=frame_count, **input_sizes
        )
        columns = "Frames", "First ms", "Total ms", "First audio ms", *metrics.stages_ms, "Times real time"
        self.report.print_header(title, *columns, *_COMMON_COLUMNS)
        times = first.total_ms, fastest.total_ms, metrics.first_audio_ms, *metrics.stages_ms.values()
        speed = f"{metrics.audio_duration_ms / fastest.total_ms:.1f}x"
        self.report.print_row(
            frame_count, *(f"{ms:.0f}" for ms in times), speed, *self._format_common_cells(fastest, baseline_ms)
        )


def _get_decoder_config(variant: str) -> object:
    return synthetic_vibevoice.LAYOUTS["checkpoints"][variant]["config"]["decoder_config"]


def _copy_tiny_checkpoint(variant: str, directory: Path) -> None:
    data = ROOT / "tests" / "data" / "vibevoice"
    shutil.copytree(data / variant, directory)
    shutil.copy(data / "tokenizer" / "tokenizer.json", directory)


SECTIONS = {
    "vibeasr": Benchmark.measure_vibeasr,
    "whisper": Benchmark.measure_whisper,
    "parakeet": Benchmark.measure_parakeet,
    "realtime": Benchmark.measure_realtime_speech,
    "cloning": Benchmark.measure_voice_cloning,
    "asr": Benchmark.measure_vibevoice_asr,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--runs", type=int, default=3, help="runs after the first; the fastest is reported")
    parser.add_argument("--whisper", metavar="PATH|ID", help="by default whisper-turbo; `synthetic` has random weights")
    parser.add_argument(
        "--peer-python", help="an interpreter with torch, transformers and diffusers, for the baselines"
    )
    parser.add_argument("--small", action="store_true", help="short inputs and tiny models (except Parakeet)")
    arguments = parser.parse_args()

    try:
        device = choose_device(arguments.backend, arguments.device)
    except audiopy.OptionError as error:
        parser.error(str(error))
    print(f"Device: {f'{device}, {device.description}' if device else 'cpu'}")
    logging.disable(logging.WARNING)  # every run ends at the token limit
    benchmark = Benchmark(arguments)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
