"""Activations and other functions of each element, and reductions along one axis."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from audiopy.backend.ops.basic import supports_cpu_kernels
from audiopy.backend.tensor import Tensor, require, require_float


class Activation(Enum):
    """The function that a fused op applies to its output."""

    NONE = auto()
    RELU = auto()
    GELU = auto()  # with erf, not the tanh approximation
    SILU = auto()
    SWIGLU = auto()  # silu(first layer) * second layer


def _apply_unary(op_name: str, x: Tensor, *parameters: Any) -> Tensor:
    require_float(x)
    return x.wrap_node(getattr(x.graph.native, op_name)(x.node, *parameters))


def absolute(x: Tensor) -> Tensor:
    """Return |x|."""
    return _apply_unary("abs", x)


def exp(x: Tensor) -> Tensor:
    """Return e ** x."""
    return _apply_unary("exp", x)


def log(x: Tensor) -> Tensor:
    """Return the natural logarithm of `x`."""
    return _apply_unary("log", x)


def sqrt(x: Tensor) -> Tensor:
    """Return the square root of `x`."""
    return _apply_unary("sqrt", x)


def sigmoid(x: Tensor) -> Tensor:
    """Return 1 / (1 + e ** -x)."""
    return _apply_unary("sigmoid", x)


def tanh(x: Tensor) -> Tensor:
    """Return the hyperbolic tangent of `x`."""
    return _apply_unary("tanh", x)


def relu(x: Tensor) -> Tensor:
    """Return max(x, 0)."""
    return _apply_unary("relu", x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Return `x` where it is positive, and `negative_slope` * x elsewhere."""
    return relu(x) - relu(-x) * negative_slope  # ggml's own op runs on one thread


def elu(x: Tensor) -> Tensor:
    """Return `x` where it is positive, and e ** x - 1 elsewhere."""
    return _apply_unary("elu", x)


def softplus(x: Tensor) -> Tensor:
    """Return log(1 + e ** x)."""
    return _apply_unary("softplus", x)


def silu(x: Tensor) -> Tensor:
    """Return x * sigmoid(x)."""
    return _apply_unary("silu", x)


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """Return x * P(N(0, 1) < x) or, with `approximate`, its tanh approximation."""
    if approximate:  # ggml's own op rounds to float16
        return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    return _apply_unary("gelu_erf", x)


_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    Activation.RELU: relu,
    Activation.GELU: gelu,
    Activation.SILU: silu,
}


def apply_activation(x: Tensor, activation: Activation) -> Tensor:
    """Return `activation` of `x`, which must not be a gated one."""
    return x if activation is Activation.NONE else _ACTIVATIONS[activation](x)


def glu(x: Tensor) -> Tensor:
    """Return the first half of the last axis of `x` times the sigmoid of the second half."""
    require_float(x)
    require(x.shape[-1] % 2 == 0, f"glu needs a last axis of even size, not the shape {x.shape}")
    width = x.shape[-1] // 2
    if len(x.shape) == 2 and supports_cpu_kernels(x, width):
        return x.wrap_node(x.graph.native.glu(x.node), (x.shape[0], width))
    return x[..., :width] * sigmoid(x[..., width:])


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return the softmax of `x` along `axis`."""
    return _apply_unary("soft_max_ext", x.swapaxes(axis, -1), None, 1.0, 0.0).swapaxes(axis, -1)


def reduce_sum(x: Tensor, axis: int = -1) -> Tensor:
    """Return the sums of `x` along `axis`, which keeps a size of 1."""
    require_float(x)
    rows = x.swapaxes(axis, -1)
    return rows.wrap_node(rows.graph.native.sum_rows(rows.node), (*rows.shape[:-1], 1)).swapaxes(axis, -1)


def reduce_mean(x: Tensor, axis: int = -1) -> Tensor:
    """Return the means of `x` along `axis`, which keeps a size of 1."""
    return reduce_sum(x, axis) / x.shape[axis]
