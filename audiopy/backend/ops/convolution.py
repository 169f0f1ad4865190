"""Convolutions over (frames, channels).

Each causal convolution takes a `ConvState` with the input frames that precede `x`, and updates it. A stream starts with
zeros, and any split of a stream gives the same result as one pass.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from audiopy.backend import _native
from audiopy.backend.graph import Graph
from audiopy.backend.ops import cuda
from audiopy.backend.ops.basic import (
    Norm,
    concatenate,
    normalize,
    require_float_rows,
    require_floats,
    supports_cpu_kernels,
    to_native_norm,
    view_rows,
)
from audiopy.backend.ops.depthwise import build_ggml_depthwise_conv
from audiopy.backend.ops.elementwise import Activation
from audiopy.backend.ops.linear import MIN_FUSED_ROWS, LinearWeights, linear
from audiopy.backend.state import State
from audiopy.backend.tensor import Tensor, require
from audiopy.backend.weights import Weight
from audiopy.formats.conv_layouts import to_conv_matrix, to_transposed_conv_matrix
from audiopy.formats.tensors import I8_S, Floats

# Wider blocks have more weights than a core's cache holds, and too few frames to partition among threads.
_MAX_FUSED_BLOCK_WIDTH = 512


class ConvState(State):
    """The last frames of a stream, as (frame_count, width). Resetting it starts a new stream."""


@dataclass(frozen=True, eq=False)
class DepthwiseConv:
    """x + bias + depthwise(rms(x)), with (kernel_size, channels) `weights` and `eps` for the RMS norm."""

    weights: Floats
    bias: Floats
    eps: float

    def to_native(self, graph: Graph) -> Any:
        """Return the convolution as a kernel parameter. `graph` keeps its arrays alive."""
        graph.keep_alive(self)
        return _native.DepthwiseConv(self.weights, self.bias, self.eps)


def strip_kernel_padding(kernel: Weight, stride: int) -> Weight:
    """Remove the first four taps of an (out, in, kernel_size) `kernel` if they are the zero padding of int8 files.

    At least `stride` taps remain.
    """
    if kernel.type is not I8_S or len(kernel.shape) != 3 or kernel.shape[2] - 4 < stride or kernel.shape[2] % 4:
        return kernel
    elements = kernel.stored.elements
    leading = elements.view(np.uint32)[:, :, 0]
    return kernel if leading[0].any() or leading.any() else Weight(kernel.stored.rearrange(elements[:, :, 4:]))


def causal_conv(x: Tensor, layer: LinearWeights, stride: int, state: ConvState) -> Tensor:
    """Convolve `x` at `stride` with `layer`, whose weight is (out, in, kernel_size) or its `to_conv_matrix`.

    `state` has kernel_size - stride frames. A final partial stride is padded with zeros, which is valid only at the end
    of a stream.
    """
    graph, weight, input_channel_count = x.graph, layer.weight, x.shape[-1]
    kernel_size = layer.columns // input_channel_count
    require_float_rows(x, weight.shape[1] if len(weight.shape) == 3 else layer.columns // kernel_size)
    require_floats(state.host_array, kernel_size - stride, input_channel_count)
    if padding_frame_count := -x.shape[0] % stride:
        x = concatenate(
            [x, graph.add_constant(np.zeros((padding_frame_count, input_channel_count), np.float32))], axis=0
        )
    shape = (x.shape[0] // stride, layer.rows)
    graph.keep_alive(state, layer)

    if input_channel_count == 1 and stride == 1 and layer.bias is not None and supports_cpu_kernels(x, layer.rows):
        # Samples stay float: quantizing them to 8 bits would degrade the audio and save almost no time.
        filters = weight.get_or_compute("filters", lambda: weight.stored.to_floats().reshape(-1, kernel_size).T.copy())
        return x.wrap_node(graph.native.filterbank(x.node, filters, layer.bias, state.host_array), shape)
    if len(weight.shape) == 3:
        if kernel_size % 4 == 0 and weight.type is I8_S and layer.supports_cpu_kernel(x):
            return x.wrap_node(
                graph.native.convolution(x.node, layer.to_native(graph), stride, state.host_array), shape
            )
        layer = LinearWeights(
            weight.get_or_compute("im2col matrix", lambda: Weight(to_conv_matrix(weight.stored))), layer.bias
        )
    return linear(_build_causal_im2col(x, stride, state), layer)


def causal_conv_transposed(x: Tensor, weight: Weight, bias: Floats, stride: int, state: ConvState) -> Tensor:
    """Upsample `x` by `stride` with a transposed convolution and add `bias`. `state` has one frame.

    `weight` is (in, out, 2 * stride) or its `to_transposed_conv_matrix`.
    """
    if len(weight.shape) == 3:
        weight = weight.get_or_compute("im2col matrix", lambda: Weight(to_transposed_conv_matrix(weight.stored)))
    upsampled = causal_conv(x, LinearWeights(weight, np.tile(bias, stride)), 1, state)
    return upsampled.reshape(x.shape[0] * stride, len(bias))


def centered_conv(
    x: Tensor, layer: LinearWeights, stride: int, activation: Activation, residual: Tensor | None = None
) -> Tensor:
    """Return residual + activation(conv(x)) for a whole sequence, at `stride` and with zero padding at both ends.

    The weight of `layer` is a `to_conv_matrix` with an odd kernel size.
    """
    graph, (length, width) = x.graph, x.shape
    kernel_size = layer.columns // width
    require_float_rows(x, width)
    require(
        kernel_size % 2 == 1 and stride > 0,
        f"a centered convolution needs an odd kernel size and a positive stride: {kernel_size=}, {stride=}",
    )
    shape = (-(-length // stride), kernel_size * width)
    if graph.has_cpu_kernels:
        im2col_rows = x.wrap_node(graph.native.centered_im2col(x.node, kernel_size, stride), shape)
    else:
        padding = graph.add_constant(np.zeros((kernel_size // 2, width), np.float32))
        im2col_rows = _build_ggml_im2col(concatenate([padding, x, padding], axis=0), shape[0], kernel_size, stride)
    return linear(im2col_rows, layer, activation=activation, residual=residual)


def _build_ggml_im2col(x: Tensor, frame_count: int, kernel_size: int, stride: int) -> Tensor:
    return x.copy_strided((frame_count, kernel_size * x.shape[1]), (stride * x.shape[1], 1))


def _build_causal_im2col(x: Tensor, stride: int, state: ConvState) -> Tensor:
    kernel_size = state.shape[0] + stride
    shape = (x.shape[0] // stride, kernel_size * x.shape[1])
    if x.graph.has_cpu_kernels:
        return x.wrap_node(x.graph.native.causal_im2col(x.node, stride, state.host_array), shape)
    return _build_ggml_im2col(_prepend_state(x, state), shape[0], kernel_size, stride)


def convnext_block(
    x: Tensor,
    depthwise_conv: DepthwiseConv,
    norm: Norm,
    up: LinearWeights,
    activation: Activation,
    down: LinearWeights,
    gain: Floats,
    state: ConvState,
) -> Tensor:
    """Return y + gain * down(activation(up(norm(y)))), where y = depthwise_conv(x).

    `state` has kernel_size - 1 frames.
    """
    kernel_size, width = depthwise_conv.weights.shape
    require_float_rows(x, width)
    require_floats(depthwise_conv.weights, kernel_size, width)
    require_floats(state.host_array, kernel_size - 1, width)
    for vector in (depthwise_conv.bias, gain):
        require_floats(vector, width)
    require(
        up.weight.shape == down.weight.shape[::-1] == (up.rows, width),
        f"up {up.weight.shape} and down {down.weight.shape} must be (n, {width}) and ({width}, n)",
    )
    require(activation is not Activation.SWIGLU, "a ConvNeXt block does not support activation=SWIGLU")
    graph = x.graph
    graph.keep_alive(state, gain)

    if cuda.supports_depthwise_conv(graph, kernel_size, width):
        y = cuda.depthwise_conv(
            x, depthwise_conv.weights, depthwise_conv.bias, depthwise_conv.eps, state.get_tensor(graph)
        )
    elif kernel_size != _native.DEPTHWISE_KERNEL_SIZE or not supports_cpu_kernels(x, width):
        y = _build_ggml_depthwise_conv(x, depthwise_conv, state)
    elif _supports_block_kernel(x, up, down):
        parts = (
            depthwise_conv.to_native(graph),
            to_native_norm(graph, norm, width),
            up.to_native(graph),
            down.to_native(graph),
        )
        function = getattr(_native.Activation, activation.name)
        return x.wrap_node(graph.native.convnext_block(x.node, *parts, function, gain, state.host_array))
    else:
        y = x.wrap_node(graph.native.depthwise_conv(x.node, depthwise_conv.to_native(graph), state.host_array))
    return linear(linear(y, up, norm=norm, activation=activation), down, gain=gain, residual=y)


def _supports_block_kernel(x: Tensor, *layers: LinearWeights) -> bool:
    # For I8_S only the width decides, so that its results do not depend on how a stream is split.
    is_faster = x.shape[1] <= _MAX_FUSED_BLOCK_WIDTH and (layers[0].weight.type is I8_S or x.shape[0] >= MIN_FUSED_ROWS)
    return is_faster and all(layer.supports_block_kernel(x) for layer in layers)


def _build_ggml_depthwise_conv(x: Tensor, depthwise_conv: DepthwiseConv, state: ConvState) -> Tensor:
    normed = normalize(_prepend_state(x, state), Norm(None, depthwise_conv.eps))
    convolved = build_ggml_depthwise_conv(normed.reshape(1, *normed.shape), depthwise_conv.weights)
    return x + depthwise_conv.bias + convolved.reshape(*x.shape)


def _prepend_state(x: Tensor, state: ConvState) -> Tensor:
    if not state.shape[0]:
        return x
    extended = concatenate([state.get_tensor(x.graph), x], axis=0)
    state.assign(view_rows(extended, x.shape[0], state.shape[0]))
    return extended
