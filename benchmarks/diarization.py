#!/usr/bin/env python3
"""Measures the error rate, time and memory of speaker labels. Exits with 1 if a target is missed."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import audiopy
from audiopy.tasks import SpeakerTurn
from conversations import (
    CALLS,
    MEETINGS,
    Conversation,
    count_speakers,
    find_best_matching,
    list_conversations,
    measure_errors,
    write_join,
    write_resampled,
)
from processes import run_process
from report import Report
from speech_sets import SAMPLE_RATE

_ERROR_COLUMNS = "Error rate", "Missed", "False alarm", "Confusion", "Worst file", "Right speaker count"
_MAX_TIME_RATIO = 1.15  # of the time for each second of audio, with a margin for noise
_MAX_WORD_DISTANCE_SECONDS = 0.5  # between a recognized word and the reference turn that has it


@dataclass(frozen=True)
class Run:
    turns: list[list[SpeakerTurn]]
    seconds: float
    cpu_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Benchmark:
    model: str
    recognizers: Sequence[str]
    thread_count: int
    sherpa_python: str | None
    report: Report

    def run_diarizer(self, conversations: Sequence[Conversation], sherpa_python: str | None = None) -> Run:
        worker, system = (
            Path(__file__).with_name("diarization_worker.py"),
            "sherpa-onnx" if sherpa_python else "audiopy",
        )
        paths = [conversation.path for conversation in conversations]
        result = run_process([sherpa_python or sys.executable, worker, system, self.model, self.thread_count, *paths])
        turns, seconds, cpu_seconds = json.loads(result.stdout.splitlines()[-1])
        return Run([[SpeakerTurn(*turn) for turn in own] for own in turns], seconds, cpu_seconds, result.peak_bytes)

    def describe_errors(
        self, conversations: Sequence[Conversation], turns: Sequence[Sequence[SpeakerTurn]], target: float | None = None
    ) -> list[str]:
        """The cells of `_ERROR_COLUMNS` for the `turns` that were found in `conversations`."""
        pairs = list(zip(conversations, turns, strict=True))
        errors = np.array([measure_errors(*pair) for pair in pairs])
        parts = 100 * errors[:, :3].sum(axis=0) / errors[:, 3].sum()
        worst = 100 * max(errors[:, :3].sum(axis=1) / errors[:, 3])
        right_count = sum(count_speakers(conversation.turns) == count_speakers(own) for conversation, own in pairs)
        total = self.report.check_at_most(parts.sum(), target, "%") if target else f"{parts.sum():.2f}%"
        return [total, *(f"{rate:.1f}%" for rate in (*parts, worst)), f"{right_count} of {len(pairs)}"]

    def report_error_rates(self, title: str, *sets: tuple[str, Sequence[Conversation], float]) -> None:
        self.report.print_header(title, "Recordings", *_ERROR_COLUMNS)
        for name, conversations, target in sets:
            turns = self.run_diarizer(conversations).turns
            self.report.print_row(name, *self.describe_errors(conversations, turns, target))

    def measure_rates(self) -> None:
        calls = list_conversations(CALLS)
        self.report_error_rates(
            "Diarization error rate, with the speaker count not given",
            ("Calls", calls, 5),
            ("Meetings", list_conversations(MEETINGS), 21),
            ("Calls at 48 kHz", [write_resampled(call, 48_000) for call in calls], 7),
        )

    def measure_joins(self) -> None:
        calls = list_conversations(CALLS)
        orders = [np.random.default_rng(seed).permutation(len(calls)) for seed in range(2)]
        groups = [[calls[index] for index in group] for order in orders for group in order.reshape(-1, 4)]
        self.report_error_rates(
            "Ten minutes of repeated calls, with the speaker count not given",
            ("2 speakers", [write_join(f"two-{index}", [call], 600) for index, call in enumerate(calls)], 7),
            ("8 speakers", [write_join(f"eight-{index}", group, 600) for index, group in enumerate(groups)], 7),
        )

    def measure_words(self) -> None:
        calls = list_conversations(CALLS)
        columns = "Words", "Right speaker", "Texts changed by diarizing", "Error rate of the segments"
        self.report.print_header("The calls' transcripts", "Recognizer", *columns)
        for name in self.recognizers:
            with audiopy.load(name, threads=self.thread_count) as model:
                paths = [call.path for call in calls]
                transcripts = model.transcribe_many(paths, diarize=True, diarization_model=self.model)
                plain_transcripts = model.transcribe_many(paths)
            word_count = sum(len(segment.words) for transcript in transcripts for segment in transcript.segments)
            right_count = sum(map(count_right_words, calls, transcripts, strict=True))
            changed_count = sum(a.text != b.text for a, b in zip(transcripts, plain_transcripts, strict=True))
            turns = [[SpeakerTurn(s.start, s.end, s.speaker or "") for s in one.segments] for one in transcripts]
            share = self.report.check_at_least(100 * right_count / word_count, 97, "%")
            self.report.print_row(
                name, word_count, share, self.report.check_zero(changed_count), self.describe_errors(calls, turns)[0]
            )

    def measure_speed(self) -> None:
        if not self.sherpa_python:
            print("\nThe comparison of speed needs --sherpa-python.")
            return
        columns = "Time", "sherpa-onnx", "Speedup", "Speedup in CPU time", "Error rate", "sherpa-onnx"
        self.report.print_header(f"Speed with threads={self.thread_count}, without loading", "Recordings", *columns)
        for name, corpus in ("Calls", CALLS), ("Meetings", MEETINGS):
            conversations = [write_resampled(conversation, SAMPLE_RATE) for conversation in list_conversations(corpus)]
            own, baseline = runs = (
                self.run_diarizer(conversations),
                self.run_diarizer(conversations, self.sherpa_python),
            )
            self.report.print_row(
                name,
                *(f"{run.seconds:.1f} s" for run in runs),
                self.report.check_at_least(baseline.seconds / own.seconds, 8),
                f"{baseline.cpu_seconds / own.cpu_seconds:.1f}x",
                *(self.describe_errors(conversations, run.turns)[0] for run in runs),
            )

    def measure_length(self) -> None:
        columns = "Time per hour", "CPU time per hour", "Peak memory", "Error rate", "Speakers found"
        self.report.print_header("Four calls, repeated", "Duration", *columns)
        calls, hourly_seconds, peak_megabytes = list_conversations(CALLS)[:4], [], []
        for minutes in 5, 180:
            join = write_join(f"minutes-{minutes}", calls, 60 * minutes)
            run, hours = self.run_diarizer([join]), join.duration_seconds / 3600
            hourly_seconds.append(run.seconds / hours)
            peak_megabytes.append(run.peak_bytes / 1e6)
            self.report.print_row(
                f"{minutes} minutes",
                *(f"{seconds / hours:.1f} s" for seconds in (run.seconds, run.cpu_seconds)),
                f"{peak_megabytes[-1]:.0f} MB",
                self.describe_errors([join], run.turns)[0],
                count_speakers(run.turns[0]),
            )
        time_ratio = self.report.check_at_most(hourly_seconds[1] / hourly_seconds[0], _MAX_TIME_RATIO)
        growth = self.report.check_at_most(peak_megabytes[1] - peak_megabytes[0], 200, " MB")
        self.report.print_row("Growth", time_ratio, "", growth, "", "")


def count_right_words(call: Conversation, transcript: audiopy.Transcript) -> float:
    """The number of words in `transcript` with their reference speaker, under the best mapping of the labels.

    That speaker is the one whose turn overlaps the word most or is nearest to it, preferring turns with that word.
    """
    speakers = sorted({turn.speaker for turn in call.turns})
    labels = list(dict.fromkeys(segment.speaker for segment in transcript.segments))
    agreements = np.zeros((len(labels), len(speakers)))
    for segment in transcript.segments:
        for word in segment.words:
            overlaps = np.array([min(word.end, turn.end) - max(word.start, turn.start) for turn in call.turns])
            has_word = np.array([word.text.lower().strip(".,?!") in text.split() for text in call.texts])
            is_candidate = has_word & (overlaps > -_MAX_WORD_DISTANCE_SECONDS)
            turn = call.turns[int(np.where(is_candidate | ~is_candidate.any(), overlaps, -np.inf).argmax())]
            agreements[labels.index(segment.speaker), speakers.index(turn.speaker)] += 1
    return find_best_matching(agreements)


SECTIONS = {
    "rates": Benchmark.measure_rates,
    "joins": Benchmark.measure_joins,
    "words": Benchmark.measure_words,
    "speed": Benchmark.measure_speed,
    "length": Benchmark.measure_length,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--diarization-model", required=True, help="a directory with the two ONNX files")
    parser.add_argument("--recognizers", nargs="+", default=["parakeet", "whisper-base"], help="with word times")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--sherpa-python", help="an interpreter with sherpa-onnx, onnx and soundfile")
    arguments = parser.parse_args()
    benchmark = Benchmark(
        arguments.diarization_model, arguments.recognizers, arguments.threads, arguments.sherpa_python, Report()
    )
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
