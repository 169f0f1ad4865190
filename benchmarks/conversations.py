"""Conversations with reference speaker turns, recordings that are joined from them, and the diarization error rate.

The directory `conversations` beside `SPEECH_DIRECTORY` has a `manifest.jsonl` with each one's `audio`, `corpus` and
`turns`, which have a `start`, an `end`, a `speaker` and, in the calls, a `text`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from audiopy.tasks import SpeakerTurn
from speech_sets import SPEECH_DIRECTORY
from workspace import WORK_DIRECTORY, create_if_missing

CALLS, MEETINGS = "harper-valley", "ami"
COLLAR_SECONDS = 0.25  # on each side of a reference boundary
OUTPUT_DIRECTORY = WORK_DIRECTORY / "conversations"


@dataclass(frozen=True)
class Conversation:
    path: Path
    turns: Sequence[SpeakerTurn]
    texts: Sequence[str] = ()  # of the turns

    @property
    def duration_seconds(self) -> float:
        return float(soundfile.info(self.path).duration)


def list_conversations(corpus: str) -> list[Conversation]:
    directory = SPEECH_DIRECTORY.parent / "conversations"
    entries = map(json.loads, (directory / "manifest.jsonl").read_text(encoding="utf-8").splitlines())
    return [
        Conversation(
            directory / entry["audio"],
            [SpeakerTurn(turn["start"], turn["end"], turn["speaker"]) for turn in entry["turns"]],
            [turn["text"] or "" for turn in entry["turns"]],
        )
        for entry in entries
        if entry["corpus"] == corpus
    ]


def write_resampled(conversation: Conversation, sample_rate: int) -> Conversation:
    """Write `conversation` as a 16-bit WAV file at `sample_rate`."""

    def write_samples(path: Path) -> None:
        samples = soxr.resample(*soundfile.read(conversation.path), sample_rate)
        soundfile.write(path, samples, sample_rate, format="WAV")

    path = OUTPUT_DIRECTORY / f"{conversation.path.stem}-{sample_rate}.wav"
    return Conversation(create_if_missing(path, write_samples), conversation.turns)


def write_join(name: str, calls: Sequence[Conversation], duration_seconds: float) -> Conversation:
    """Write `calls` in turn, repeated until `duration_seconds` have passed."""
    path, turns = OUTPUT_DIRECTORY / f"{name}.wav", list[SpeakerTurn]()
    path.parent.mkdir(parents=True, exist_ok=True)
    recordings = [soundfile.read(call.path, dtype="int16") for call in calls]
    with soundfile.SoundFile(path, "w", recordings[0][1], channels=1) as file:
        while (offset := file.frames / file.samplerate) < duration_seconds:
            call, (samples, _) = calls[0], recordings[0]
            turns += [SpeakerTurn(offset + t.start, offset + t.end, call.path.stem + t.speaker) for t in call.turns]
            file.write(samples)
            calls, recordings = [*calls[1:], call], [*recordings[1:], recordings[0]]
    return Conversation(path, turns)


def count_speakers(turns: Sequence[SpeakerTurn]) -> int:
    return len({turn.speaker for turn in turns})


def find_best_matching(agreements: NDArray[np.float64]) -> float:
    """The highest sum of `agreements` with at most one from each row and each of the few columns."""

    @cache
    def find_best_total(row: int, free_columns: frozenset[int]) -> float:
        if row == len(agreements):
            return 0.0
        totals = [agreements[row, c] + find_best_total(row + 1, free_columns - {c}) for c in free_columns]
        return float(max([find_best_total(row + 1, free_columns), *totals]))

    return find_best_total(0, frozenset(range(agreements.shape[1])))


def measure_errors(conversation: Conversation, hypothesis: Sequence[SpeakerTurn]) -> NDArray[np.float64]:
    """The seconds of missed speech, false alarm and confusion in `hypothesis`, and of all scored speech."""
    reference = conversation.turns
    boundaries = np.array([turn[:2] for turn in reference]).ravel()
    collars = [SpeakerTurn(time - COLLAR_SECONDS, time + COLLAR_SECONDS, "") for time in boundaries]
    # Nothing changes between two consecutive edges.
    edges = np.unique([time for turn in (*reference, *hypothesis, *collars) for time in turn[:2]])

    def to_activity(turns: Sequence[SpeakerTurn]) -> NDArray[np.float64]:
        speakers = sorted({turn.speaker for turn in turns})
        activity = np.zeros((len(speakers), len(edges) - 1))
        for start, end, speaker in turns:
            activity[speakers.index(speaker), slice(*np.searchsorted(edges, (start, end)))] = 1
        return activity

    durations = np.diff(edges) * (1 - to_activity(collars)[0])
    expected, actual = to_activity(reference), to_activity(hypothesis)
    surplus = actual.sum(axis=0) - expected.sum(axis=0)
    scored, missed = expected.sum(axis=0) @ durations, (-surplus).clip(0) @ durations
    correct = find_best_matching(actual @ (expected * durations).T)
    return np.array([missed, surplus.clip(0) @ durations, max(0, scored - missed - correct), scored])
