"""1D and 2D convolutions of whole inputs, with the channels last."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from audiopy.backend import _native
from audiopy.backend.graph import Graph
from audiopy.backend.ops.basic import cast, concatenate, require_floats, supports_cpu_kernels
from audiopy.backend.ops.depthwise import build_ggml_depthwise_conv
from audiopy.backend.ops.elementwise import Activation, apply_activation
from audiopy.backend.ops.linear import LinearWeights, linear
from audiopy.backend.ops.padding import pad, require_length, zero_padding
from audiopy.backend.tensor import Tensor, require, require_float, require_shape
from audiopy.backend.weights import Weight
from audiopy.formats.tensors import F32, I8_R, Floats, Shape

_MAX_STEP = 1 << 20  # keeps the kernels' indices within int32


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution and its activation.

    `weight` is (out, in / groups, kernel_size) or (out, in / groups, height, width).
    `padding` zeros are added on both sides. It and `stride` apply to every axis, or are pairs with a value for each.
    `dilation` applies to the first axis.
    """

    weight: Weight
    bias: Floats | None = None
    _: KW_ONLY
    stride: int | tuple[int, int] = 1
    padding: int | tuple[int, int] = 0
    dilation: int = 1
    groups: int = 1
    activation: Activation = Activation.NONE

    def __post_init__(self) -> None:
        shape = self.weight.shape
        require(len(shape) in (3, 4), f"a convolution's weight needs 3 or 4 axes, not the shape {shape}")
        require_floats(self.bias, shape[0])
        require(self.groups > 0 and shape[0] % self.groups == 0, f"groups={self.groups} must divide {shape[0]} outputs")
        require(
            all(0 < step <= _MAX_STEP for step in (*self.strides, self.dilation))
            and all(0 <= count <= _MAX_STEP for count in self.paddings),
            f"stride={self.stride} and dilation={self.dilation} must be from 1 to {_MAX_STEP}, "
            f"and padding={self.padding} from 0",
        )
        require(self.activation is not Activation.SWIGLU, "a convolution does not support activation=SWIGLU")

    # The properties below describe a 1D convolution as a 2D one over an image of width 1.

    @property
    def kernel_shape(self) -> Shape:
        return (*self.weight.shape, 1)[2:4]

    @property
    def strides(self) -> tuple[int, int]:
        return self._expand_to_pair(self.stride, 1)

    @property
    def paddings(self) -> tuple[int, int]:
        return self._expand_to_pair(self.padding, 0)

    @property
    def is_depthwise(self) -> bool:
        return self.weight.shape[:2] == (self.groups, 1) and self.dilation == 1

    @cached_property
    def matrices(self) -> list[LinearWeights]:
        """For each group, the layer that maps a window of the input, with its channels last, to the outputs."""
        stored, is_rotated = self.weight.stored, self.weight.is_rotated
        if self.groups == 1 and self.kernel_shape == (1, 1):
            return [LinearWeights(Weight(replace(stored, shape=stored.shape[:2]), is_rotated=is_rotated), self.bias)]
        require(not is_rotated, "only a pointwise convolution without groups can have a rotated weight")
        kernels = np.split(np.moveaxis(stored.to_floats(), 1, -1).reshape(stored.shape[0], -1), self.groups)
        biases = [None] * self.groups if self.bias is None else np.split(self.bias, self.groups)
        stored.release()
        return [
            LinearWeights(Weight.from_array(kernel, I8_R if stored.type is I8_R else F32), bias)
            for kernel, bias in zip(kernels, biases, strict=True)
        ]

    @cached_property
    def filters(self) -> Floats:
        """The weights as (*kernel_size, out), if each output has one input channel."""
        return np.moveaxis(self.weight.stored.to_floats()[:, 0], 0, -1).copy()

    def get_output_size(self, input_size: int, axis: int = 0) -> int:
        """Return the output's size along `axis`, which is below 1 if the input is shorter than the kernel."""
        span = (self.kernel_shape[axis] - 1) * (1 if axis else self.dilation) + 1
        return (input_size + 2 * self.paddings[axis] - span) // self.strides[axis] + 1

    def supports_direct_kernel(self, x: Tensor) -> bool:
        """Whether the graph of `x` has the CPU kernel for a convolution that is depthwise or has one input channel."""
        output_count, inputs_per_group = self.weight.shape[:2]
        is_direct = inputs_per_group == self.dilation == 1 and self.groups in (1, output_count)
        is_small = math.prod(self.kernel_shape) <= _native.MAX_DIRECT_CONV_TAPS
        return is_direct and is_small and supports_cpu_kernels(x, output_count)

    def to_native(self, graph: Graph) -> Any:
        """Return the convolution as a parameter of the direct kernel. `graph` keeps its arrays alive."""
        bias = np.zeros(self.weight.shape[0], np.float32) if self.bias is None else self.bias
        graph.keep_alive(self, bias)
        activation = getattr(_native.Activation, self.activation.name)
        filters = self.filters.reshape(*self.kernel_shape, -1)
        return _native.DirectConv(filters, bias, self.strides, self.paddings, activation)

    def _expand_to_pair(self, value: int | tuple[int, int], neutral: int) -> tuple[int, int]:
        is_2d = len(self.weight.shape) == 4
        if isinstance(value, int):
            return value, value if is_2d else neutral
        require(is_2d and len(value) == 2, f"{value} does not fit a convolution of shape {self.weight.shape}")
        return value


