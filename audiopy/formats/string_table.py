"""Many short strings in one buffer, decoded on access.

Building Python strings and dictionaries for a whole vocabulary would take 0.1 s at every startup.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import overload

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]

_WORD_BYTES = 8
_PREFIX_MASKS = np.array([(1 << 8 * byte_count) - 1 for byte_count in range(_WORD_BYTES + 1)], np.uint64)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # any large odd number
_INDEX_MASK = np.uint64(2**32 - 1)


def view_unaligned_uint64(data: bytes) -> NDArray[np.uint64]:
    """Return a view of the little-endian uint64 that starts at each byte offset of `data`."""
    return np.ndarray(max(0, len(data) - _WORD_BYTES + 1), "<u8", data, strides=(1,))


class StringTable(Sequence[str]):
    """A sequence whose item i is the UTF-8 string `data[starts[i] : ends[i]]`."""

    def __init__(self, data: bytes, starts: Offsets, ends: Offsets) -> None:
        self._data, self._starts, self._ends = data, starts, ends

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> StringTable:
        """Return `strings` as a table. An existing table is not copied."""
        if isinstance(strings, StringTable):
            return strings
        encoded = list(map(str.encode, strings))
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        ends = lengths.cumsum()
        return cls(b"".join(encoded), ends - lengths, ends)

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> StringTable: ...
    def __getitem__(self, index: int | slice) -> str | StringTable:
        if isinstance(index, slice):
            return StringTable(self._data, self._starts[index], self._ends[index])
        return self._data[self._starts[index] : self._ends[index]].decode(errors="replace")

    def find_indices(self, strings: Iterable[str]) -> dict[str, int]:
        """Return the index of each of `strings` that is in the table. For duplicates it is the last index."""
        queries = list(strings)
        query_hashes = StringTable.from_strings(queries)._compute_hashes()
        starts = self._sorted_hashes.searchsorted(query_hashes)
        stops = self._sorted_hashes.searchsorted(query_hashes | _INDEX_MASK, "right")
        return {
            queries[query_index]: index
            for query_index in np.flatnonzero(starts < stops).tolist()
            for index in (self._sorted_hashes[starts[query_index] : stops[query_index]] & _INDEX_MASK).tolist()
            if self[index] == queries[query_index]
        }

    @cached_property
    def _sorted_hashes(self) -> NDArray[np.uint64]:
        """Hashes with the string index in the low 32 bits. `argsort` is slower, and wrong under QEMU 7.2's AVX2."""
        return np.sort(self._compute_hashes() | np.arange(len(self), dtype=np.uint64))

    def _compute_hashes(self) -> NDArray[np.uint64]:
        """Hash each string's length and its first and last 8 bytes into the high 32 bits of a uint64."""
        words, lengths = view_unaligned_uint64(self._data + bytes(_WORD_BYTES)), self._ends - self._starts
        masks = _PREFIX_MASKS[np.minimum(lengths, _WORD_BYTES)]
        prefixes = words[self._starts] & masks
        suffixes = words[np.maximum(self._starts, self._ends - _WORD_BYTES)] & masks
        hashes: NDArray[np.uint64] = (
            (prefixes + lengths.astype(np.uint64)) * _HASH_MULTIPLIER + suffixes
        ) * _HASH_MULTIPLIER
        return hashes & ~_INDEX_MASK
