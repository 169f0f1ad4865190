"""Turns a memory-mapped file that is truncated or overwritten in place into a `ModelError`."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from audiopy.backend import _native
from audiopy.errors import ModelError
from audiopy.formats.tensors import MappedFile, mapping_observer


class _WatchedFile:
    """The state of `file` when it was mapped. It does not keep the mapping alive."""

    def __init__(self, file: MappedFile) -> None:
        self.path, self._descriptor = file.path, file.descriptor
        self._native = _native.MappingGuard(file.bytes)
        self._signature = self._read_signature()

    def has_changed(self) -> bool:
        try:
            return self._native.has_faulted or self._read_signature() != self._signature
        except OSError:  # a stale handle on a network file system
            return True

    def _read_signature(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns  # not ctime, which a harmless rename or deletion also changes


class FileGuard:
    """Watches mapped files. Reading one beyond its end gives zeros, not SIGBUS, and `check_files` then raises."""

    def __init__(self) -> None:
        self._files = WeakKeyDictionary[mmap.mmap, _WatchedFile]()  # an entry is removed before its file is unmapped

    @contextmanager
    def watch_new_files(self) -> Iterator[None]:
        """Watch each file that this thread maps in the block, while it stays mapped. Check all after the block."""
        new_files: list[MappedFile] = []  # keeps them mapped until the check

        def watch_file(file: MappedFile) -> None:
            self._files[file.bytes] = _WatchedFile(file)
            new_files.append(file)

        try:
            with mapping_observer.set(watch_file):
                yield
        finally:
            self.check_files()  # a change also explains any exception from the block

    def check_files(self) -> None:
        """Raise `ModelError` if a watched file has changed, which invalidates whatever was computed from it."""
        for _mapping, file in self._files.items():  # the reference keeps the descriptor open
            if file.has_changed():
                raise ModelError(
                    f"{file.path}: the file was modified or became unreadable while in use; load the model again"
                )
