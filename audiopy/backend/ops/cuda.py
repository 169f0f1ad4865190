"""The fused ops as audiopy's CUDA kernels, which read weights in their file layouts. Callers validate the shapes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from audiopy.backend import _native
from audiopy.backend.device_weights import load_file_matrix
from audiopy.backend.graph import Graph
from audiopy.backend.ops.basic import Norm, require_floats
from audiopy.backend.ops.elementwise import Activation
from audiopy.backend.tensor import Tensor
from audiopy.formats.tensors import F32, I8_R, Floats, Shape

if TYPE_CHECKING:
    from audiopy.backend.ops.linear import LinearWeights

_ATTENTION_HEAD_DIMS = (64, 128)
# The kernel reads the keys once for each query head, in one thread block. Above these limits, ggml's flash attention is
# faster.
_MAX_ATTENTION_KEYS = 2048
_MAX_ATTENTION_READS = 128  # rows times query heads per KV head


def supports_linear(graph: Graph, layers: Sequence[LinearWeights]) -> bool:
    """Whether `graph` has a CUDA kernel for `layers`, which must all have one weight type."""
    weight_type, column_count = layers[0].weight.type, layers[0].columns
    return (
        graph.context.has_cuda_kernels
        and weight_type is not F32
        and weight_type.name in _native.WeightType.__members__
        and column_count % max(_native.CUDA_COLUMN_MULTIPLE, weight_type.block_size) == 0
        and all(layer.rows % _native.WIDTH_MULTIPLE == 0 for layer in layers)
    )


def linear(
    x: Tensor,
    layers: Sequence[LinearWeights],
    shape: Shape,
    norm: Norm | None,
    activation: Activation,
    gain: Floats | None,
    residual: Tensor | None,
) -> Tensor:
    """Add the CUDA node for `ops.linear`, which has the same parameters. `shape` is the output shape."""
    graph, weight_type, parts = x.graph, layers[0].weight.type, []
    for layer in layers:
        weight, stored = layer.weight, layer.weight.stored
        row_scales = weight.get_or_compute("row scales", stored.row_scales.copy) if weight_type is I8_R else None
        scale = stored.scale if weight_type.trailer_bytes else 1.0
        parts.append((load_file_matrix(graph, weight).node, scale, *_load_constants(graph, row_scales, layer.bias)))
    norm_parts: tuple[Any, ...] = None, None, 0.0
    if norm:
        norm_weight = np.ones(x.shape[1], np.float32) if norm.weight is None else norm.weight
        require_floats(norm_weight, x.shape[1])
        require_floats(norm.bias, x.shape[1])
        norm_parts = *_load_constants(graph, norm_weight, norm.bias), norm.eps
    node = graph.native.cuda_linear(
        shape,
        x.node,
        parts,
        getattr(_native.WeightType, weight_type.name),
        norm_parts,
        getattr(_native.Activation, activation.name),
        *_load_constants(graph, gain),
        residual and residual.node,
    )
    return x.wrap_node(node, shape)


def supports_depthwise_conv(graph: Graph, kernel_size: int, width: int) -> bool:
    """Whether `graph` has a CUDA kernel for a depthwise convolution of `kernel_size` over `width` channels."""
    return graph.context.has_cuda_kernels and kernel_size == _native.DEPTHWISE_KERNEL_SIZE and width % 4 == 0


def depthwise_conv(x: Tensor, weights: Floats, bias: Floats, eps: float, state: Tensor) -> Tensor:
    """Return x + bias + depthwise(rms(x)) with `weights` and `eps`, and update `state` in place."""
    return x.wrap_node(
        x.graph.native.cuda_depthwise_conv(x.node, *_load_constants(x.graph, weights, bias), state.node, eps)
    )


def supports_attention(
    graph: Graph, slots: Sequence[int], key_count: int, head_dim: int, heads_per_kv_head: int
) -> bool:
    """Whether `graph` has a CUDA kernel for attention over `key_count` keys with `head_dim` and `heads_per_kv_head`.

    The kernel handles only decoding steps, in which all `slots` are distinct.
    """
    return (
        graph.context.has_cuda_kernels
        and not graph.context.float32_cache
        and head_dim in _ATTENTION_HEAD_DIMS
        and len(set(slots)) == len(slots)
        and key_count <= _MAX_ATTENTION_KEYS
        and len(slots) * heads_per_kv_head <= _MAX_ATTENTION_READS
    )


def _load_constants(graph: Graph, *arrays: Floats | None) -> list[Any]:
    return [None if array is None else graph.add_constant(array).node for array in arrays]
