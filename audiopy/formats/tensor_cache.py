"""Caches tensors that are slow to compute in the user's cache directory. A stale or corrupt entry is a cache miss."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from audiopy.errors import ModelError
from audiopy.formats.atomic import atomic_write
from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.gguf_writer import PlannedTensor, write_gguf
from audiopy.formats.tensors import F32, I8_R, U2, StoredTensor

_LAYOUT_VERSION = 2  # an entry with another layout version is rebuilt
_PRIVATE_TYPES = {1000: I8_R, 1001: U2}  # outside the range of ggml's type ids
_FINGERPRINT_KEY, _CHECKSUM_TENSOR = "audiopy.made_from", "audiopy.checksum"


def get_cache_directory() -> Path:
    """Return audiopy's cache directory. Raise `OSError` if the user has none."""
    try:
        return user_cache_path("audiopy")
    except RuntimeError as error:  # a user without a home directory
        raise OSError(str(error)) from error


def find_cache_entries(sources: Iterable[Path]) -> list[Path]:
    """Return the entries computed from any of the files `sources`, even if their ctime has changed since."""
    patterns = [rf"\({status.st_size}, \d+, {status.st_ino}\)" for status in map(Path.stat, sources)]
    entries = []
    for path in _get_entry_directory().glob("*.gguf") if patterns else ():
        with suppress(ModelError):
            if re.search(
                "|".join(patterns), GgufFile(path, last_key=_FINGERPRINT_KEY).get_value(_FINGERPRINT_KEY, str)
            ):
                entries.append(path)
    return entries


def _get_entry_directory() -> Path:
    return get_cache_directory() / "weights"


class CacheEntry:
    """One cached set of tensors, identified by `name`. It is valid while `sources` and `variant` are unchanged."""

    def __init__(self, name: str, sources: Iterable[os.stat_result], variant: str | None = None) -> None:
        self._name = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
        # Use ctime because, unlike mtime, a copy cannot preserve it.
        self._source_fingerprint = repr(
            [_LAYOUT_VERSION, *((file.st_size, file.st_ctime_ns, file.st_ino) for file in sources)]
        ) + (variant or "")

    def read(self) -> dict[str, StoredTensor] | None:
        """Return the cached tensors, or None if the entry is missing, stale or corrupt."""
        try:
            tensors = (file := GgufFile(self._get_path())).tensors(_PRIVATE_TYPES)
            checksum = tensors.pop(_CHECKSUM_TENSOR, None)
            if not checksum or file.get_value(_FINGERPRINT_KEY, str) != self._compute_fingerprint(tensors.values()):
                return None
        except ModelError, OSError:
            return None
        spans = (
            np.frombuffer(tensor.storage.bytes, np.uint8, tensor.type.count_bytes(tensor.shape), tensor.offset)
            for tensor in tensors.values()
        )
        return tensors if checksum.rows.tobytes() == _combine_checksums(map(_sum_words, spans)).tobytes() else None

    def write(self, tensors: Sequence[PlannedTensor]) -> None:
        """Compute `tensors`, and atomically replace the entry with them and their checksum."""
        checksums: list[int] = []

        def make_and_checksum(tensor: PlannedTensor) -> NDArray[Any]:
            data = tensor.make()
            checksums.append(_sum_words(data.ravel().view(np.uint8)))
            return data

        planned = [replace(tensor, make=partial(make_and_checksum, tensor)) for tensor in tensors]
        planned.append(PlannedTensor(_CHECKSUM_TENSOR, (1,), F32, lambda: _combine_checksums(checksums)))
        private_ids = {tensor_type: type_id for type_id, tensor_type in _PRIVATE_TYPES.items()}
        (path := self._get_path()).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as temporary_path:
            write_gguf(
                temporary_path,
                "audiopy-cache",
                {_FINGERPRINT_KEY: self._compute_fingerprint(tensors)},
                planned,
                private_ids,
            )

    def _get_path(self) -> Path:
        return _get_entry_directory() / f"{self._name}.gguf"

    def _compute_fingerprint(self, tensors: Iterable[StoredTensor | PlannedTensor]) -> str:
        """Identify the sources and the header, since a corrupt header would otherwise fail every model load."""
        header = repr(sorted((tensor.name, tensor.shape, tensor.type.name) for tensor in tensors))
        return self._source_fingerprint + hashlib.sha256(header.encode()).hexdigest()


def _sum_words(data: NDArray[np.uint8]) -> int:
    """Checksum `data` to detect flipped bits and lost blocks. A real hash would be too slow for every startup."""
    words, remainder = np.split(data, [len(data) // 4 * 4])
    return int(words.view(np.uint32).sum(dtype=np.uint32)) + int(remainder.sum())


def _combine_checksums(checksums: Iterable[int]) -> NDArray[np.uint32]:
    return np.array([sum(checksums) % 2**32], np.uint32)
