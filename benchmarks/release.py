#!/usr/bin/env python3
"""Times this checkout beside another install of audiopy, in alternating runs.

Exits with 1 if it is more than 3% slower, or has a higher word error rate (WER).
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from processes import Measurements, run_audiopy
from report import Report
from server_client import TranscriptionRequest, run_server, send_concurrently, send_sequentially
from speech_sets import (
    Clip,
    compute_wer_percent,
    concatenate_samples,
    concatenate_texts,
    list_english_clips,
    shuffle_clips,
    write_clip,
    write_english_wavs,
)
from synthetic_models import (
    VIBEVOICE_ASR_TOKENS_PER_SECOND,
    ensure_realtime_voice,
    ensure_vibeasr_checkpoint,
    ensure_vibevoice_checkpoint,
    get_vibeasr_token_count,
    run_asr_command,
    run_speak_command,
)
from vibeasr_roofline import RECORDED_SECONDS
from whisper_baselines import THREAD_COUNT
from workspace import write_demo_clip

MAX_RATIO = 1.03  # an allowance for timing noise
_CLIENT_COUNT, _REQUESTS_PER_CLIENT = 16, 3
_FRAME_COUNT = 36


@dataclass(frozen=True)
class Run:
    elapsed_seconds: float
    texts: Sequence[str] = ()


class Benchmark:
    def __init__(self, other_python: str, run_count: int | None, whisper_model: str) -> None:
        self.report, self._pythons = Report(), (other_python, sys.executable)
        self._run_count, self._whisper_model = run_count, whisper_model

    def compare_vibeasr_commands(self) -> None:
        model = ensure_vibeasr_checkpoint()
        self._print_header("vibeasr, from process start to text")
        for duration_seconds in RECORDED_SECONDS:
            audio, max_tokens = write_demo_clip(duration_seconds), get_vibeasr_token_count(duration_seconds)
            run_command = partial(run_asr_command, model, audio, max_tokens, "--threads", THREAD_COUNT)
            self._compare_command(f"{duration_seconds} s", run_command, 7)

    def compare_whisper_single_clips(self) -> None:
        clips = write_english_wavs()
        self._print_header("Whisper")
        for model in ("whisper-base", "whisper-small"):
            run_command = partial(run_audiopy, "transcribe", clips[0].path, "--model", model, "--threads", THREAD_COUNT)
            self._compare_command(f"{model}, from process start to text on 3.5 s", run_command, 7)
            self._compare_one_by_one(f"{model}, the English clips", model, clips)

    def compare_vibeasr_batch(self) -> None:
        model, paths = ensure_vibeasr_checkpoint(), [write_demo_clip(10, shift) for shift in range(8)]
        options = {"max_tokens": get_vibeasr_token_count(10), "loop_guard": False}
        self._print_header("vibeasr, one `transcribe_many` call")
        self._warm_up_caches(partial(_time_batch, model, [write_demo_clip(1)], options | {"max_tokens": 2}))
        self._compare_times("8 clips of 10 s", [partial(_time_batch, model, paths, options)] * self._get_run_count(3))

    def compare_whisper_batch(self) -> None:
        self._start_whisper_section("one `transcribe_many` call")
        self._compare_whisper_call("the defaults", write_english_wavs(), {}, 2)

    def compare_whisper_options(self) -> None:
        clips = write_english_wavs()[::7]
        self._start_whisper_section("one `transcribe_many` call with options")
        self._compare_whisper_call("`beam_size=5`", clips, {"beam_size": 5}, 3)
        self._compare_whisper_call("`word_timestamps`", clips, {"word_timestamps": True}, 3)

    def compare_long_recordings(self) -> None:
        """Each run concatenates the English clips in a different order. The WER is that of all runs together."""
        orders = [shuffle_clips(list_english_clips(), seed) for seed in range(self._get_run_count(2))]
        recordings = [
            write_clip(f"shuffled-{seed}", concatenate_samples(clips), concatenate_texts(clips))
            for seed, clips in enumerate(orders)
        ]
        self._start_whisper_section("long recordings")
        case = f"{len(recordings)} shuffled recordings of {recordings[0].duration_seconds:.0f} s"
        timers = [partial(_time_batch, self._whisper_model, [one.path], {"language": "en"}) for one in recordings]
        self._compare_wer(case, recordings, self._compare_times(case, timers))

    def compare_server_throughput(self) -> None:
        clips = write_english_wavs()[::2][: _CLIENT_COUNT * _REQUESTS_PER_CLIENT]
        requests, run_count = [TranscriptionRequest(clip.path) for clip in clips], self._get_run_count(3)
        indices_by_client = [range(start, len(clips), _CLIENT_COUNT) for start in range(min(_CLIENT_COUNT, len(clips)))]

        def time_server(python: str) -> Run:
            with run_server(self._whisper_model, "--threads", THREAD_COUNT, python=python) as port:
                send_sequentially(port, requests[:1])
                texts, elapsed_seconds = send_concurrently(
                    port, [[requests[index] for index in indices] for indices in indices_by_client]
                )
            return Run(elapsed_seconds, texts)

        self._print_header(f"{self._whisper_model}, the server")
        audio_seconds = sum(clip.duration_seconds for clip in clips)
        case = f"{len(indices_by_client)} clients, {len(clips)} requests, {audio_seconds:.0f} s of audio"
        references = [clips[index] for indices in indices_by_client for index in indices]
        self._compare_wer(case, references * run_count, self._compare_times(case, [time_server] * run_count))

    def compare_realtime_speech(self) -> None:
        model, voice = ensure_vibevoice_checkpoint("realtime", "q8_0"), ensure_realtime_voice()
        self._print_header("VibeVoice Realtime-0.5B in q8_0, from process start to audio file")
        run_command = partial(run_speak_command, model, voice, _FRAME_COUNT, 3, THREAD_COUNT)
        self._compare_command(f"{_FRAME_COUNT} frames", run_command, 5)

    def compare_voice_cloning(self) -> None:
        model, voice = ensure_vibevoice_checkpoint("tts", "q8_0"), write_demo_clip(10)
        self._print_header("VibeVoice 1.5B in q8_0, from process start to audio file")
        run_command = partial(run_speak_command, model, voice, _FRAME_COUNT, 3, THREAD_COUNT)
        self._compare_command(f"A 10 s voice, {_FRAME_COUNT} frames", run_command, 3)

    def compare_vibevoice_asr(self) -> None:
        model, duration_seconds = ensure_vibevoice_checkpoint("asr", "q8_0"), RECORDED_SECONDS[0]
        audio, max_tokens = write_demo_clip(duration_seconds), round(VIBEVOICE_ASR_TOKENS_PER_SECOND * duration_seconds)
        self._print_header("VibeVoice-ASR 7B in q8_0, from process start to text")
        run_command = partial(run_asr_command, model, audio, max_tokens, "--threads", THREAD_COUNT)
        self._compare_command(f"{duration_seconds} s", run_command, 3)

    def _get_run_count(self, default: int) -> int:
        return self._run_count or default

    def _print_header(self, title: str) -> None:
        self.report.print_header(title, "Case", "The other install", "This checkout", "Ratio")

    def _warm_up_caches(self, run: Callable[[str], object]) -> None:
        """Call `run` for both interpreters, to fill the page, bytecode and quantization caches."""
        for python in self._pythons:
            run(python)

    def _start_whisper_section(self, title: str) -> None:
        self._print_header(f"{self._whisper_model}, {title}")
        self._warm_up_caches(partial(_time_batch, self._whisper_model, [write_english_wavs()[0].path], {}))

    def _compare_whisper_call(
        self, label: str, clips: list[Clip], options: Mapping[str, object], default_run_count: int
    ) -> None:
        case, run_count = f"{len(clips)} clips with {label}", self._get_run_count(default_run_count)
        timer = partial(_time_batch, self._whisper_model, [clip.path for clip in clips], options)
        self._compare_wer(case, clips * run_count, self._compare_times(case, [timer] * run_count))

    def _compare_one_by_one(self, case: str, model: str, clips: Sequence[Clip]) -> None:
        """Both installs stay loaded and alternate after each clip, since a host's speed can drift within one pass."""
        with ExitStack() as stack:
            workers = {python: stack.enter_context(_start_worker(model, python)) for python in self._pythons}

            def time_clip(clip: Clip, python: str) -> Run:
                return workers[python]([clip.path], {"language": "en"})

            self._warm_up_caches(partial(time_clip, clips[0]))
            self._compare_wer(case, clips, self._compare_times(case, [partial(time_clip, one) for one in clips], sum))

    def _compare_command(self, case: str, run_command: Callable[..., Measurements], default_run_count: int) -> None:
        def time_command(python: str) -> Run:
            return Run(run_command(python=python)["elapsed_seconds"])

        self._warm_up_caches(time_command)
        self._compare_times(case, [time_command] * self._get_run_count(default_run_count))

    def _compare_times(
        self, case: str, timers: Sequence[Callable[[str], Run]], aggregate: Callable[[list[float]], float] = median
    ) -> list[list[str]]:
        """Call each of `timers` for both interpreters, in alternating order, and compare the `aggregate` times.

        Return the texts of all runs, for the other install and for this checkout.
        """
        runs: tuple[list[Run], list[Run]] = [], []
        for index, timer in enumerate(timers):
            for side in (1, 0) if index % 2 else (0, 1):
                runs[side].append(timer(self._pythons[side]))
        other, own = (aggregate([run.elapsed_seconds for run in side_runs]) for side_runs in runs)
        self.report.print_row(case, f"{other:.2f} s", f"{own:.2f} s", self.report.check_at_most(own / other, MAX_RATIO))
        return [[text for run in side_runs for text in run.texts] for side_runs in runs]

    def _compare_wer(self, case: str, clips: Sequence[Clip], texts_by_install: Sequence[Sequence[str]]) -> None:
        other, own = (compute_wer_percent(clips, texts) for texts in texts_by_install)
        difference = self.report.check_at_most(own - other, 0, " points")
        self.report.print_row(f"{case}, WER", f"{other:.2f}%", f"{own:.2f}%", difference)


