"""Sets of real speech, and their word error rate.

`SPEECH_DIRECTORY` contains 16 kHz clips and a `manifest.jsonl` with each clip's `audio`, `text` and `language`.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jiwer
import numpy as np
import soundfile

from audiopy.evaluation.manifest import read_manifest
from audiopy.evaluation.scoring import align_texts
from workspace import ROOT, WORK_DIRECTORY

SPEECH_DIRECTORY = Path(os.environ.get("AUDIOPY_SPEECH_DIR", ROOT.parent / "shared" / "speech"))
SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class Clip:
    path: Path
    text: str
    language: str = "en"

    @property
    def duration_seconds(self) -> float:
        return float(soundfile.info(self.path).duration)

    def read_samples(self) -> np.ndarray:
        return np.asarray(soundfile.read(self.path, dtype="float32")[0])


def read_clips(directory: Path) -> list[Clip]:
    """The clips that have text in the manifest of `directory`."""
    entries = read_manifest(directory / "manifest.jsonl")
    return [Clip(entry.path, entry.text, entry.language or "en") for entry in entries if entry.text]


def list_clips() -> list[Clip]:
    return read_clips(SPEECH_DIRECTORY)


def list_english_clips() -> list[Clip]:
    """The English clips in manifest order. The first lasts 3.5 s."""
    return [clip for clip in list_clips() if clip.language == "en"]


def list_calls() -> list[Clip]:
    """The transcribed telephone calls in the directory `conversations` beside `SPEECH_DIRECTORY`, at 8 kHz."""
    return read_clips(SPEECH_DIRECTORY.parent / "conversations")


def write_clip(name: str, samples: np.ndarray, text: str) -> Clip:
    path = WORK_DIRECTORY / "speech" / f"{name}.wav"
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE)
    return Clip(path, text)


@cache
def write_english_wavs() -> list[Clip]:
    """The English clips as WAV files, which every baseline can read."""
    return [write_clip(clip.path.stem, clip.read_samples(), clip.text) for clip in list_english_clips()]


def concatenate_samples(clips: Sequence[Clip]) -> np.ndarray:
    """The samples of `clips`, each followed by 0.5 s of silence."""
    return np.concatenate([np.pad(clip.read_samples(), (0, SAMPLE_RATE // 2)) for clip in clips])


def concatenate_texts(clips: Sequence[Clip]) -> str:
    return " ".join(clip.text for clip in clips)


def shuffle_clips(clips: Sequence[Clip], seed: int) -> list[Clip]:
    return [clips[index] for index in np.random.default_rng(seed).permutation(len(clips)).tolist()]


def list_five_minute_clips() -> list[Clip]:
    """The shortest prefix of the English clips whose concatenation exceeds 300 s."""
    clips, sample_count = [], 0
    for clip in list_english_clips():
        clips.append(clip)
        if (sample_count := sample_count + len(concatenate_samples([clip]))) > 300 * SAMPLE_RATE:
            break
    return clips


def write_five_minute_recording() -> Clip:
    clips = list_five_minute_clips()
    return write_clip("five-minutes", concatenate_samples(clips), concatenate_texts(clips))


def align_words(references: Sequence[str], hypotheses: Sequence[str]) -> jiwer.WordOutput:
    """Align `hypotheses` to `references`, as `audiopy evaluate` does for English."""
    return align_texts(references, hypotheses, "en")


def compute_wer_percent(clips: Sequence[Clip], hypotheses: Sequence[str]) -> float:
    return 100 * align_words([clip.text for clip in clips], hypotheses).wer
