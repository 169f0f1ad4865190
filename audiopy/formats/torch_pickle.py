"""Reads the tensors in a file from `torch.save`, without torch and without running its pickle.

The opcodes are interpreted on a stack of plain data. Nothing is imported or called, and a file that
references any global except a few known containers and float tensors is rejected.
"""

import math
import pickletools
import struct
import zipfile
import zlib
from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audiopy.errors import ModelError
from audiopy.formats.tensors import (
    BF16,
    F16,
    F32,
    MappedFile,
    Storage,
    StoredTensor,
    convert_bfloat16_to_float32,
    is_tensor_name,
)

_MAX_PICKLE_BYTES = 4 << 20
_MAX_COPIED_BYTES = 256 << 20
_LITERAL_OPCODES = {"BININT", "BININT1", "BININT2", "LONG1", "BINUNICODE"}
_CONSTANTS = {"NONE": None, "NEWFALSE": False, "NEWTRUE": True, "EMPTY_TUPLE": ()}
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


class _Global(Enum):
    BFLOAT16 = "torch BFloat16Storage"
    FLOAT16 = "torch HalfStorage"
    FLOAT32 = "torch FloatStorage"
    TENSOR = "torch._utils _rebuild_tensor_v2"
    PARAMETER = "torch._utils _rebuild_parameter"
    ORDERED_DICT = "collections OrderedDict"
    CACHE = "transformers.cache_utils DynamicCache"
    OUTPUT = "transformers.modeling_outputs BaseModelOutputWithPast"


# numpy has no bfloat16, so uint16 holds its bits.
_STORAGE_DTYPES = {_Global.BFLOAT16: np.uint16, _Global.FLOAT16: np.float16, _Global.FLOAT32: np.float32}
_TENSOR_TYPES = {np.uint16: BF16, np.float16: F16, np.float32: F32}

type _StorageLoader = Callable[[zipfile.ZipFile, zipfile.ZipInfo, type], NDArray[Any]]


def read_torch_pickle(path: Path) -> Any:
    """Read the small file `path` as dicts, lists and read-only float32 arrays.

    Objects become dicts of their items and attributes.
    """
    return _read_archive(path, _copy_storage)


