"""Zero padding, and the masks of sequences that were padded to a length bucket."""

from collections.abc import Sequence

import numpy as np

from audiopy.backend.ops.basic import cast, concatenate
from audiopy.backend.tensor import Tensor, require, require_float, require_shape


def pad(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Add zeros to `x`. `widths` has their counts before and after each of its leading axes."""
    require_float(x)
    require(
        len(widths) <= len(x.shape) and all(len(pair) == 2 and min(pair) >= 0 for pair in widths),
        f"widths must be pairs of non-negative counts for the leading axes of {x.shape}, not {widths}",
    )
    for axis, (before, after) in enumerate(widths):
        x = concatenate([*_create_zeros(x, axis, before), x, *_create_zeros(x, axis, after)], axis)
    return x


def _create_zeros(x: Tensor, axis: int, count: int) -> list[Tensor]:
    if not count:
        return []
    require_shape(shape := (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return [x.graph.memoize(("zeros", shape), lambda: x.graph.add_constant(np.zeros(shape, np.float32)))]


def require_length(x: Tensor, length: Tensor | None) -> None:
    """Raise ValueError unless `length` is None or one int32 in the graph of `x`."""
    if length and (x.wrap_operand(length).shape, length.dtype) != ((1,), np.int32):
        raise ValueError(f"length must be int32 with the shape (1,), not {length.dtype.__name__} {length.shape}")


def create_length_mask(length: Tensor, size: int) -> Tensor:
    """Return a vector of `size` with 1 at the first `length` indices and 0 at the others."""
    require_length(length, length)
    require_shape((size,))
    ggml = length.graph.native

    def build_mask() -> Tensor:
        remaining = -length.wrap_node(ggml.arange(0, size, 1), (size,)) + cast(length, np.float32)
        return remaining.wrap_node(ggml.step(remaining.node))

    return length.graph.memoize(("length mask", length, size), build_mask)


def zero_padding(x: Tensor, length: Tensor | None) -> Tensor:
    """Return `x`, which must be finite, with zeros after the first `length` indices of its first axis."""
    if length is None:
        return x
    return x * create_length_mask(length, x.shape[0]).reshape(-1, *[1] * (len(x.shape) - 1))
