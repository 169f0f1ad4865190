"""The 4-bit copy of a float16 LM head, from which `argmax_linear` selects its candidate rows."""

import mmap
import os
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from audiopy.backend import _native
from audiopy.backend.tensor import Array
from audiopy.formats.gguf_writer import PlannedTensor
from audiopy.formats.tensor_cache import CacheEntry
from audiopy.formats.tensors import F32, U2, MappedFile, StoredTensor

_SLICE_ROWS = 16384
_CENTER_SAMPLE_ROWS = 256
_MIN_CACHED_BYTES = 32 << 20  # of the float16 table; smaller ones are not cached on disk


class QuantizedLmHead(NamedTuple):
    """The arrays of native/kernels/lm_head/quantized_lm_head.h."""

    codes: Array  # (2 planes, rows, columns / 4)
    statistics: Array  # (2 planes, scales and margins, rows)
    center: Array
    winograd_offsets: Array | None = None

    def to_native(self, rows: slice = slice(None)) -> Any:
        """Return the native view of `rows`, which points into these arrays."""
        planes = (_native.BitPlane(self.codes[plane, rows], *self.statistics[plane, :, rows]) for plane in range(2))
        return _native.QuantizedLmHead(*planes, self.center, len(self.codes[0, rows]), self.winograd_offsets)


def load_quantized_lm_head(table: StoredTensor, engine: Any) -> QuantizedLmHead:
    """Quantize the float16 `table` on the threads of `engine`, or read the result from the cache directory."""
    lm_head = (_load_or_quantize if table.rows.size >= _MIN_CACHED_BYTES else _quantize_table)(table, engine)
    return lm_head._replace(winograd_offsets=engine.compute_winograd_offsets(lm_head.codes[0]))


def _quantize_table(table: StoredTensor, engine: Any) -> QuantizedLmHead:
    row_count, column_count = table.shape
    codes, statistics = np.empty((2, row_count, column_count // 4), np.uint8), np.empty((2, 2, row_count), np.float32)
    lm_head = QuantizedLmHead(codes, statistics, _estimate_center(table))
    for start in range(0, row_count, _SLICE_ROWS):
        row_slice = slice(start, start + _SLICE_ROWS)
        engine.quantize_lm_head(table.rows[row_slice], lm_head.to_native(row_slice))
        table.release(row_slice.stop)
    return lm_head


def _estimate_center(table: StoredTensor) -> Array:
    """Estimate the mean row of `table`. Any center gives the same argmax, but the mean minimizes the error margins."""
    sample = []
    for row in np.linspace(0, table.shape[0] - 1, _CENTER_SAMPLE_ROWS, dtype=int):
        sample.append(table.rows[row].view(np.float16).astype(np.float32))
        table.release(row + 1)
    return np.asarray(np.nan_to_num(sample, posinf=0, neginf=0).mean(axis=0))


def _load_or_quantize(table: StoredTensor, engine: Any) -> QuantizedLmHead:
    """Read the quantized `table` from the cache directory, or compute and store it.

    On a virtual machine, faulting in new memory for the result can take several times longer than computing it.
    """
    file = table.storage
    assert isinstance(file, MappedFile), "tables are never rearranged"
    entry = CacheEntry(f"{file.path.resolve()} quantized LM head at {table.offset}", [os.fstat(file.descriptor)])
    if stored := entry.read():
        _prefetch_table(table)
        codes = stored["codes"].rows.reshape(2, table.shape[0], -1)
        return QuantizedLmHead(codes, stored["statistics"].to_floats(), stored["center"].to_floats())
    lm_head = _quantize_table(table, engine)
    planned = [
        PlannedTensor("codes", (2, *table.shape), U2, lambda: lm_head.codes),
        PlannedTensor("statistics", lm_head.statistics.shape, F32, lambda: lm_head.statistics),
        PlannedTensor("center", lm_head.center.shape, F32, lambda: lm_head.center),
    ]
    with suppress(OSError):  # without a cache entry, each start is only slightly slower
        entry.write(planned)
    return lm_head


def _prefetch_table(table: StoredTensor) -> None:
    """Load `table` into the page cache. Otherwise each token would wait for random reads from the disk."""
    for start in range(0, table.shape[0], _SLICE_ROWS):
        table.rows[start : start + _SLICE_ROWS].ravel()[:: mmap.PAGESIZE].max()
        table.release(start + _SLICE_ROWS)
