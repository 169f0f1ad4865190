"""The fused ops on a device against numpy, at the shapes where the CUDA kernels change their path."""

import math

import numpy as np
import pytest

from audiopy.backend import ops
from audiopy.backend.graph import Graph
from audiopy.formats.tensors import BF16, F16, F32, I2_S, I8_R, I8_S, Q4_0, Q8_0
from backend.test_attention import compile_attention, compute_expected_attention
from support import compute_relative_error, rms_normalize, sample_normal

ACTIVATIONS = {
    ops.Activation.NONE: lambda x: x,
    ops.Activation.RELU: lambda x: np.maximum(x, 0),
    ops.Activation.GELU: lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    ops.Activation.SILU: lambda x: x / (1 + np.exp(-x)),
    ops.Activation.SWIGLU: lambda x: np.multiply(*np.split(x, 2, axis=1)) / (1 + np.exp(-np.split(x, 2, axis=1)[0])),
}


@pytest.fixture
def tolerance(device):
    return 2e-3 if device.has_cuda_kernels else 0.02  # float16 activations, or ggml's int8


def make_layer(make_weight, rng, weight_type, row_count, column_count, has_bias):
    shape, scale = (row_count, column_count), column_count**-0.5
    if weight_type in (I8_S, I2_S):
        limit = 127 if weight_type is I8_S else 1
        weight = make_weight(rng.integers(-limit, limit + 1, shape), weight_type, scale / limit)
    else:
        weight = make_weight(scale * sample_normal(rng, *shape), weight_type)
    return ops.LinearWeights(weight, sample_normal(rng, row_count) if has_bias else None)


@pytest.mark.parametrize("row_count", [1, 2, 3, 8, 9, 17, 32, 33, 301])
@pytest.mark.parametrize("weight_type", [I2_S, I8_S, I8_R, F16, BF16, Q8_0, Q4_0], ids=lambda t: t.name)
def test_linear_with_random_shapes_and_epilogues(portable, make_weight, tolerance, weight_type, row_count):
    rng = np.random.default_rng([row_count, *weight_type.name.encode()])
    for activation, activate in ACTIVATIONS.items():
        column_count = max(32, weight_type.block_size) * int(rng.choice([1, 3, 4, 9, 37]))
        widths = 16 * rng.integers(1, 12, rng.integers(1, 4))
        widths = widths[:1].repeat(2) if activation is ops.Activation.SWIGLU else widths
        layers = [make_layer(make_weight, rng, weight_type, int(n), column_count, rng.integers(2)) for n in widths]
        x, norm_weight, norm_bias = (
            sample_normal(rng, row_count, column_count) + 0.5,
            *sample_normal(rng, 2, column_count),
        )
        norm, normed = [
            (None, x),
            (ops.Norm(norm_weight, 1e-5), rms_normalize(x, 1e-5) * norm_weight),
            (
                ops.Norm(norm_weight, 1e-5, norm_bias),
                rms_normalize(x - x.mean(1, keepdims=True), 1e-5) * norm_weight + norm_bias,
            ),
        ][rng.integers(3)]
        outputs = [
            np.float64(normed) @ layer.weight.stored.to_floats().T + (0 if layer.bias is None else layer.bias)
            for layer in layers
        ]
        expected = activate(np.hstack(outputs))
        gain, residual = sample_normal(rng, expected.shape[1]), sample_normal(rng, *expected.shape)

        def apply_linear(x, residual=None, layers=layers, norm=norm, activation=activation, gain=gain):
            return ops.linear(x, *layers, norm=norm, activation=activation, gain=residual and gain, residual=residual)

        assert compute_relative_error(portable.compile(apply_linear)(x), expected) < tolerance
        assert (
            compute_relative_error(portable.compile(apply_linear)(x, residual), residual + gain * expected) < tolerance
        )


@pytest.mark.parametrize("row_count", [1, 5, 40])
def test_linear_takes_inputs_beyond_the_range_of_float16(portable, make_weight, rng, tolerance, row_count):
    layer, x = make_layer(make_weight, rng, I2_S, 32, 256, False), 1e5 * sample_normal(rng, row_count, 256)

    actual = portable.compile(lambda x: ops.linear(x, layer))(x)

    assert compute_relative_error(actual, np.float64(x) @ layer.weight.stored.to_floats().T) < tolerance


@pytest.mark.parametrize("has_depthwise_op", [True, False])
@pytest.mark.parametrize("width", [6, 32, 96, 2048])
def test_depthwise_conv_matches_numpy_for_any_split_of_a_stream(
    portable, make_weight, rng, monkeypatch, width, has_depthwise_op
):
    if not has_depthwise_op:
        monkeypatch.setattr(Graph, "supports_node", lambda self, node: False)
    x, depthwise_conv = (
        sample_normal(rng, 330, width),
        ops.DepthwiseConv(sample_normal(rng, 7, width), sample_normal(rng, width), 1e-5),
    )
    up, down = (ops.LinearWeights(make_weight(np.zeros(shape), F32)) for shape in ((16, width), (width, 16)))
    parts = ops.Norm(None, 1e-5), up, ops.Activation.RELU, down, sample_normal(rng, width), ops.ConvState(6, width)
    block = portable.compile(lambda x: ops.convnext_block(x, depthwise_conv, *parts))

    actual = np.vstack([block(part) for part in np.split(x, [1, 2, 3, 4, 7, 16, 320])])

    normed = np.pad(rms_normalize(x, 1e-5), [(6, 0), (0, 0)])
    expected = (
        x + depthwise_conv.bias + sum(normed[tap : tap + len(x)] * depthwise_conv.weights[tap] for tap in range(7))
    )
    assert compute_relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("config", [(12, 2, 128, 1e6), (14, 2, 64, 1e6), (6, 6, 64, None)], ids=str)
def test_decoding_steps_attend_to_their_own_sequence_at_any_length(portable, rng, config):
    config, slots, lengths = ops.AttentionConfig(*config), [2, 0, 3], np.array([0, 126, 509])
    sequences = sample_normal(rng, 3, 515, (config.head_count + 2 * config.kv_head_count) * config.head_dim)
    run_attention = compile_attention(portable, config, slot_count=4, capacity=515)
    for sequence, slot, length in zip(sequences[1:], slots[1:], lengths[1:], strict=True):
        run_attention(sequence[:length], slot, range(length))

    step_outputs = [run_attention(sequences[range(3), lengths + step], slots, lengths + step) for step in range(6)]

    for actual, sequence, length in zip(np.stack(step_outputs, axis=1), sequences, lengths, strict=True):
        assert (
            compute_relative_error(actual, compute_expected_attention(sequence[: length + 6], config)[length:]) < 5e-3
        )
