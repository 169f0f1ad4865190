"""Writes generated speech to a file, block by block."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from audiopy.errors import AudioError
from audiopy.formats.atomic import open_output
from audiopy.formats.tensors import Floats

_EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".opus")


def encode_pcm16(samples: Floats) -> bytes:
    """`samples` as 16-bit little-endian PCM."""
    return np.rint(np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes()


def check_destination(path: Path) -> None:
    """Raise `AudioError` unless speech can be written to `path`."""
    if path.suffix.lower() not in _EXTENSIONS:
        raise AudioError(f"{path}: the name must end with one of {', '.join(_EXTENSIONS)}")
    if not path.parent.is_dir() or path.is_dir():
        raise AudioError(f"{path}: " + ("it is a directory" if path.is_dir() else "its directory does not exist"))


def write_speech(path: Path, blocks: Iterable[Floats], sample_rate: int) -> None:
    """Write mono `blocks` at `sample_rate` to `path`, in the format of its extension. The write is atomic."""
    from audiopy.audio.encoding import encode_to_file  # FFmpeg takes 70 ms to load

    check_destination(path)
    try:
        with open_output(path) as file:
            encode_to_file(file, blocks, sample_rate, path.suffix[1:].lower())
    except OSError as error:
        raise AudioError(f"{path}: cannot be written ({error.strerror or error})") from error
