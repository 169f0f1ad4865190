"""Stored tensors: their element types, and views of their bytes in a memory-mapped file."""

import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from audiopy.errors import ModelError

Floats = NDArray[np.float32]
Shape = tuple[int, ...]

mapping_observer: ContextVar[Callable[[MappedFile], None] | None] = ContextVar("mapping_observer", default=None)
"""If set, it is called with each new `MappedFile` before any of its bytes is read."""


@dataclass(frozen=True)
class TensorType:
    """An element type. A row consists of whole blocks, and a trailer may follow the last row."""

    name: str
    block_size: int
    block_bytes: int
    ggml_id: int | None = None  # None for types that ggml does not define
    trailer_bytes: int = 0
    trailer_bytes_per_row: int = 0

    def count_bytes(self, shape: Shape) -> int:
        """Return the byte size of a tensor of `shape`, including its trailer."""
        return self.count_body_bytes(shape) + self.trailer_bytes + math.prod(shape[:1]) * self.trailer_bytes_per_row

    def count_body_bytes(self, shape: Shape) -> int:
        """Return the byte size of a tensor of `shape`, excluding its trailer."""
        return math.prod(shape) // self.block_size * self.block_bytes


# Both end with one float32 scale for the whole tensor and 28 unused bytes.
I8_S = TensorType("I8_S", 1, 1, trailer_bytes=32)
I2_S = TensorType("I2_S", 128, 32, trailer_bytes=32)
# Specific to audiopy. It ends with one float32 scale per row.
I8_R = TensorType("I8_R", 1, 1, trailer_bytes_per_row=4)
# Specific to audiopy: the 2-bit codes of a quantized LM head, without scales.
U2 = TensorType("U2", 4, 1)

_GGML_TYPE_NAMES = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K TQ1_0 TQ2_0".split()  # noqa: SIM905
GGML_TENSOR_TYPES = {
    ggml_type.value: TensorType(ggml_type.name, *gguf.GGML_QUANT_SIZES[ggml_type], ggml_type.value)
    for ggml_type in (gguf.GGMLQuantizationType[name] for name in _GGML_TYPE_NAMES)
}
F32 = GGML_TENSOR_TYPES[gguf.GGMLQuantizationType.F32]
F16 = GGML_TENSOR_TYPES[gguf.GGMLQuantizationType.F16]
BF16 = GGML_TENSOR_TYPES[gguf.GGMLQuantizationType.BF16]
Q8_0 = GGML_TENSOR_TYPES[gguf.GGMLQuantizationType.Q8_0]
Q4_0 = GGML_TENSOR_TYPES[gguf.GGMLQuantizationType.Q4_0]
Q6_K = GGML_TENSOR_TYPES[gguf.GGMLQuantizationType.Q6_K]


def is_tensor_name(name: str) -> bool:
    """Return whether `name` is short and printable. Error messages quote tensor names and must stay one short line."""
    return len(name) <= 500 and name.isprintable()


def append_scale(values: NDArray[np.generic], scale: float) -> NDArray[np.uint8]:
    """Return the bytes of an I8_S or I2_S tensor: `values` (int8 or packed codes), then a trailer with `scale`."""
    trailer = np.array([scale, 0, 0, 0, 0, 0, 0, 0], "<f4")
    return np.concatenate([values.reshape(-1).view(np.uint8), trailer.view(np.uint8)])


def pack_ternary(values: NDArray[np.number], scale: float) -> NDArray[np.uint8]:
    """Return the bytes of an I2_S tensor with the scale `scale`, from `values` of -1, 0 and 1."""
    codes = (values + 1).astype(np.uint8).reshape(-1, 4, 32)
    return append_scale(codes[:, 0] << 6 | codes[:, 1] << 4 | codes[:, 2] << 2 | codes[:, 3], scale)


def convert_bfloat16_to_float32(bits: NDArray[np.generic]) -> Floats:
    """Return the float32 values of the bfloat16 bit patterns `bits`."""
    return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


class Storage:
    """Bytes in memory."""

    def __init__(self, data: mmap.mmap | memoryview) -> None:
        self.bytes = data

    def release(self, offset: int, length: int) -> None:
        """Evict `length` bytes at `offset` from this process's resident memory, if they are backed by a file."""


