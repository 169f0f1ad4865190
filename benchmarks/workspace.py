"""The directory of generated files, and the inputs that need no speech set."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

ROOT = Path(__file__).parent.parent
WORK_DIRECTORY = ROOT / "build" / "benchmarks"


def create_if_missing(path: Path, write: Callable[[Path], object]) -> Path:
    """Return `path`, a file or a directory. If it is missing, `write` creates it under a temporary name first."""
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    return path


def write_demo_clip(duration_seconds: float, shift: int = 0) -> Path:
    """Write the demo's speech, repeated to `duration_seconds`. Each `shift` rotates it by a different offset."""
    samples, sample_rate = soundfile.read(ROOT / "demo" / "pi.flac")
    path = WORK_DIRECTORY / f"clip-{duration_seconds}-{shift}.wav"
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.resize(np.roll(samples, 7919 * shift), round(duration_seconds * sample_rate)), sample_rate)
    return path
