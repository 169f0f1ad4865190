"""Anonymous memory whose pages become resident only when they are written, and can be released early."""

import math
import mmap
from contextlib import suppress

import numpy as np

from audiopy.backend.tensor import Array

_COPY_CHUNK_BYTES = 8 << 20  # bounds the memory that `move_to` holds in both allocations


class LazyMemory:
    """A zero-filled `array` of `shape` and `dtype`, in huge pages where the system has them."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self._mapping = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # a system without huge pages
            self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self.array: Array = np.frombuffer(self._mapping, dtype).reshape(shape)

    def move_to(self, destination: LazyMemory, ranges: list[tuple[int, int, int]]) -> None:
        """Copy each (source index, destination index, count) of `ranges` along the first axis, and release all pages.

        `ranges` must be disjoint and in ascending source order, because each page is released as soon as the copy has
        passed it. The addresses stay mapped, since compiled graphs may still point into them.
        """
        row_bytes = self.array.strides[0]
        chunk_row_count = max(1, _COPY_CHUNK_BYTES // row_bytes)
        released_bytes = 0
        for source_index, destination_index, count in ranges:
            for start in range(0, count, chunk_row_count):
                stop = min(start + chunk_row_count, count)
                released_bytes = self._release_pages(released_bytes, (source_index + start) * row_bytes)
                rows = self.array[source_index + start : source_index + stop]
                destination.array[destination_index + start : destination_index + stop] = rows
        self._mapping.madvise(mmap.MADV_DONTNEED)

    def _release_pages(self, start: int, stop: int) -> int:
        """Release the whole pages from the page-aligned byte offset `start` up to `stop`, and return where they end."""
        stop -= stop % mmap.PAGESIZE
        if stop > start:
            self._mapping.madvise(mmap.MADV_DONTNEED, start, stop - start)
        return stop
