"""The operations that modules are composed of.

A fused op has an implementation in ggml's built-in ops, which runs on any device, and CPU and CUDA kernels. The op
selects a kernel if the backend has one for the weight's type and shape. Callers never choose.
"""

from audiopy.backend.ops.attention import AttentionConfig, KvCache, attention
from audiopy.backend.ops.basic import (
    Norm,
    concatenate,
    normalize,
    set_rows,
    split_columns,
    take_rows,
    view_rows,
)
from audiopy.backend.ops.biased_attention import relative_attention, scaled_dot_product_attention
from audiopy.backend.ops.conv_layers import Conv, convolve, get_conv_length
from audiopy.backend.ops.convolution import (
    ConvState,
    DepthwiseConv,
    causal_conv,
    causal_conv_transposed,
    centered_conv,
    convnext_block,
    strip_kernel_padding,
)
from audiopy.backend.ops.cross_attention import (
    CrossAttentionCache,
    cross_attention,
    cross_attention_scores,
    full_attention,
    store_cross_kv,
)
from audiopy.backend.ops.elementwise import (
    Activation,
    absolute,
    elu,
    exp,
    gelu,
    glu,
    leaky_relu,
    log,
    reduce_mean,
    reduce_sum,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    sqrt,
    tanh,
)
from audiopy.backend.ops.group_norm import group_norm
from audiopy.backend.ops.linear import LinearWeights, feed_forward, linear
from audiopy.backend.ops.lstm import lstm_cell
from audiopy.backend.ops.padding import create_length_mask, pad, zero_padding
from audiopy.backend.ops.vocabulary import argmax_linear, embedding, summarize_ranges, supports_fast_argmax

__all__ = [
    "Activation",
    "AttentionConfig",
    "Conv",
    "ConvState",
    "CrossAttentionCache",
    "DepthwiseConv",
    "KvCache",
    "LinearWeights",
    "Norm",
    "absolute",
    "argmax_linear",
    "attention",
    "causal_conv",
    "causal_conv_transposed",
    "centered_conv",
    "concatenate",
    "convnext_block",
    "convolve",
    "create_length_mask",
    "cross_attention",
    "cross_attention_scores",
    "elu",
    "embedding",
    "exp",
    "feed_forward",
    "full_attention",
    "gelu",
    "get_conv_length",
    "glu",
    "group_norm",
    "leaky_relu",
    "linear",
    "log",
    "lstm_cell",
    "normalize",
    "pad",
    "reduce_mean",
    "reduce_sum",
    "relative_attention",
    "relu",
    "scaled_dot_product_attention",
    "set_rows",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "split_columns",
    "sqrt",
    "store_cross_kv",
    "strip_kernel_padding",
    "summarize_ranges",
    "supports_fast_argmax",
    "take_rows",
    "tanh",
    "view_rows",
    "zero_padding",
]
