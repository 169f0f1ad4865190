"""The input side of weights that were rotated before their quantization."""

from audiopy.backend.ops.basic import require_float_rows, supports_cpu_kernels
from audiopy.backend.quantization import HADAMARD_MATRIX
from audiopy.backend.tensor import Tensor, require


def hadamard_transform(x: Tensor) -> Tensor:
    """Multiply each 64 consecutive values in the rows of `x` by an orthonormal Hadamard matrix.

    That spreads an outlier over its block, so that one int8 scale per row loses less.
    """
    require_float_rows(x, width := x.shape[-1])
    require(width % (size := len(HADAMARD_MATRIX)) == 0, f"the width {width} is not a multiple of {size}")
    if supports_cpu_kernels(x):
        return x.wrap_node(x.graph.native.hadamard_transform(x.node))
    return x.reshape(-1, size).multiply_transposed(HADAMARD_MATRIX).reshape(*x.shape)
