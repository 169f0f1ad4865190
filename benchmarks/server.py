#!/usr/bin/env python3
"""Measures the server's throughput, memory and latency. Exits with 1 if a target is missed.

With a synthetic checkpoint, bound decoding with `--request-option max_tokens=40 --request-option loop_guard=false`.
"""

import argparse
import logging
import select
import shutil
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import soundfile

import audiopy
from mixed_workload import build_fields, select_clips
from processes import run_audiopy, to_option_flags
from report import Report
from server_client import (
    RateLimitError,
    StatusError,
    TranscriptionRequest,
    fetch_metrics,
    fetch_option_names,
    open_connection,
    run_server,
    send_concurrently,
    send_sequentially,
)
from speech_sets import SAMPLE_RATE, concatenate_samples, list_english_clips, write_clip
from workspace import ROOT, WORK_DIRECTORY, create_if_missing

MIN_MIXED_THROUGHPUT_PERCENT = 90
MAX_LATENCY_RATIO = 3
# The longest pause between short requests, as a multiple of their latency alone. It scales with the machine's speed,
# so that the requests sample all stages of the long job and end before it does.
_MAX_PAUSE_RATIO = 8
_STEP_COUNT_METRIC, _CHUNK_COUNT_METRIC = "audiopy_batch_pieces_count", "audiopy_batch_pieces_sum"

type Outcome = Literal["correct", "rejected", "incorrect"]


