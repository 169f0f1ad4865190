"""A value in a graph, with the operators and indexing of a NumPy array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Shape

if TYPE_CHECKING:
    from audiopy.backend.graph import Graph

Array = NDArray[Any]
type Operand = Tensor | Array | float
type _Index = int | slice | EllipsisType | None

_MAX_RANK = 4
_MAX_ELEMENTS = 2**31 - 1  # kernels count rows and columns in int32


def require(condition: bool, message: str) -> None:
    """Raise ValueError(`message`) unless `condition` holds. Ops validate shapes first, because ggml would abort."""
    if not condition:
        raise ValueError(message)


def require_shape(shape: Sequence[int]) -> None:
    """Raise ValueError unless a tensor can have `shape`."""
    if not (1 <= len(shape) <= _MAX_RANK and min(shape) > 0 and math.prod(shape) <= _MAX_ELEMENTS):
        raise ValueError(f"a tensor needs 1 to {_MAX_RANK} axes and 1 to 2**31 - 1 elements, not the shape {shape}")


def require_float(*tensors: Tensor) -> None:
    """Raise ValueError unless all of `tensors` are float32."""
    for x in tensors:
        require(x.dtype is np.float32, f"operands must be float32, not {x.dtype.__name__}")


@dataclass(frozen=True, eq=False)
class Tensor:
    """A contiguous value in a graph. The shape is in numpy order."""

    graph: Graph
    node: Any
    shape: Shape
    dtype: type = np.float32

    __array_ufunc__ = None  # so that `array + tensor` calls `__radd__`

    def wrap_node(self, node: Any, shape: Shape | None = None, dtype: type = np.float32) -> Tensor:
        """Wrap `node`, from the same graph, as a tensor of `dtype` and `shape`. The default is this tensor's shape."""
        return Tensor(self.graph, node, self.shape if shape is None else shape, dtype)

    def wrap_operand(self, value: Operand) -> Tensor:
        """Return `value` as a tensor of this graph. An array or a number becomes a float32 constant."""
        if not isinstance(value, Tensor):
            return self.graph.add_constant(np.require(np.atleast_1d(value), np.float32, ["C", "A"]))
        require(value.graph is self.graph, "a tensor is valid only in the trace that created it")
        return value

    @property
    def strides(self) -> Shape:
        """The distance between consecutive indices of each axis, in elements."""
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def resolve_axis(self, axis: int) -> int:
        """Return `axis` counted from the start. A negative one counts from the end."""
        require(-len(self.shape) <= axis < len(self.shape), f"axis {axis} is out of range for the shape {self.shape}")
        return axis % len(self.shape)

    def reshape(self, *shape: int) -> Tensor:
        """Return a view with `shape`, which must have the same element count. One size may be -1."""
        element_count = math.prod(self.shape)
        if shape.count(-1) == 1 and (known_count := -math.prod(shape)) > 0 and element_count % known_count == 0:
            shape = tuple(element_count // known_count if size == -1 else size for size in shape)
        require(math.prod(shape) == element_count, f"cannot reshape {self.shape} to {shape}")
        require_shape(shape)
        return self.wrap_node(self.graph.native.reshape_4d(self.node, *_to_ggml_sizes(shape)), shape, self.dtype)

    def copy_strided(self, shape: Shape, strides: Shape, offset: int = 0) -> Tensor:
        """Return the tensor of `shape` whose elements lie `strides` apart in this one, from element `offset`."""
        require_shape(shape)
        last_index = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        require(
            min(offset, *strides) >= 0 and last_index < math.prod(self.shape),
            f"a view with {shape=}, {strides=} and {offset=} exceeds a tensor of shape {self.shape}",
        )
        ggml, element_bytes = self.graph.native, np.dtype(self.dtype).itemsize
        byte_strides = [element_bytes * stride for stride in strides]
        view = ggml.view_strided(self.node, shape, byte_strides, element_bytes * offset)
        return self.wrap_node(ggml.cont(view), shape, self.dtype)

    def transpose(self, *axes: int) -> Tensor:
        """Return a copy with its axes in the order `axes`, which is reversed by default."""
        all_axes = list(range(len(self.shape)))
        order = [self.resolve_axis(axis) for axis in axes] or all_axes[::-1]
        require(sorted(order) == all_axes, f"axes={axes} is not a permutation of the axes of {self.shape}")
        if order == all_axes:
            return self
        return self.copy_strided(tuple(self.shape[axis] for axis in order), tuple(self.strides[axis] for axis in order))

    def swapaxes(self, first_axis: int, second_axis: int) -> Tensor:
        """Return a copy with `first_axis` and `second_axis` exchanged."""
        order, first, second = list(range(len(self.shape))), *map(self.resolve_axis, (first_axis, second_axis))
        order[first], order[second] = second, first
        return self.transpose(*order)

    def broadcast_to(self, *shape: int) -> Tensor:
        """Repeat the axes of size 1, and add leading axes, to give `shape`."""
        require_shape(shape)
        require(np.broadcast_shapes(self.shape, shape) == shape, f"cannot broadcast {self.shape} to {shape}")
        if shape == self.shape:
            return self
        return self.wrap_node(self.graph.native.repeat_4d(self.node, *_to_ggml_sizes(shape)), shape, self.dtype)

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> Tensor:
        """Index with integers, slices of positive step, `...` and None. The result must have an element."""
        indices = list(key) if isinstance(key, tuple) else [key]
        is_valid = all(isinstance(index, int | np.integer | slice | EllipsisType | None) for index in indices)
        require(is_valid, "a tensor's indices must be integers, slices, ... or None")
        skipped_count = len(self.shape) - sum(index is not None and index is not ... for index in indices)
        require(skipped_count >= 0 and indices.count(...) <= 1, f"too many indices for the shape {self.shape}: {key}")
        position = indices.index(...) if ... in indices else len(indices)
        indices[position : position + 1] = [slice(None)] * skipped_count

        shape, strides, offset, axes = [], [], 0, zip(self.shape, self.strides, strict=True)
        for index in indices:
            size, stride = (1, 1) if index is None else next(axes)
            if isinstance(index, int | np.integer):
                if not -size <= index < size:
                    raise IndexError(f"index {index} is out of range for an axis of size {size}")
                offset += int(index) % size * stride
                continue
            selected = range(size)[index if isinstance(index, slice) else slice(None)]
            require(selected.step > 0, f"a slice needs a positive step, not {selected.step}")
            offset += selected.start * stride
            shape.append(len(selected))
            strides.append(min(selected.step, size) * stride)
        return self.copy_strided(tuple(shape), tuple(strides), offset)

    def __neg__(self) -> Tensor:
        return self * -1

    def __add__(self, other: Operand) -> Tensor:
        if isinstance(other, int | float):
            return self._apply_affine(1, other)
        return self._apply_elementwise(self.graph.native.add, other)

    def __sub__(self, other: Operand) -> Tensor:
        if isinstance(other, int | float):
            return self._apply_affine(1, -other)
        return self._apply_elementwise(self.graph.native.sub, other)

    def __mul__(self, other: Operand) -> Tensor:
        if isinstance(other, int | float):
            return self if other == 1 else self._apply_affine(other, 0)
        return self._apply_elementwise(self.graph.native.mul, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self._apply_elementwise(self.graph.native.div, other)

    def __matmul__(self, other: Tensor | Array) -> Tensor:
        other = self.wrap_operand(other)
        require(
            min(len(self.shape), len(other.shape)) >= 2 and self.shape[-1] == other.shape[-2],
            f"cannot multiply matrices of the shapes {self.shape} and {other.shape}",
        )
        return self.multiply_transposed(other.swapaxes(-1, -2))

    def __radd__(self, other: Array | float) -> Tensor:
        return self + other

    def __rsub__(self, other: Array | float) -> Tensor:
        return -self + other

    def __rmul__(self, other: Array | float) -> Tensor:
        return self * other

    def __rtruediv__(self, other: Array | float) -> Tensor:
        return self.wrap_operand(other) / self

    def __rmatmul__(self, other: Array) -> Tensor:
        return self.wrap_operand(other) @ self

    def multiply_transposed(self, other: Tensor | Array) -> Tensor:
        """Return self @ other.swapaxes(-1, -2), without copying `other`."""
        other = self.wrap_operand(other)
        require_float(self, other)
        require(
            min(len(self.shape), len(other.shape)) >= 2 and self.shape[-1] == other.shape[-1],
            f"cannot multiply {self.shape} by the transpose of {other.shape}",
        )
        batch_shape = np.broadcast_shapes(self.shape[:-2], other.shape[:-2])
        require_shape(shape := (*batch_shape, self.shape[-2], other.shape[-2]))
        rows = self.broadcast_to(*batch_shape, *self.shape[-2:])
        return self.wrap_node(self.graph.native.mul_mat(other.node, rows.node), shape)

    def _apply_affine(self, scale: float, bias: float) -> Tensor:
        require_float(self)
        return self.wrap_node(self.graph.native.scale_bias(self.node, scale, bias))

    def _apply_elementwise(self, op: Callable[[Any, Any], Any], other: Operand) -> Tensor:
        other = self.wrap_operand(other)
        require_float(self, other)
        x = self if other.shape == self.shape else self.broadcast_to(*np.broadcast_shapes(self.shape, other.shape))
        return x.wrap_node(op(x.node, other.node))


def _to_ggml_sizes(shape: Shape) -> Shape:
    return (*reversed(shape), 1, 1, 1)[:_MAX_RANK]
