"""A model's tensors by name, validated when modules bind them."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import Any, cast

import numpy as np

from audiopy.backend.quantization import quantize_in_memory, supports_rotation
from audiopy.errors import ModelError
from audiopy.formats.tensors import F32, Floats, Shape, Storage, StoredTensor, TensorType

ROTATED_SUFFIX = "_rotated"  # of the name of a matrix's rotated copy


class Weight:
    """A read-only matrix or convolution kernel that stays in the memory-mapped file.

    If `is_rotated`, its rows passed through the Hadamard transform, and `ops.linear` applies that to its input too.
    """

    def __init__(self, stored: StoredTensor, *, is_rotated: bool = False) -> None:
        if is_rotated and not supports_rotation(stored.shape):
            raise ValueError(f"a rotated weight must be a matrix whose width is a multiple of 64, not {stored.shape}")
        self.stored, self.is_rotated = stored, is_rotated
        self.shape = stored.shape
        self.type = stored.type
        self._derived: dict[str, Any] = {}

    @classmethod
    def from_array(cls, values: Floats, tensor_type: TensorType = F32) -> Weight:
        """Return a weight in memory with `values`, stored as `tensor_type`."""
        data = np.ascontiguousarray(values, np.float32).reshape(-1).view(np.uint8)
        stored = StoredTensor("array", values.shape, F32, Storage(data.data), 0)
        return cls(quantize_in_memory(stored, tensor_type))

    def get_or_compute[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return the value cached under `name`, calling `compute` on first use. All graphs and sessions share it."""
        if name not in self._derived:
            self._derived.setdefault(name, compute())
        return cast(T, self._derived[name])


class Weights:
    """The `tensors` of the model at `path` under one dotted prefix. `weights / "blk" / 0` extends the prefix."""

    def __init__(self, path: Path, tensors: Mapping[str, StoredTensor]) -> None:
        self.tensors = tensors
        self._bound: set[str] = set()  # the full names bound so far, shared with child prefixes
        self._path = path
        self._prefix = ""

    def __truediv__(self, name: str | int) -> Weights:
        child = copy(self)
        child._prefix += f"{name}."
        return child

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self.tensors

    def list_unbound(self) -> list[str]:
        """Return the full names of the tensors that no module has bound."""
        return [name for name in self.tensors if name not in self._bound]

    def create_error(self, name: str, cause: str) -> ModelError:
        """Return an error that names the model's path and the tensor `name`, followed by `cause`."""
        return ModelError(f"{self._path}: tensor {self._prefix}{name} {cause}")

    def get_shape(self, name: str, *ranks: int) -> Shape:
        """Return the shape of tensor `name`, whose rank must be one of `ranks`, to infer hyperparameters from it."""
        shape = self._get_stored(name).shape
        if len(shape) not in ranks:
            raise self.create_error(name, f"has shape {shape}, but should have {ranks[0]} dimensions")
        return shape

    def bind_tensor(self, name: str, shape: Shape) -> Weight:
        """Return tensor `name`, which must have `shape`, and mark it as bound."""
        stored = self._get_stored(name)
        if stored.shape != shape:
            raise self.create_error(name, f"has shape {stored.shape}, but the model needs {shape}")
        if stored.type.trailer_bytes and not math.isfinite(stored.scale):
            raise self.create_error(name, f"is corrupt: its scale {stored.scale} is not a finite number")
        self._bound.add(self._prefix + name)
        return Weight(stored)

    def bind_matrix(self, name: str, shape: Shape) -> Weight:
        """Like `bind_tensor`, but prefer the rotated copy of tensor `name`. Only `ops.linear` can multiply by that."""
        weight = self.bind_tensor(name, shape)
        if name + ROTATED_SUFFIX not in self:
            return weight
        return Weight(self.bind_tensor(name + ROTATED_SUFFIX, shape).stored, is_rotated=True)

    def bind_floats(self, name: str, *shape: int) -> Floats:
        """Bind the small tensor `name`, which must have `shape`, and return it as a float32 array."""
        values = self.bind_tensor(name, shape).stored.to_floats()
        if not np.isfinite(values).all():
            raise self.create_error(name, "is corrupt: it holds values that are not finite")
        return values

    def _get_stored(self, name: str) -> StoredTensor:
        if name not in self:
            raise self.create_error(name, "is missing")
        return self.tensors[self._prefix + name]
