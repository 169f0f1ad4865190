"""Linear layers, convolutions, norms and embeddings."""

from typing import Any

import numpy as np

from audiopy.backend import Tensor, Weights, ops
from audiopy.formats.tensors import Floats


def bind_norm(weights: Weights, hidden_size: int, eps: float) -> ops.Norm:
    """Bind the weight of a norm over `hidden_size` channels from `weights`, with the epsilon `eps`."""
    return ops.Norm(weights.bind_floats("weight", hidden_size), eps)


def bind_layer_norm(weights: Weights, hidden_size: int, eps: float = 1e-5) -> ops.Norm:
    """Bind the weight and bias of a layer norm or a group norm over `hidden_size` channels from `weights`."""
    return ops.Norm(weights.bind_floats("weight", hidden_size), eps, weights.bind_floats("bias", hidden_size))


def bind_batch_norm(weights: Weights, channel_count: int, eps: float = 1e-5) -> tuple[Floats, Floats]:
    """Return the scale and the shift that a batch norm in `weights` applies with its running statistics."""
    weight, bias, mean, variance = (
        weights.bind_floats(name, channel_count) for name in ("weight", "bias", "running_mean", "running_var")
    )
    if (variance + eps).min() <= 0:
        raise weights.create_error("running_var", "is corrupt: it holds negative values")
    scale = weight / np.sqrt(variance + eps)
    return scale, bias - mean * scale


def bind_conv(weights: Weights, n_in: int, n_out: int, *kernel_size: int, groups: int = 1, **options: Any) -> ops.Conv:
    """Bind a convolution from `n_in` to `n_out` channels, with its bias if it has one. `ops.Conv` takes `options`."""
    bind = weights.bind_matrix if groups == 1 else weights.bind_tensor
    weight = bind("weight", (n_out, n_in // groups, *kernel_size))
    return ops.Conv(weight, weights.bind_floats("bias", n_out) if "bias" in weights else None, groups=groups, **options)


class LinearModule(ops.LinearWeights):
    """Maps (rows, n_in) to (rows, n_out). The stored weight type selects the kernel.

    It subclasses `ops.LinearWeights`, so fused ops accept it directly.
    """

    def __init__(self, weights: Weights, n_in: int, n_out: int, *, bias: bool = False) -> None:
        super().__init__(
            weights.bind_matrix("weight", (n_out, n_in)), weights.bind_floats("bias", n_out) if bias else None
        )

    def __call__(
        self,
        x: Tensor,
        *,
        norm: ops.Norm | None = None,
        activation: ops.Activation = ops.Activation.NONE,
        residual: Tensor | None = None,
    ) -> Tensor:
        return ops.linear(x, self, norm=norm, activation=activation, residual=residual)


class EmbeddingModule:
    """Maps token ids to (tokens, hidden_size)."""

    def __init__(self, weights: Weights, vocab_size: int, hidden_size: int) -> None:
        self.table = weights.bind_tensor("weight", (vocab_size, hidden_size))

    def __call__(self, ids: Tensor) -> Tensor:
        return ops.embedding(self.table, ids)


class ConnectorModule:
    """Projects speech latents to a language model's hidden size: fc2(norm(fc1(x)))."""

    def __init__(self, weights: Weights, n_in: int, n_out: int, eps: float) -> None:
        self.fc1 = LinearModule(weights / "fc1", n_in, n_out, bias=True)
        self.norm = bind_norm(weights / "norm", n_out, eps)
        self.fc2 = LinearModule(weights / "fc2", n_out, n_out, bias=True)

    def __call__(self, x: Tensor) -> Tensor:
        return self.fc2(self.fc1(x), norm=self.norm)
