#!/usr/bin/env python3
"""Times each feature through Python, HTTP and the command line, on a small and a large input."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import soundfile
import soxr

import audiopy
from processes import run_audiopy, to_option_flags
from report import Report
from server_client import run_server
from speech_sets import SAMPLE_RATE, list_english_clips
from synthetic_models import ensure_realtime_voice, ensure_vibeasr_checkpoint, ensure_vibevoice_checkpoint
from workspace import WORK_DIRECTORY

SENTENCE = "The committee will meet again on the first Monday of next month. "


def format_min_seconds(function: Callable[[], object], run_count: int) -> str:
    """The shortest time of `run_count` calls of `function`, as a table cell."""

    def time_call() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return f"{min(time_call() for _ in range(run_count)):.2f}"


def write_stereo_mp3(duration_seconds: int) -> Path:
    """Write the last `duration_seconds` of the English clips, which the five-minute recording does not include."""
    padded = [np.pad(clip.read_samples(), (0, SAMPLE_RATE // 3)) for clip in list_english_clips()[-40:]]
    samples = np.concatenate(padded)[-duration_seconds * SAMPLE_RATE :]
    path = WORK_DIRECTORY / f"stereo-{duration_seconds}.mp3"
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.outer(soxr.resample(samples, SAMPLE_RATE, 44_100), [0.9, 0.6]), 44_100)
    return path


class Benchmark:
    def __init__(self) -> None:
        self.report = Report()

    def _print_header(self, title: str) -> None:
        self.report.print_header(title, "Feature", "Input", "Python s", "HTTP s", "Command line s")

    def _measure_transcription(
        self, name: str, features: dict[str, dict[str, str]], precision: str | None = None
    ) -> None:
        inputs = {"4 s": (write_stereo_mp3(4), 3), "2 min": (write_stereo_mp3(120), 1)}
        load_flags = ("--precision", precision) if precision else ()
        with (
            audiopy.load(name, precision=precision) as model,
            run_server(name, *load_flags) as port,
            httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", timeout=600) as client,
        ):

            def call_python(path: Path, options: dict[str, str]) -> None:
                audiopy.render(model.transcribe(path, **model.resolve_options("asr", options)), "srt")

            def send_request(path: Path, options: dict[str, str]) -> None:
                fields = options | {"response_format": "srt"}
                client.post("/audio/transcriptions", data=fields, files={"file": path.read_bytes()}).raise_for_status()

            def run_command(path: Path, options: dict[str, str]) -> None:
                flags = "--task", "asr", "--audio", path, "--model", name, *load_flags, *to_option_flags(options)
                run_audiopy(*flags, allow_token_limit="max_tokens" in options)

            interfaces = call_python, send_request, run_command
            for feature, options in features.items():
                for label, (path, run_count) in inputs.items():
                    cells = [
                        format_min_seconds(partial(interface, path, options), run_count) for interface in interfaces
                    ]
                    self.report.print_row(feature, label, *cells)

    def measure_whisper(self) -> None:
        self._print_header("whisper-base, on stereo MP3")
        features = {
            "Defaults": {},
            "Word timestamps": {"word_timestamps": "true"},
            "Hotwords": {"hotwords": "Netherlands, Gutenberg, block books"},
            "Beam of 5": {"beam_size": "5"},
            "Split channels": {"split_channels": "true"},
        }
        self._measure_transcription("whisper-base", features)
        self._measure_transcription("whisper-base", {"Float": {}}, precision="float")

    def measure_vibeasr(self) -> None:
        self._print_header("Full-size vibeasr, 40 tokens a chunk")
        limits = {"max_tokens": "40", "loop_guard": "false"}
        features = {"Defaults": limits, "Hotwords": limits | {"hotwords": "Netherlands, Gutenberg"}}
        self._measure_transcription(str(ensure_vibeasr_checkpoint()), features)

    def measure_speech(self) -> None:
        self._print_header("Full-size vibevoice-realtime, unconverted, to MP3")
        directory, voice = ensure_vibevoice_checkpoint("realtime"), str(ensure_realtime_voice())
        output_path = WORK_DIRECTORY / "speech.mp3"
        with audiopy.load(directory) as model, run_server(directory, "--voice", voice, allow_token_limit=True) as port:

            def call_python(text: str, frame_count: int) -> None:
                model.speak_stream(text, voice=voice, max_tokens=frame_count).save(output_path)

            def send_request(text: str, frame_count: int) -> None:
                fields = {"input": text, "max_tokens": frame_count}
                httpx.post(f"http://127.0.0.1:{port}/v1/audio/speech", json=fields, timeout=600).raise_for_status()

            def run_command(text: str, frame_count: int) -> None:
                flags = "--model", directory, "--voice", voice, "--max-tokens", frame_count, "--out", output_path
                run_audiopy("speak", text, *flags, allow_token_limit=True)

            interfaces = call_python, send_request, run_command
            for duration_seconds, run_count in ((2, 2), (30, 1)):
                text, frame_count = SENTENCE * (duration_seconds // 2), round(7.5 * duration_seconds)
                cells = [
                    format_min_seconds(partial(interface, text, frame_count), run_count) for interface in interfaces
                ]
                self.report.print_row("Speech", f"{duration_seconds} s", *cells)


SECTIONS = {
    "whisper": Benchmark.measure_whisper,
    "vibeasr": Benchmark.measure_vibeasr,
    "speech": Benchmark.measure_speech,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="by default all")
    names, benchmark = parser.parse_args().sections or SECTIONS, Benchmark()
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in names])


if __name__ == "__main__":
    sys.exit(main())