@dataclass(frozen=True)
class ReferenceClip:
    """The file `path`, with its request and the transcript that the Python API gives."""

    path: Path
    request: TranscriptionRequest
    expected: audiopy.Transcript

    def check_response(self, connection: HTTPConnection) -> Outcome:
        try:
            return "correct" if self.request.fetch_text(connection) == self.expected.text else "incorrect"
        except RateLimitError as error:
            time.sleep(error.retry_after_seconds)
            return "rejected"
        except StatusError:
            return "incorrect"


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.report, self._arguments = Report(), arguments
        self._options: dict[str, str] = dict(arguments.request_option)
        self._has_token_limit = "max_tokens" in self._options
        if self._has_token_limit:
            logging.disable(logging.WARNING)

    @cached_property
    def _model(self) -> audiopy.Model:
        return audiopy.load(self._arguments.model, precision=self._options.get("precision"))

    @cached_property
    def _clips(self) -> list[ReferenceClip]:
        clips = [
            ReferenceClip(path, TranscriptionRequest(path), self._transcribe_file(path))
            for path in self._arguments.audio
        ]
        if len({clip.expected.text for clip in clips}) < max(2, len(clips)):
            raise SystemExit("--audio needs two or more clips with distinct texts, to detect swapped responses")
        return clips

    def _transcribe_file(self, path: Path) -> audiopy.Transcript:
        return self._model.transcribe(path, **self._model.resolve_options("asr", self._options))

    def _run_server(self, *flags: object) -> AbstractContextManager[int]:
        option_flags = to_option_flags(self._options)
        return run_server(self._arguments.model, *flags, *option_flags, allow_token_limit=self._has_token_limit)

    def _measure_command_line_throughput(self) -> float:
        """Seconds of audio per second. Startup is excluded, as it is for the server."""

        def time_command(copy_count: int) -> float:
            with TemporaryDirectory() as directory:
                (input_directory := Path(directory, "in")).mkdir()
                for index, clip in enumerate(self._clips * copy_count):
                    shutil.copy(clip.path, input_directory / f"{index:05}{clip.path.suffix}")
                flags = (
                    "--model",
                    self._arguments.model,
                    "--out-dir",
                    Path(directory, "out"),
                    *to_option_flags(self._options),
                )
                run = run_audiopy("transcribe", input_directory, *flags, allow_token_limit=self._has_token_limit)
                return run["elapsed_seconds"]

        pass_ms = sum(clip.expected.metrics.wall_ms for clip in self._clips)
        copy_count = max(2, round(1000 * self._arguments.seconds / 4 / pass_ms))
        audio_seconds = copy_count * sum(clip.expected.duration for clip in self._clips)
        return audio_seconds / (time_command(1 + copy_count) - time_command(1))

    def _run_client(self, port: int, start_index: int, deadline: float) -> list[tuple[Outcome, ReferenceClip]]:
        outcomes = []
        with open_connection(port) as connection:
            for index in count(start_index):
                if time.perf_counter() > deadline:
                    break
                clip = self._clips[index % len(self._clips)]
                outcomes.append((clip.check_response(connection), clip))
        return outcomes

    def measure_sustained_load(self) -> None:
        report, client_count, duration_seconds = self.report, self._arguments.clients, self._arguments.seconds
        throughput_before, resident_mb = self._measure_command_line_throughput(), []
        flags = ("--max-requests", self._arguments.max_requests) if self._arguments.max_requests else ()
        with self._run_server(*flags) as port, ThreadPoolExecutor(client_count) as pool:
            start = time.perf_counter()
            futures = [
                pool.submit(self._run_client, port, index, start + duration_seconds) for index in range(client_count)
            ]
            for _ in range(40):
                time.sleep(duration_seconds / 40)
                resident_mb.append(fetch_metrics(port)["process_resident_memory_bytes"] / 1e6)
            outcomes = [outcome for future in futures for outcome in future.result()]
            elapsed_seconds = time.perf_counter() - start
        command_line_throughput = (throughput_before + self._measure_command_line_throughput()) / 2

        outcome_counts = Counter(outcome for outcome, _ in outcomes)
        throughput = sum(clip.expected.duration for outcome, clip in outcomes if outcome == "correct") / elapsed_seconds
        early_mb, late_mb = max(resident_mb[10:20]), max(resident_mb[30:])
        columns = "Correct", "429", "Incorrect", "Server x real time", "Command line", "Of the command line"
        title = f"{client_count} clients for {duration_seconds:g} s"
        report.print_header(title, *columns, "MB, second quarter", "Last quarter", "Growth")
        report.print_row(
            outcome_counts["correct"],
            outcome_counts["rejected"],
            report.check_zero(outcome_counts["incorrect"]),
            f"{throughput:.1f}",
            f"{command_line_throughput:.1f}",
            report.check_at_least(100 * throughput / command_line_throughput, 90, "%"),
            f"{early_mb:.0f}",
            f"{late_mb:.0f}",
            report.check_at_most(late_mb / early_mb, 1.05),
        )

    def measure_request_overhead(self) -> None:
        report = self.report
        report.print_header("One request, medians", "Clip", "Python ms", "Server ms", "Overhead", "Incorrect")
        with self._run_server() as port:
            for clip in self._clips:
                python_ms, server_ms, incorrect_count = [], [], 0
                for _ in range(self._arguments.runs):  # interleaved, so that drift in the host's speed affects both
                    start = time.perf_counter()
                    self._transcribe_file(clip.path)
                    python_ms.append(1000 * ((server_start := time.perf_counter()) - start))
                    with open_connection(port) as connection:
                        incorrect_count += clip.check_response(connection) != "correct"
                    server_ms.append(1000 * (time.perf_counter() - server_start))
                medians = median(python_ms), median(server_ms)
                overhead = report.check_at_most(medians[1] - medians[0], 20, " ms")
                report.print_row(
                    clip.path.name, *(f"{ms:.0f}" for ms in medians), overhead, report.check_zero(incorrect_count)
                )

    def measure_mixed_load(self) -> None:
        """Compare clients that each have their own options with clients that all use the server's defaults."""
        report, arguments, clips = self.report, self._arguments, select_clips(self._arguments.clients)
        audio_seconds = arguments.requests * sum(clip.duration_seconds for clip in clips)
        throughputs = defaultdict(list)
        with self._run_server("--max-requests", 2 * len(clips)) as port:
            option_names = fetch_option_names(port)
            fields = [build_fields(clip, index, option_names) for index, clip in enumerate(clips)]
            workloads = {
                "uniform": [TranscriptionRequest(clip.path) for clip in clips],
                "mixed": list(map(TranscriptionRequest, (clip.path for clip in clips), fields, strict=True)),
            }
            title = f"{len(clips)} clients, {audio_seconds:.0f} s of audio a round, mixing {', '.join(fields[0])}"
            columns = "Round", "Options", "Times real time", "Mean batch size", "Characters", "Differ from alone"
            report.print_header(title, *columns)
            texts_alone = {name: send_sequentially(port, requests) for name, requests in workloads.items()}
            send_concurrently(port, [[request] for request in workloads["uniform"]])  # traces the batched graphs
            for round_index in range(arguments.rounds):
                for name in list(workloads)[:: -1 if round_index % 2 else 1]:
                    before = fetch_metrics(port)
                    texts, elapsed_seconds = send_concurrently(
                        port, [[request] * arguments.requests for request in workloads[name]]
                    )
                    after = fetch_metrics(port)
                    chunk_count, step_count = (
                        after[key] - before[key] for key in (_CHUNK_COUNT_METRIC, _STEP_COUNT_METRIC)
                    )
                    expected_texts = [text for text in texts_alone[name] for _ in range(arguments.requests)]
                    throughputs[name].append(audio_seconds / elapsed_seconds)
                    report.print_row(
                        round_index + 1,
                        name,
                        f"{throughputs[name][-1]:.1f}",
                        f"{chunk_count / step_count:.1f}",
                        sum(map(len, texts)),
                        report.check_zero(sum(map(str.__ne__, texts, expected_texts, strict=True))),
                    )
        uniform, mixed = median(throughputs["uniform"]), median(throughputs["mixed"])
        report.print_header("Median throughput, times real time", "Uniform", "Mixed", "Of uniform")
        ratio = report.check_at_least(100 * mixed / uniform, MIN_MIXED_THROUGHPUT_PERCENT, "%")
        report.print_row(f"{uniform:.1f}", f"{mixed:.1f}", ratio)

    def measure_latency_under_load(self) -> None:
        """Compare a 3 s request on an idle server with the same request during an hour-long transcription."""
        report, rng = self.report, np.random.default_rng()
        short_clip = write_clip("three-seconds", list_english_clips()[0].read_samples()[: 3 * SAMPLE_RATE], "")
        short_request, long_request = (
            TranscriptionRequest(short_clip.path),
            TranscriptionRequest(_ensure_one_hour_recording()),
        )
        columns = "Server", "Median ms", "Maximum ms", "Median over idle median", "Differ from alone"
        report.print_header(f"A 3 s request, {self._arguments.runs} times", *columns)
        with self._run_server() as port:
            expected_texts = send_sequentially(port, [short_request])

            def measure_latencies(max_pause_seconds: float) -> tuple[float, float, int]:
                """The median and the maximum in ms, and the number of responses that differ from `expected_texts`."""
                latencies_ms, mismatch_count = [], 0
                for pause_seconds in rng.uniform(0, max_pause_seconds, self._arguments.runs):
                    time.sleep(pause_seconds)
                    start = time.perf_counter()
                    mismatch_count += send_sequentially(port, [short_request]) != expected_texts
                    latencies_ms.append(1000 * (time.perf_counter() - start))
                return median(latencies_ms), max(latencies_ms), mismatch_count

            idle_ms, max_ms, mismatch_count = measure_latencies(0)
            report.print_row("Idle", f"{idle_ms:.0f}", f"{max_ms:.0f}", "", report.check_zero(mismatch_count))
            idle_step_count = fetch_metrics(port)[_STEP_COUNT_METRIC]
            with open_connection(port) as connection:
                long_request.send_body(connection)
                _wait_until(
                    lambda: _has_response(connection) or fetch_metrics(port)[_STEP_COUNT_METRIC] > idle_step_count,
                    "the first decoding step of the long request",
                )
                busy_ms, max_ms, mismatch_count = measure_latencies(_MAX_PAUSE_RATIO * idle_ms / 1000)
                if _has_response(connection):
                    status = connection.getresponse().status
                    raise RuntimeError(
                        f"the long request ended with status {status} before {self._arguments.runs} short ones"
                    )
            ratio = report.check_at_most(busy_ms / idle_ms, MAX_LATENCY_RATIO)
            report.print_row(
                "Transcribing an hour", f"{busy_ms:.0f}", f"{max_ms:.0f}", ratio, report.check_zero(mismatch_count)
            )
            _wait_until(lambda: fetch_metrics(port)["audiopy_jobs"] == 0, "the cancellation of the long request", 60)


