"""Reads GGUF headers, and checks them against the file before any tensor is used.

`gguf.GGUFReader` spends seconds on a real vocabulary and then rejects private tensor types. This
reader skips string arrays and decodes them only on request.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUFValueType

from audiopy.errors import ModelError
from audiopy.formats.string_table import StringTable, view_unaligned_uint64
from audiopy.formats.tensors import GGML_TENSOR_TYPES, MappedFile, Shape, StoredTensor, TensorType, is_tensor_name

_MAGIC = b"GGUF"
_SCALAR_CODES = {
    GGUFValueType.UINT8: "B", GGUFValueType.INT8: "b", GGUFValueType.UINT16: "H", GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I", GGUFValueType.INT32: "i", GGUFValueType.UINT64: "Q", GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f", GGUFValueType.FLOAT64: "d", GGUFValueType.BOOL: "?",
}  # fmt: skip
_MAX_ENTRIES = 100_000  # keys or tensors; the largest models have a few thousand
_MAX_STRINGS = 2_000_000
_LENGTH_BYTES = 8  # the size of a string's length prefix
_SHORT_STRING_LIMIT = 256  # shorter strings are found by a vectorized scan
_MAX_SCAN_BYTES = 1 << 17


@dataclass(frozen=True)
class TensorEntry:
    name: str
    shape: Shape  # in numpy order
    type_id: int
    type_id_offset: int  # the file offset of type_id
    offset: int  # from the start of the tensor data


class GgufFile:
    """The keys and tensor entries of one GGUF file."""

    def __init__(self, path: Path, *, last_key: str | None = None) -> None:
        """Parse the header of `path`. If `last_key` is set, parsing stops after that key and `entries` is empty."""
        self.path = path
        self._file = MappedFile(path)
        if self._file.bytes[:4] != _MAGIC:
            raise self.create_error("not a GGUF file")
        self._file.prefer_huge_pages()
        self._position = len(_MAGIC)
        try:
            version, tensor_count, key_count = self._unpack_fields("IQQ")
            if version not in (2, 3):
                raise self.create_error(f"GGUF version {version} is not supported")
            if max(tensor_count, key_count) > _MAX_ENTRIES:
                raise ValueError(f"tensor_count={tensor_count} or key_count={key_count} exceeds {_MAX_ENTRIES}")
            self._values: dict[str, object] = {}
            for _ in range(key_count):
                key = self._read_string()
                self._values[key] = self._read_value()
                if key == last_key:
                    break
            self.entries = [self._read_entry() for _ in range(0 if last_key else tensor_count)]
        except (struct.error, OverflowError, EOFError) as error:
            raise self.create_error("the file is truncated or corrupt: it ends inside its header") from error
        except ValueError as error:
            raise self.create_error(f"the GGUF header is corrupt ({error})") from error
        self._alignment = self.get_value("general.alignment", int, GGUF_DEFAULT_ALIGNMENT)
        if self._alignment < 8 or self._alignment % 8:
            raise self.create_error(f"general.alignment must be a positive multiple of 8, not {self._alignment}")
        self._data_start = self._align_offset(self._position)

    def create_error(self, cause: str) -> ModelError:
        """Return a `ModelError` that names this file and `cause`."""
        return ModelError(f"{self.path}: {cause}")

    def get_value[T](self, key: str, value_type: type[T], default: T | None = None) -> T:
        """Return the value of `key`, which must be a `value_type`. The key is required unless `default` is set."""
        value = self._values.get(key, default)
        if not isinstance(value, value_type):
            mismatch = f"has the wrong type: expected {value_type.__name__}, found {type(value).__name__}"
            raise self.create_error(f"the key {key} {'is missing' if value is None else mismatch}")
        return value

    def get_integers(self, key: str, default: Sequence[int]) -> tuple[int, ...]:
        """Return the integer array stored under `key`, or `default` if the key is absent."""
        values = self.get_value(key, np.ndarray, np.array(default, int))
        if values.dtype.kind not in "iu":
            raise self.create_error(f"the key {key} has the wrong type: expected integers, found {values.dtype}")
        return tuple(values.tolist())

    def get_strings(self, key: str) -> StringTable:
        """Return the string array stored under `key`, which is required."""
        return self.get_value(key, StringTable)

    def tensors(self, private_types: Mapping[int, TensorType] | None = None) -> dict[str, StoredTensor]:
        """Return every tensor by name, after checking that it lies inside the file and does not overlap the next.

        `private_types` maps type ids that ggml does not define to their types. Other programs use those ids for other
        types, so such a tensor must end exactly where the next one starts, after alignment.
        """
        types = {**GGML_TENSOR_TYPES, **(private_types or {})}
        file_size = len(self._file.bytes)
        entries = sorted(self.entries, key=lambda entry: entry.offset)
        tensors: dict[str, StoredTensor] = {}
        for entry, next_entry in zip(entries, [*entries[1:], None], strict=False):
            tensor_type = types.get(entry.type_id)
            if tensor_type is None:
                raise self.create_error(f"tensor {entry.name} has the unsupported type id {entry.type_id}")
            if entry.name in tensors or entry.offset % self._alignment or entry.shape[-1] % tensor_type.block_size:
                raise self.create_error(
                    f"the entry of tensor {entry.name} is corrupt: duplicate name, or misaligned "
                    f"offset={entry.offset} or shape={entry.shape}"
                )
            end = entry.offset + tensor_type.count_bytes(entry.shape)
            if self._data_start + end > file_size:
                raise self.create_error(
                    f"the file is truncated: it has {file_size:,} bytes, and {entry.name} extends past them"
                )
            next_offset = next_entry.offset if next_entry else file_size - self._data_start
            if end > next_offset or (
                tensor_type.ggml_id is None and next_entry and self._align_offset(end) != next_offset
            ):
                raise self.create_error(f"the size of tensor {entry.name} does not fit its type, {tensor_type.name}")
            start = self._data_start + entry.offset
            tensors[entry.name] = StoredTensor(entry.name, entry.shape, tensor_type, self._file, start)
        return tensors

    def _align_offset(self, offset: int) -> int:
        return offset + -offset % self._alignment

    def _unpack_fields(self, format_codes: str) -> tuple[Any, ...]:
        return struct.unpack_from(
            "<" + format_codes, self._file.bytes, self._consume_bytes(struct.calcsize("<" + format_codes))
        )

    def _consume_bytes(self, byte_count: int) -> int:
        start, self._position = self._position, self._position + byte_count
        if self._position > len(self._file.bytes):
            raise EOFError
        return start

    def _read_string(self) -> str:
        start = self._consume_bytes(self._unpack_fields("Q")[0])
        return self._file.bytes[start : self._position].decode(errors="replace")

    def _read_value(self) -> object:
        value_type = GGUFValueType(self._unpack_fields("I")[0])
        if value_type is GGUFValueType.STRING:
            return self._read_string()
        if value_type is not GGUFValueType.ARRAY:
            return self._unpack_fields(_SCALAR_CODES[value_type])[0]
        item_type, item_count = self._unpack_fields("IQ")
        if item_type in _SCALAR_CODES:
            dtype = np.dtype("<" + _SCALAR_CODES[item_type])
            return np.frombuffer(self._file.bytes, dtype, item_count, self._consume_bytes(item_count * dtype.itemsize))
        if item_type != GGUFValueType.STRING or item_count > _MAX_STRINGS:
            raise ValueError(f"an array has an unsupported type or length: item_type={item_type}, length={item_count}")
        return self._read_string_array(item_count)

    def _read_string_array(self, remaining_count: int) -> StringTable:
        """Read `remaining_count` length-prefixed strings in vectorized runs, since a Python loop is too slow."""
        array_start, runs, scan_bytes = self._position, [np.zeros(1, np.int64)], _MAX_SCAN_BYTES
        while remaining_count:
            run_start = self._position
            self._consume_bytes(self._unpack_fields("Q")[0])
            # Treat every small uint64 as a candidate length prefix. The candidates are valid for as long as each string
            # ends where the next candidate starts.
            words = view_unaligned_uint64(self._file.bytes[self._position : self._position + scan_bytes])
            candidates = np.flatnonzero(words < _SHORT_STRING_LIMIT)[: remaining_count - 1]
            ends = np.append(0, candidates + _LENGTH_BYTES + words[candidates].astype(np.int64))
            ends = ends[: 1 + np.argmin(np.append(candidates == ends[:-1], False))]
            runs.append(self._consume_bytes(int(ends[-1])) - array_start + ends)
            remaining_count -= len(ends)
            scan_bytes = min(_MAX_SCAN_BYTES, 4 * (self._position - run_start))
        bounds = np.concatenate(runs)
        return StringTable(self._file.bytes[array_start : self._position], bounds[:-1] + _LENGTH_BYTES, bounds[1:])

    def _read_entry(self) -> TensorEntry:
        name, (rank,) = self._read_string(), self._unpack_fields("I")
        if not is_tensor_name(name):
            raise ValueError(f"a tensor name is too long or not printable: {name!r:.80}")
        if not 1 <= rank <= 4:
            raise ValueError(f"tensor {name} has {rank} dimensions, expected 1 to 4")
        shape = self._unpack_fields(f"{rank}Q")[::-1]
        if 0 in shape:
            raise ValueError(f"tensor {name} is empty: shape={shape}")
        type_id_offset = self._position
        type_id, offset = self._unpack_fields("IQ")
        return TensorEntry(name, shape, type_id, type_id_offset, offset)


def architecture_of(path: Path) -> str | None:
    """Return `general.architecture` of `path` without parsing the rest of the header, or "" if the key is absent.

    Return None if the file has neither the GGUF magic number nor the suffix .gguf.
    """
    if path.suffix.lower() != ".gguf" and MappedFile(path).bytes[: len(_MAGIC)] != _MAGIC:
        return None
    return GgufFile(path, last_key="general.architecture").get_value("general.architecture", str, "")
