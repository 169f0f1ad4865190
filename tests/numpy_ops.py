"""Float64 definitions of ops, written from their formulas and independently of the backend."""

import math
from itertools import product

import numpy as np


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(np.float64(x) / 2)


def silu(x):
    return x * sigmoid(x)


def relu(x):
    return np.maximum(x, 0)


def gelu(x):
    return x * (0.5 + 0.5 * np.vectorize(math.erf)(np.float64(x) / math.sqrt(2)))


def softmax(x, axis=-1):
    weights = np.exp(np.float64(x) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def standardize(x, axis=-1, eps=1e-5):
    x = np.float64(x)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def convolve(x, weight, bias=None, *, stride=1, padding=0, dilation=1, groups=1):
    """A 1D or 2D convolution of `x`, whose channels are last, by a `weight` in PyTorch's layout."""
    rank = x.ndim - 1
    strides, paddings, dilations = np.broadcast_to(stride, rank), np.broadcast_to(padding, rank), [dilation, 1][:rank]
    padded = np.pad(np.float64(x), [*((count, count) for count in paddings), (0, 0)])
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    sizes = (padded.shape[:-1] - spans) // strides + 1
    y = np.zeros((*sizes, groups, len(weight) // groups))
    for tap in product(*map(range, weight.shape[2:])):
        window = padded[
            np.ix_(*(k * d + s * np.arange(n) for k, d, s, n in zip(tap, dilations, strides, sizes, strict=True)))
        ]
        grouped_weight = weight[..., *tap].reshape(groups, -1, weight.shape[1])
        y += np.einsum("...gi,goi->...go", window.reshape(*sizes, groups, -1), grouped_weight)
    return y.reshape(*sizes, -1) + (0 if bias is None else bias)


def attend_relative(queries, keys, values, get_position_keys, content_bias, position_bias):
    """`get_position_keys` maps an array of query-minus-key offsets to one row for each."""
    length, head_shape = len(queries), content_bias.shape
    queries, keys, values = (np.float64(x).reshape(length, *head_shape) for x in (queries, keys, values))
    outputs = []
    for index, query in enumerate(queries):
        positions = get_position_keys(index - np.arange(length)).reshape(length, *head_shape)
        scores = ((query + content_bias) * keys + (query + position_bias) * positions).sum(axis=2)
        outputs.append((softmax(scores / math.sqrt(head_shape[1]), axis=0)[:, :, None] * values).sum(axis=0).ravel())
    return np.array(outputs)


def step_lstm_cell(gates, cells):
    input_gate, forget_gate, cell_gate, output_gate = np.split(np.float64(gates), 4, axis=-1)
    cells = sigmoid(forget_gate) * cells + sigmoid(input_gate) * np.tanh(cell_gate)
    return sigmoid(output_gate) * np.tanh(cells), cells