def _ensure_one_hour_recording() -> Path:
    def write_recording(path: Path) -> None:
        samples = np.resize(concatenate_samples(list_english_clips()), 3600 * SAMPLE_RATE)
        soundfile.write(path, samples, SAMPLE_RATE, format="WAV")

    return create_if_missing(WORK_DIRECTORY / "speech" / "one-hour.wav", write_recording)


def _has_response(connection: HTTPConnection) -> bool:
    return bool(select.select([connection.sock], [], [], 0)[0])


def _wait_until(predicate: Callable[[], bool], description: str, timeout_seconds: float = 600) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{description} did not occur within timeout_seconds={timeout_seconds:g}")
        time.sleep(0.1)


def _parse_option(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected K=V, not {text!r}")
    return name, value


SECTIONS = {
    "load": Benchmark.measure_sustained_load,
    "overhead": Benchmark.measure_request_overhead,
    "mixed": Benchmark.measure_mixed_load,
    "latency": Benchmark.measure_latency_under_load,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--model", default="whisper-base")
    parser.add_argument(
        "--request-option",
        metavar="K=V",
        type=_parse_option,
        action="append",
        default=[],
        help="a default for all requests",
    )
    parser.add_argument(
        "--audio",
        nargs="+",
        type=Path,
        default=sorted((ROOT / "demo").glob("*.flac")),
        help="the clips of load and overhead",
    )
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=120, help="the duration of load")
    parser.add_argument("--max-requests", help="the server's limit in load; below --clients, some requests get 429")
    parser.add_argument("--runs", type=int, default=21, help="requests for each case of overhead and latency")
    parser.add_argument("--rounds", type=int, default=3, help="rounds of each workload in mixed")
    parser.add_argument("--requests", type=int, default=2, help="requests from each client in a round of mixed")
    arguments = parser.parse_args()

    benchmark = Benchmark(arguments)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
