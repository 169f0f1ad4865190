"""The depthwise convolution in ggml's built-in ops."""

import math
from itertools import product

from audiopy.backend.ops.basic import view_rows
from audiopy.backend.tensor import Tensor
from audiopy.formats.tensors import Floats


def build_ggml_depthwise_conv(x: Tensor, weights: Floats, stride: tuple[int, int] = (1, 1)) -> Tensor:
    """Convolve each channel of the (height, width, channels) `x` with its own kernel, without padding.

    `weights` has the kernel's positions in row-major order on its leading axes, and the channels last. A sequence is
    an image of height 1, with (kernel_size, channels) weights.
    """
    graph, ggml, (height, width, channel_count) = x.graph, x.graph.native, x.shape
    kernel_height, kernel_width = (1, *weights.shape)[-3:-1]
    shape = (height - kernel_height) // stride[0] + 1, (width - kernel_width) // stride[1] + 1, channel_count
    kernel = graph.add_constant(weights).reshape(-1, channel_count)
    if min(kernel_width, channel_count) > 1:  # otherwise ggml cannot tell that the channels are contiguous
        kernel_node = ggml.permute(kernel.reshape(kernel_height, kernel_width, channel_count, 1).node, 2, 3, 0, 1)
        node = ggml.conv_2d_dw_direct(kernel_node, ggml.permute(x.node, 2, 0, 1, 3), *stride[::-1], 0, 0, 1, 1)
        if graph.supports_node(node):  # Metal has no depthwise convolution
            rows = ggml.view_2d(node, channel_count, math.prod(shape[:2]), 4 * channel_count, 0)
            return x.wrap_node(rows, (math.prod(shape[:2]), channel_count)).reshape(*shape)
    first, *others = (
        x[row :: stride[0], column :: stride[1]][: shape[0], : shape[1]] * view_rows(kernel, tap, 1)
        for tap, (row, column) in enumerate(product(range(kernel_height), range(kernel_width)))
    )
    return sum(others, first)