class MappedFile(Storage):
    """A read-only mapping of the file `path`. `descriptor` stays open for direct reads."""

    bytes: mmap.mmap

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                super().__init__(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                self.descriptor = os.dup(file.fileno())
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror}") from error
        except ValueError as error:
            raise ModelError(f"{path}: the file is empty") from error
        weakref.finalize(self.bytes, os.close, self.descriptor)
        if observer := mapping_observer.get():
            observer(self)

    def prefer_huge_pages(self) -> None:
        """Request huge pages for a file that is used without copying.

        Where Linux can cache the file in huge pages, mapping is ten times faster and reads are faster too.
        """
        with suppress(AttributeError, OSError):  # not Linux, or a kernel without huge pages
            self.bytes.madvise(mmap.MADV_HUGEPAGE)

    def release(self, offset: int, length: int) -> None:
        start = offset - offset % mmap.PAGESIZE
        self.bytes.madvise(mmap.MADV_DONTNEED, start, offset + length - start)


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A tensor inside a mapped file, or a rearranged copy of one. The shape is in numpy order."""

    name: str
    shape: Shape
    type: TensorType
    storage: Storage
    offset: int

    @property
    def rows(self) -> NDArray[np.uint8]:
        """The stored bytes without any trailer, split along the first axis. A vector of blocks is one row."""
        byte_count = self.type.count_body_bytes(self.shape)
        row_count = self.shape[0] if len(self.shape) > 1 or self.type.block_size == 1 else 1
        return np.frombuffer(self.storage.bytes, np.uint8, byte_count, self.offset).reshape(row_count, -1)

    @property
    def scale(self) -> float:
        """The per-tensor scale of an I8_S or I2_S tensor."""
        return float(np.frombuffer(self.storage.bytes, "<f4", 1, self.offset + self.rows.size)[0])

    @property
    def row_scales(self) -> Floats:
        """The per-row scales of an I8_R tensor."""
        return np.frombuffer(self.storage.bytes, np.float32, self.shape[0], self.offset + self.rows.size)

    @property
    def elements(self) -> NDArray[np.unsignedinteger]:
        """The bits of each element, for types without blocks."""
        return self.rows.view(f"u{self.type.block_bytes}").reshape(self.shape)

    def rearrange(self, elements: NDArray[np.unsignedinteger], shape: Shape | None = None) -> StoredTensor:
        """Return an in-memory tensor of `elements`, a rearrangement of `self.elements`, reshaped to `shape` if set."""
        data = np.empty(self.type.count_bytes(elements.shape), np.uint8)
        data[: elements.nbytes].view(elements.dtype).reshape(elements.shape)[...] = elements
        end = self.offset + self.rows.size
        data[elements.nbytes :] = np.frombuffer(self.storage.bytes, np.uint8, self.type.trailer_bytes, end)
        self.release()
        return replace(self, shape=shape or elements.shape, storage=Storage(data.data), offset=0)

    def iter_slices(self, max_elements: int = 1 << 22) -> Iterator[Floats]:
        """Yield the values in row slices of about `max_elements`, and evict each slice from resident memory.

        The tensor's type must have no trailer.
        """
        rows_per_slice = max(1, max_elements * self.shape[0] // math.prod(self.shape))
        for start in range(0, self.shape[0], rows_per_slice):
            shape = (min(rows_per_slice, self.shape[0] - start), *self.shape[1:])
            tensor_slice = replace(self, shape=shape, offset=self.offset + start * self.rows.shape[1])
            yield tensor_slice.to_floats()
            tensor_slice.release()

    def release(self, row_count: int | None = None) -> None:
        """Evict the pages of the first `row_count` rows, or of all rows, from resident memory."""
        self.storage.release(self.offset, self.rows[:row_count].size)

    def to_floats(self) -> Floats:
        """Return the values as float32: a view of the file for F32, and a copy otherwise."""
        values: NDArray[np.generic]
        if self.type is I8_S:
            values = self.rows.view(np.int8) * np.float32(self.scale)
        elif self.type is I8_R:
            values = self.rows.view(np.int8) * self.row_scales[:, None]
        elif self.type is I2_S:
            codes = self.rows.reshape(-1, 1, 32) >> np.array([[6], [4], [2], [0]], np.uint8) & 3
            values = (codes - np.float32(1)) * np.float32(self.scale)
        elif self.type is BF16:
            values = convert_bfloat16_to_float32(self.rows)
        else:
            values = gguf.dequantize(self.rows, gguf.GGMLQuantizationType[self.type.name])
        return np.require(values, np.float32, "A").reshape(self.shape)
