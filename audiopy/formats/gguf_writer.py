"""Writes a GGUF file one tensor at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import gguf
import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Shape, TensorType


@dataclass(frozen=True)
class PlannedTensor:
    """A tensor to write, whose data is computed lazily."""

    name: str
    shape: Shape
    type: TensorType
    make: Callable[[], NDArray[Any]]  # returns the stored bytes; called when the tensor is written


def write_gguf(
    path: Path,
    architecture: str,
    keys: Mapping[str, object],
    tensors: Sequence[PlannedTensor],
    private_ids: Mapping[TensorType, int] | None = None,
) -> None:
    """Write a GGUF file of `architecture` to `path`, with the metadata `keys` and the data of `tensors`.

    Integers in `keys` are stored as uint32, and lists of integers as int32. `private_ids` maps tensor types that ggml
    does not define to their type ids.
    """
    writer = gguf.GGUFWriter(path, architecture)
    try:
        for key, value in keys.items():
            value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, value_type)
        for tensor in tensors:
            type_id = cast(gguf.GGMLQuantizationType, (private_ids or {}).get(tensor.type, tensor.type.ggml_id))
            # With dtype int8, the gguf package stores the shape and the type id unchanged.
            writer.add_tensor_info(
                tensor.name, tensor.shape, np.dtype(np.int8), tensor.type.count_bytes(tensor.shape), type_id
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(tensor.make())
    finally:
        writer.close()
