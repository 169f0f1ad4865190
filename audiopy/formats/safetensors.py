"""Maps a safetensors checkpoint. The `safetensors` package copies tensors out, and has no bfloat16 without torch."""

from pathlib import Path
from typing import Annotated

import msgspec

from audiopy.errors import ModelError
from audiopy.formats.json_file import parse_json
from audiopy.formats.shards import list_weight_files
from audiopy.formats.tensors import BF16, F16, F32, MappedFile, StoredTensor, is_tensor_name

SAFETENSORS_FILE = "model.safetensors"

_TYPES = {tensor_type.name: tensor_type for tensor_type in (F32, F16, BF16)}
# Checkpoints carry counters, position ids and masks in these types. No module binds them.
_SKIPPED_TYPES = frozenset(["BOOL", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64", "F64", "C64"])
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100 << 20


class _Entry(msgspec.Struct):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^\w{1,20}\Z")]
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=8)]
    data_offsets: tuple[Annotated[int, msgspec.Meta(ge=0)], int]


def read_safetensors(directory: Path) -> dict[str, StoredTensor]:
    """Return the float32, float16 and bfloat16 tensors of `model.safetensors` in `directory`, or of its shards.

    Scalars have shape (1,), and tensors without elements are skipped.
    """
    paths = list_weight_files(directory / SAFETENSORS_FILE)
    return {name: tensor for path in paths for name, tensor in _read_file(path).items()}


def _read_file(path: Path) -> dict[str, StoredTensor]:
    file = MappedFile(path)
    data_start = _LENGTH_BYTES + int.from_bytes(file.bytes[:_LENGTH_BYTES], "little")
    if data_start > min(len(file.bytes), _MAX_HEADER_BYTES):
        raise ModelError(f"{path}: truncated, or not a safetensors file")
    tensors = {}
    for name, raw in parse_json(file.bytes[_LENGTH_BYTES:data_start], dict[str, msgspec.Raw], path).items():
        if name == "__metadata__":
            continue
        if not is_tensor_name(name):
            raise ModelError(f"{path}: the header is corrupt: a tensor name is too long or not printable: {name!r:.80}")
        entry = parse_json(bytes(raw), _Entry, path)
        start, stop = entry.data_offsets
        if entry.dtype in _SKIPPED_TYPES or (0 in entry.shape and start == stop):
            continue
        if (tensor_type := _TYPES.get(entry.dtype)) is None:
            raise ModelError(f"{path}: tensor {name} has the unsupported type {entry.dtype}")
        if 0 in entry.shape or stop - start != tensor_type.count_bytes(entry.shape):
            raise ModelError(
                f"{path}: the entry of tensor {name} is corrupt: data_offsets={entry.data_offsets} "
                f"do not match shape={entry.shape} and dtype={entry.dtype}"
            )
        if data_start + stop > len(file.bytes):
            raise ModelError(
                f"{path}: the file is truncated: it has {len(file.bytes):,} bytes, and {name} extends past them"
            )
        tensors[name] = StoredTensor(name, entry.shape or (1,), tensor_type, file, data_start + start)
    return tensors
