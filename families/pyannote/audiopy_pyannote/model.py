"""The two ONNX files."""

import mmap
from contextlib import suppress
from pathlib import Path

from audiopy.backend import Backend
from audiopy.registry import ModelPackage
from audiopy_pyannote.networks import Networks
from audiopy_pyannote.session import PyannoteSession

# The names of a graph's input and output, as ONNX serializes them: a tag, the length, the name and the next tag.
_SIGNATURES = {
    "segmentation": (b"\x0a\x0cinput_values\x12", b"\x0a\x06logits\x12"),
    "embedding": (b"\x0a\x01x\x12", b"\x0a\x09embedding\x12"),
}


def probe_file(path: Path) -> str | None:
    if path.suffix != ".onnx":
        return None
    with (
        suppress(OSError, ValueError),  # an empty file cannot be mapped
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return next((role for role, names in _SIGNATURES.items() if all(content.rfind(n) >= 0 for n in names)), None)
    return None


class Pyannote:
    variant = None

    def __init__(self, package: ModelPackage) -> None:
        self._paths = package.files["segmentation"], package.files["embedding"]

    def describe(self) -> dict[str, object]:
        return {"embedding_size": Networks(*self._paths).embedding_size}

    def session(self, backend: Backend) -> PyannoteSession:
        return PyannoteSession(Networks(*self._paths), backend.threads)
