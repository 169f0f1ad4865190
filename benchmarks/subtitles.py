#!/usr/bin/env python3
"""Measures subtitles: reading speed, line ends, speakers, timing and scaling. Exits with 1 if a target is missed."""

import argparse
import json
import re
import sys
import time
from collections import Counter, deque
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysubs2

import audiopy
from audiopy.output import FORMATS
from report import Report
from speech_sets import SAMPLE_RATE, SPEECH_DIRECTORY, Clip, list_calls, write_five_minute_recording
from workspace import WORK_DIRECTORY

MAX_CHARACTERS_PER_SECOND = 21
MIN_PAUSE_SECONDS = 0.5
MAX_START_ERROR_SECONDS = 0.3
# English articles, prepositions and conjunctions. The list is separate from the layout's, which it checks.
FUNCTION_WORD = re.compile(
    r"\b(a|an|the|about|above|across|after|against|along|among|around|at|before|behind|below|beside|between|beyond|by"
    r"|down|during|for|from|in|into|like|near|of|off|on|onto|out|over|past|through|to|towards?|under|up|upon|with"
    r"|within|without|although|and|as|because|but|if|nor|or|since|so|than|that|though|unless|until|when|where|whether"
    r"|while|yet),?$",
    re.IGNORECASE,
)
SPEAKER_MARKUP = re.compile(r"<v Speaker (\S+)>(.*)</v>|Speaker (\S+): ?(.*)")

type Interval = tuple[float, float]


class Recording(NamedTuple):
    transcript: audiopy.Transcript
    pauses: list[Interval]  # from the audio or the reference, not from the transcript