def read_state_dict(path: Path) -> dict[str, StoredTensor]:
    """Return the tensors of the `pytorch_model.bin` at `path`. Contiguous ones are memory-mapped, others copied."""
    file = MappedFile(path)
    state = _read_archive(path, partial(_map_storage, file))
    arrays = (
        {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
        if isinstance(state, dict)
        else {}
    )
    if not arrays or not all(map(is_tensor_name, arrays)):
        raise ModelError(f"{path}: not a state dict, which maps names to tensors")
    if sum(array.nbytes for array in arrays.values() if not array.flags.c_contiguous) > len(file.bytes):
        raise ModelError(f"{path}: its strided tensors are larger than the file")
    base_address, tensors = np.frombuffer(file.bytes, np.uint8).ctypes.data, {}
    for name, array in arrays.items():
        storage: Storage = file
        offset = array.ctypes.data - base_address
        if not array.flags.c_contiguous:
            storage, offset = Storage(array.flatten().view(np.uint8).data), 0
        tensors[name] = StoredTensor(name, array.shape or (1,), _TENSOR_TYPES[array.dtype.type], storage, offset)
    return tensors


def _copy_storage(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, dtype: type) -> NDArray[Any]:
    if sum(other.file_size for other in archive.infolist()) > _MAX_COPIED_BYTES:
        raise ValueError(f"its contents are too large: the limit is {_MAX_COPIED_BYTES:,} bytes")
    values: NDArray[Any] = np.frombuffer(archive.read(entry), dtype)
    return convert_bfloat16_to_float32(values) if dtype is np.uint16 else values.astype(np.float32)


def _map_storage(file: MappedFile, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, dtype: type) -> NDArray[Any]:
    if entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its tensors are compressed, which torch.save never does")
    lengths = _ZIP_LOCAL_HEADER.unpack_from(file.bytes, entry.header_offset)
    offset = entry.header_offset + _ZIP_LOCAL_HEADER.size + sum(lengths)
    return np.frombuffer(file.bytes, dtype, entry.file_size // np.dtype(dtype).itemsize, offset)


def _read_archive(path: Path, load_storage: _StorageLoader) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            pickles = [entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl")]
            if len(pickles) != 1:
                raise ValueError(f"expected one data.pkl, found {len(pickles)}")
            if pickles[0].file_size > _MAX_PICKLE_BYTES:
                raise ValueError(f"data.pkl is too large: {pickles[0].file_size:,} bytes, limit {_MAX_PICKLE_BYTES:,}")
            directory = pickles[0].filename.removesuffix(".pkl")
            get_storage = cache(lambda key, dtype: load_storage(archive, archive.getinfo(f"{directory}/{key}"), dtype))
            return _PickleInterpreter(get_storage).interpret_opcodes(archive.read(pickles[0]))
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise ModelError(f"{path}: rejected as a tensor file: {error}") from error
    except (LookupError, TypeError, AttributeError, OverflowError, struct.error) as error:
        raise ModelError(f"{path}: rejected as a tensor file: its pickle is malformed") from error


class _PickleInterpreter:
    def __init__(self, get_storage: Callable[[str, type], NDArray[Any]]) -> None:
        self._get_storage = get_storage

    def interpret_opcodes(self, pickled: bytes) -> Any:
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[Any, Any] = {}

        def pop_items(item_count: int) -> list[Any]:
            return [stack.pop() for _ in range(item_count)][::-1]

        for opcode, argument, _ in pickletools.genops(pickled):
            match name := opcode.name:
                case "PROTO" | "STOP":
                    pass
                case _ if name in _LITERAL_OPCODES or name in _CONSTANTS:
                    stack.append(_CONSTANTS.get(name, argument))
                case "EMPTY_DICT" | "EMPTY_LIST":
                    stack.append({} if name == "EMPTY_DICT" else [])
                case "MARK":
                    marks.append(len(stack))
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(pop_items(len(stack) - marks.pop() if name == "TUPLE" else int(name[-1]))))
                case "APPEND" | "APPENDS":
                    items = pop_items(1 if name == "APPEND" else len(stack) - marks.pop())
                    stack[-1].extend(items)
                case "SETITEM" | "SETITEMS":
                    items = pop_items(2 if name == "SETITEM" else len(stack) - marks.pop())
                    if not all(isinstance(key, str) for key in items[::2]):  # hashing nested tuples can take forever
                        raise ValueError("a dict key is not a string")
                    stack[-1].update(zip(items[::2], items[1::2], strict=True))
                case "BINPUT" | "LONG_BINPUT":
                    memo[argument] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case "GLOBAL":
                    if argument not in [known.value for known in _Global]:
                        raise ValueError(f"it references the disallowed global {str(argument)[:80]!r}")
                    stack.append(_Global(argument))
                case "BINPERSID":
                    stack.append(self._load_storage(*stack.pop()))
                case "REDUCE" | "NEWOBJ":
                    constructor, arguments = pop_items(2)
                    if constructor is _Global.TENSOR:
                        stack.append(_create_tensor_view(*arguments[:4]))
                    else:
                        stack.append(arguments[0] if constructor is _Global.PARAMETER else {})
                case "BUILD":
                    state = stack.pop()
                    if not isinstance(state, dict) or len(state) > 100:
                        raise ValueError("an object has an unexpected state")
                    stack[-1].update(state)
                case _:
                    raise ValueError(f"it uses the unsupported pickle opcode {name}")
        return stack.pop()

    def _load_storage(self, _tag: str, storage_type: object, key: object, _device: str, _count: int) -> NDArray[Any]:
        if not (isinstance(storage_type, _Global) and storage_type in _STORAGE_DTYPES and isinstance(key, str)):
            raise ValueError("a tensor is not stored as float32, float16 or bfloat16")
        return self._get_storage(key, _STORAGE_DTYPES[storage_type])


def _create_tensor_view(
    storage: NDArray[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> NDArray[Any]:
    if (
        len(shape) > 8
        or len(strides) > 8
        or not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides))
    ):
        raise ValueError("a tensor's offset, shape or strides are malformed")
    max_index = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if storage.strides != (storage.itemsize,) or not 0 < math.prod(shape) <= len(storage) or max_index >= len(storage):
        raise ValueError(f"a tensor extends outside its storage of {len(storage):,} elements")
    byte_strides = [storage.itemsize * stride for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, byte_strides, writeable=False)