def convolve(x: Tensor, *layers: Conv, length: Tensor | None = None) -> Tensor:
    """Apply `layers` in turn to `x`, which is (frames, channels) or (height, width, channels).

    With `length`, only that many indices of the first axis count, and the first `get_conv_length(length, *layers)`
    outputs equal those of the input without its padding.
    """
    require_float(x)
    require_length(x, length)
    rank, pending = len(x.shape), list(layers)
    for layer in layers:
        require(len(layer.weight.shape) == rank + 1, f"cannot convolve {x.shape} with a weight of {layer.weight.shape}")
    require(bool(layers), "convolve needs at least one layer")
    image = x.reshape(x.shape[0], -1, x.shape[-1])
    while pending:
        if pending[0].supports_direct_kernel(x):
            # Two in a row are fused, so that the first one's output stays in cache.
            group = pending[: 2 if pending[1:] and pending[1].supports_direct_kernel(x) else 1]
            image = _convolve_direct(image, group, length)
        else:
            group = pending[:1]
            image = _convolve_windows(image, pending[0], length)
        del pending[: len(group)]
        length = get_conv_length(length, *group) if length and pending else None
    return image if rank == 3 else image.reshape(image.shape[0], -1)


def get_conv_length(length: Tensor, *layers: Conv) -> Tensor:
    """Return the length of the output of `layers` for an input of `length`."""
    require_length(length, length)
    for layer in layers:
        stride = layer.strides[0]
        # The output grows by 1 at this input size, and again every `stride`. The cast truncates.
        threshold = (layer.kernel_shape[0] - 1) * layer.dilation + 1 - 2 * layer.paddings[0]
        if (stride, threshold) != (1, 1):
            length = cast((cast(length, np.float32) + (stride - threshold + 0.5)) * (1 / stride), np.int32)
    return length


def _get_output_shape(shape: Shape, layer: Conv) -> Shape:
    output_count, inputs_per_group = layer.weight.shape[:2]
    output_shape = layer.get_output_size(shape[0]), layer.get_output_size(shape[1], axis=1), output_count
    require(
        shape[2] == inputs_per_group * layer.groups and min(output_shape) > 0,
        f"cannot convolve {shape[2]} channels of size {shape[:2]} with a weight of {layer.weight.shape} "
        f"and groups={layer.groups}",
    )
    require_shape(output_shape)
    return output_shape


def _convolve_direct(image: Tensor, layers: list[Conv], length: Tensor | None) -> Tensor:
    graph, shape = image.graph, image.shape
    for layer in layers:
        shape = _get_output_shape(shape, layer)
    stem, last = [None, *(layer.to_native(graph) for layer in layers)][-2:]
    return image.wrap_node(graph.native.direct_conv(shape, image.node, length and length.node, stem, last), shape)


def _convolve_windows(image: Tensor, layer: Conv, length: Tensor | None) -> Tensor:
    shape = _get_output_shape(image.shape, layer)
    if layer.paddings[0]:  # otherwise no output within the length reads past it
        image = zero_padding(image, length)
    image = pad(image, [(count, count) for count in layer.paddings])
    if layer.is_depthwise:
        if len(layer.weight.shape) == 3:
            y = build_ggml_depthwise_conv(image.reshape(1, -1, shape[2]), layer.filters, layer.strides[::-1])
        else:
            y = build_ggml_depthwise_conv(image, layer.filters, layer.strides)
        return apply_activation(y if layer.bias is None else y + layer.bias, layer.activation).reshape(*shape)

    outputs, (kernel_height, kernel_width), width = [], layer.kernel_shape, layer.weight.shape[1]
    for index, matrix in enumerate(layer.matrices):
        windows = image if layer.groups == 1 else image[..., index * width : (index + 1) * width]
        if (layer.kernel_shape, layer.strides) != ((1, 1), (1, 1)):
            row_stride = windows.strides[0]
            windows = windows.copy_strided(
                (*shape[:2], kernel_height, kernel_width * width),
                (layer.strides[0] * row_stride, layer.strides[1] * width, layer.dilation * row_stride, 1),
            )
        outputs.append(linear(windows.reshape(-1, matrix.columns), matrix, activation=layer.activation))
    return concatenate(outputs, axis=1).reshape(*shape)