def detect_pauses(clip: Clip) -> list[Interval]:
    """The intervals of the clean speech `clip` that are 26 dB below the loudest 10 ms within 2 s."""
    samples, frame_length = clip.read_samples(), SAMPLE_RATE // 100
    levels = samples[: len(samples) // frame_length * frame_length].reshape(-1, frame_length).std(axis=1)
    peaks = np.lib.stride_tricks.sliding_window_view(np.pad(levels, 200), 401).max(axis=1)
    runs = np.flatnonzero(np.diff(levels <= peaks / 20, prepend=False, append=False)).reshape(-1, 2) / 100
    return [(start, end) for start, end in runs.tolist() if end - start >= MIN_PAUSE_SECONDS]


def read_reference_pauses(call: Clip) -> list[Interval]:
    """The intervals of `call` in which no reference turn is active."""
    lines = (SPEECH_DIRECTORY.parent / "conversations" / "manifest.jsonl").read_text(encoding="utf-8").splitlines()
    (entry,) = (entry for entry in map(json.loads, lines) if Path(entry["audio"]).name == call.path.name)
    pauses, speech_end = [], 0.0
    for turn in entry["turns"]:
        if turn["start"] - speech_end >= MIN_PAUSE_SECONDS:
            pauses.append((speech_end, turn["start"]))
        speech_end = max(speech_end, turn["end"])
    return pauses


def count_defects(recording: Recording, format: str) -> Counter[str]:
    """Count the cues, lines and defects in the subtitles of `recording`, by matching them to the timed words."""
    words: dict[str | None, deque[audiopy.Word]] = {}
    for segment in recording.transcript.segments:
        words.setdefault(segment.speaker, deque()).extend(segment.words)
    counts, speaker, previous_midpoint = Counter[str](), None, 0.0
    for event in pysubs2.SSAFile.from_string(audiopy.render(recording.transcript, format), format, keep_html_tags=True):
        visible_lines, midpoints = [], []
        for line in event.text.replace("\N{WORD JOINER}", "").split(r"\N"):
            text = line
            if match := SPEAKER_MARKUP.fullmatch(line):
                speaker, text = match[1] or match[3], match[2] or match[4]
            visible_lines.append(line if format == "srt" else text)
            queue = words.get(speaker, deque())
            expected = [queue.popleft() for _ in text.split() if queue]
            midpoints += [(word.start + word.end) / 2 for word in expected]
            counts["lines"] += 1
            counts["function word lines"] += bool(FUNCTION_WORD.search(text))
            counts["wrong lines"] += text.split() != [word.text for word in expected]
        counts["cues"] += 1
        counts["fast cues"] += 1000 * len(" ".join(visible_lines)) > MAX_CHARACTERS_PER_SECOND * event.duration
        # A cue follows a pause if the middle of one lies between its first word and the word before that.
        first_midpoint = min(midpoints, default=0)
        onsets = [end for start, end in recording.pauses if previous_midpoint < (start + end) / 2 < first_midpoint]
        if onsets:
            counts["cues after a pause"] += 1
            counts["punctual cues"] += abs(event.start / 1000 - onsets[-1]) <= MAX_START_ERROR_SECONDS
        previous_midpoint = max([previous_midpoint, *midpoints])
    counts["missing words"] = sum(map(len, words.values()))
    return counts


def repeat_transcript(transcript: audiopy.Transcript, repeat_count: int) -> audiopy.Transcript:
    offsets = (index * transcript.duration for index in range(repeat_count))
    segments = tuple(segment.shift_times(offset) for offset in offsets for segment in transcript.segments)
    return replace(transcript, segments=segments, duration=repeat_count * transcript.duration)


class Benchmark:
    def __init__(self, model: audiopy.Model, diarization_model: str | None) -> None:
        self.report, self._model, self._diarization_model = Report(), model, diarization_model

    @cached_property
    def _recordings(self) -> dict[str, list[Recording]]:
        clip, calls = write_five_minute_recording(), list_calls()
        transcripts = self._model.transcribe_many(
            [call.path for call in calls], word_timestamps=True, diarize=True, diarization_model=self._diarization_model
        )
        return {
            "Five-minute file": [
                Recording(self._model.transcribe(clip.path, word_timestamps=True), detect_pauses(clip))
            ],
            "Calls": list(map(Recording, transcripts, map(read_reference_pauses, calls), strict=True)),
        }

    def measure_cues(self) -> None:
        """A line is wrong unless it has exactly the next words of one speaker, so that also finds mixed speakers."""
        report = self.report
        report.print_header(
            "Subtitles",
            "Audio",
            "Format",
            "Cues",
            f"Over {MAX_CHARACTERS_PER_SECOND} characters a second",
            "Lines that end in a function word",
            "Lines with wrong words or mixed speakers",
            "Missing words",
            "Cues after a pause",
            f"Of those, within {MAX_START_ERROR_SECONDS} s of the speech",
        )
        for name, recordings in self._recordings.items():
            for format in ("srt", "vtt"):
                counts = sum((count_defects(recording, format) for recording in recordings), Counter[str]())
                report.print_row(
                    name,
                    format,
                    counts["cues"],
                    report.check_at_most(100 * counts["fast cues"] / counts["cues"], 3, "%"),
                    report.check_at_most(100 * counts["function word lines"] / counts["lines"], 3, "%"),
                    report.check_zero(counts["wrong lines"]),
                    report.check_zero(counts["missing words"]),
                    counts["cues after a pause"],
                    report.check_at_least(100 * counts["punctual cues"] / counts["cues after a pause"], 95, "%"),
                )

    def compare_rendered_files(self) -> None:
        self.report.print_header("Rendering from the saved JSON", "Audio", "Files", "That differ from the run's")
        for name, recordings in self._recordings.items():
            differences = []
            for transcript, _ in recordings:
                path = WORK_DIRECTORY / "speech" / f"{Path(transcript.source or '').stem}.json"
                path.write_text(audiopy.render(transcript, "json"), encoding="utf-8")
                saved = audiopy.read_transcript(path)
                differences += [
                    audiopy.render(saved, format) != audiopy.render(transcript, format) for format in FORMATS
                ]
            self.report.print_row(name, len(differences), self.report.check_zero(sum(differences)))

    def measure_layout_scaling(self) -> None:
        transcript = self._recordings["Five-minute file"][0].transcript
        self.report.print_header("CPU seconds to render", "Format", "3 hours", "30 hours", "Ratio for each hour")
        for format in ("srt", "md"):
            seconds = []
            for repeated in (repeat_transcript(transcript, repeat_count) for repeat_count in (36, 360)):
                start_time = time.process_time()
                audiopy.render(repeated, format)
                seconds.append(time.process_time() - start_time)
            ratio = self.report.check_at_most(seconds[1] / seconds[0] / 10, 1.5)
            self.report.print_row(format, *(f"{value:.2f}" for value in seconds), ratio)


SECTIONS = {
    "cues": Benchmark.measure_cues,
    "render": Benchmark.compare_rendered_files,
    "length": Benchmark.measure_layout_scaling,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--model", default="parakeet", help="a model with word times")
    parser.add_argument("--threads", type=int, help="by default all usable cores")
    parser.add_argument("--diarization-model", metavar="DIR", help="for the calls; by default it is downloaded")
    arguments = parser.parse_args()
    benchmark = Benchmark(audiopy.load(arguments.model, threads=arguments.threads), arguments.diarization_model)
    return benchmark.report.run_sections(benchmark, [SECTIONS[name] for name in arguments.only])


if __name__ == "__main__":
    sys.exit(main())