@contextmanager
def _start_worker(model: str | Path, python: str) -> Iterator[Callable[[Sequence[Path], Mapping[str, object]], Run]]:
    """Load `model` in a process of `python`, and yield a function that times a call with paths and options in it."""
    # Without -P, another install would import audiopy from the working directory.
    command = [python, "-P", str(Path(__file__).with_name("release_worker.py")), str(model), str(THREAD_COUNT)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def time_call(paths: Sequence[Path], options: Mapping[str, object]) -> Run:
            assert process.stdout
            print(json.dumps([paths, options], default=str), file=process.stdin, flush=True)
            return Run(*json.loads(process.stdout.readline()))

        yield time_call


def _time_batch(model: str | Path, paths: Sequence[Path], options: Mapping[str, object], python: str) -> Run:
    with _start_worker(model, python) as time_call:
        return time_call(paths, options)


SECTIONS = {
    "vibeasr": Benchmark.compare_vibeasr_commands,
    "whisper": Benchmark.compare_whisper_single_clips,
    "vibeasr-batch": Benchmark.compare_vibeasr_batch,
    "whisper-batch": Benchmark.compare_whisper_batch,
    "whisper-options": Benchmark.compare_whisper_options,
    "whisper-long": Benchmark.compare_long_recordings,
    "server": Benchmark.compare_server_throughput,
    "realtime": Benchmark.compare_realtime_speech,
    "cloning": Benchmark.compare_voice_cloning,
    "asr": Benchmark.compare_vibevoice_asr,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of the other install")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--runs", type=int, help="runs of each case for each install; by default 2 to 7, by section")
    parser.add_argument("--model", default="whisper-base", help="the model of the whisper-* and server sections")
    arguments = parser.parse_args()
    if arguments.runs is not None and arguments.runs < 1:
        parser.error(f"--runs must be at least 1, not {arguments.runs}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the warm-up compiles the other install, if it is a checkout too
    benchmark = Benchmark(arguments.python, arguments.runs, arguments.model)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
