"""Norms, casts and indexing ops, and the validation that all ops share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from audiopy.backend import _native
from audiopy.backend.graph import GGML_TYPES, Graph
from audiopy.backend.tensor import Tensor, require, require_shape
from audiopy.formats.tensors import Floats


@dataclass(frozen=True, eq=False)
class Norm:
    """An RMS norm over the last axis or, with a bias, a layer norm."""

    weight: Floats | None
    eps: float
    bias: Floats | None = None


def supports_cpu_kernels(x: Tensor, *widths: int) -> bool:
    """Whether the graph of `x` has the CPU kernels and they support all of `widths`."""
    return x.graph.has_cpu_kernels and all(width % _native.WIDTH_MULTIPLE == 0 for width in widths)


def require_float_rows(x: Tensor, width: int) -> None:
    """Raise ValueError unless `x` is a float32 matrix with `width` columns."""
    is_valid = x.dtype is np.float32 and x.shape[1:] == (width,)
    require(is_valid, f"expected float32 rows of width {width}, not {x.dtype.__name__} {x.shape}")


def require_indices(indices: Tensor) -> None:
    """Raise ValueError unless `indices` is an int32 vector."""
    require(
        indices.dtype is np.int32 and len(indices.shape) == 1,
        f"indices must be a vector of int32, not {indices.dtype.__name__} {indices.shape}",
    )


def require_floats(array: Floats | None, *shape: int) -> None:
    """Raise ValueError unless `array` is None or a float32 array of `shape`."""
    if array is not None and (array.dtype != np.float32 or array.shape != shape):
        raise ValueError(f"expected a float32 array of shape {shape}, not {array.dtype} {array.shape}")


def to_native_norm(graph: Graph, norm: Norm | None, width: int) -> Any:
    """Return `norm`, or no norm, as a kernel parameter for rows of `width`. `graph` keeps its arrays alive."""
    if norm is None:
        return _native.Norm(None, 0.0, None)
    weight = np.ones(width, np.float32) if norm.weight is None else norm.weight
    require_floats(weight, width)
    require_floats(norm.bias, width)
    graph.keep_alive(weight, norm)
    return _native.Norm(weight, norm.eps, norm.bias)


def normalize(x: Tensor, norm: Norm) -> Tensor:
    """Apply `norm` over the last axis of `x`."""
    require(
        x.dtype is np.float32 and norm.eps >= 0,
        f"a norm needs float32 input and eps >= 0, not {x.dtype.__name__} and eps={norm.eps}",
    )
    if len(x.shape) == 2 and supports_cpu_kernels(x, x.shape[1]):
        return x.wrap_node(x.graph.native.normalize(x.node, to_native_norm(x.graph, norm, x.shape[1])))
    ggml_norm = x.graph.native.rms_norm if norm.bias is None else x.graph.native.norm
    normed = x.wrap_node(ggml_norm(x.node, norm.eps))
    normed = normed if norm.weight is None else normed * norm.weight
    return normed if norm.bias is None else normed + norm.bias


def cast(x: Tensor, dtype: type) -> Tensor:
    """Convert `x` to `dtype`."""
    return x.wrap_node(x.graph.native.cast(x.node, GGML_TYPES[dtype]), dtype=dtype)


def take_rows(x: Tensor, indices: Tensor) -> Tensor:
    """Return x[indices]. The caller ensures that `indices` are in range."""
    require_indices(indices)
    require(len(x.shape) == 2, f"x must be a matrix, not of shape {x.shape}")
    return x.wrap_node(x.graph.native.get_rows(x.node, indices.node), (indices.shape[0], x.shape[1]))


def set_rows(x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """Assign x[indices] = rows in place and return `x`. The caller ensures that `indices` are in range."""
    require_indices(indices)
    require_float_rows(rows, x.shape[-1])
    require(
        len(x.shape) == 2 and rows.shape[0] == indices.shape[0],
        f"x must be a matrix and each row needs one index: x is {x.shape}, rows {rows.shape}, indices {indices.shape}",
    )
    return x.wrap_node(x.graph.native.set_rows(x.node, rows.node, indices.node), dtype=x.dtype)


def view_rows(x: Tensor, start: int, row_count: int) -> Tensor:
    """Return a view of `row_count` rows of the matrix `x`, from row `start`."""
    require(0 <= start < start + row_count <= x.shape[0], f"rows {start} to {start + row_count} are outside {x.shape}")
    width, row_bytes = x.shape[1], x.shape[1] * np.dtype(x.dtype).itemsize
    return x.wrap_node(
        x.graph.native.view_2d(x.node, width, row_count, row_bytes, row_bytes * start), (row_count, width), x.dtype
    )


def split_columns(x: Tensor, width: int) -> list[Tensor]:
    """Split the matrix `x` into blocks of `width` columns, with a single copy for all blocks."""
    (row_count, column_count), ggml = x.shape, x.graph.native
    require(column_count % width == 0, f"{column_count} columns are not a multiple of width={width}")
    block_count = column_count // width
    blocks = x.wrap_node(ggml.cont(ggml.permute(x.reshape(row_count, block_count, width).node, 0, 2, 1, 3)))
    return [
        view_rows(blocks.reshape(block_count * row_count, width), index * row_count, row_count)
        for index in range(block_count)
    ]


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate `tensors` along `axis`."""
    require(len(tensors) > 0, "concatenate needs at least one tensor")
    result, axis = tensors[0], tensors[0].resolve_axis(axis)
    for x in map(result.wrap_operand, tensors[1:]):
        before, after = result.shape[:axis], result.shape[axis + 1 :]
        require(
            (x.dtype, len(x.shape), x.shape[:axis], x.shape[axis + 1 :])
            == (result.dtype, len(result.shape), before, after),
            f"cannot concatenate {result.dtype.__name__} {result.shape} and {x.dtype.__name__} {x.shape} "
            f"along axis {axis}",
        )
        require_shape(shape := (*before, result.shape[axis] + x.shape[axis], *after))
        result = result.wrap_node(result.graph.native.concat(result.node, x.node, len(after)), shape, x.dtype)
    return result
