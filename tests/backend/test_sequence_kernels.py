"""Relative-position attention, whole-input convolutions, gates and the Hadamard transform, on seeded random shapes."""

from functools import reduce

import numpy as np
import pytest

import numpy_ops
from audiopy.backend import Backend, Weight, ops, pad_to_bucket
from audiopy.backend.ops.hadamard import hadamard_transform
from audiopy.backend.quantization import quantize_in_memory
from audiopy.formats.tensors import I8_R
from support import compute_relative_error, sample_normal

ACTIVATIONS = {
    ops.Activation.NONE: lambda x: x,
    ops.Activation.RELU: numpy_ops.relu,
    ops.Activation.GELU: numpy_ops.gelu,
    ops.Activation.SILU: numpy_ops.silu,
}


def to_length(value):
    return np.array([value], np.int32)


def append_noise(rng, x, row_count):
    """Padding that is not zeros, so that a result shows whether it was read."""
    return np.concatenate([x, 9 * sample_normal(rng, row_count, *x.shape[1:])])


def sample_attention(rng, length, head_count, head_dim, padding):
    width, max_offset = head_count * head_dim, length + padding - 1 + rng.integers(3)
    qkv, positions = sample_normal(rng, length, 3 * width), sample_normal(rng, 2 * max_offset + 1, width)
    return qkv, positions, tuple(sample_normal(rng, 2, head_count, head_dim))


def run_attention(backend, qkv, positions, biases, length):
    attend = backend.compile(lambda qkv, table, length: ops.relative_attention(qkv, table, *biases, length))
    return attend(qkv, positions, to_length(length))


@pytest.mark.parametrize("length", [1, 2, 5, 12, 16, 17, 33, 49, 101])
def test_relative_attention_matches_its_formula(any_backend, length):
    rng = np.random.default_rng(length)
    head_count, head_dim, padding = rng.integers(1, 4), rng.choice([16, 24, 48, 128]), rng.integers(20)
    qkv, positions, biases = sample_attention(rng, length, head_count, head_dim, padding)

    actual = run_attention(any_backend, append_noise(rng, qkv, padding), positions, biases, length)

    center = len(positions) // 2
    expected = numpy_ops.attend_relative(
        *np.split(qkv, 3, axis=1), lambda offsets: positions[center - offsets], *biases
    )
    assert compute_relative_error(actual[:length], expected) < 1e-5
    assert np.isfinite(actual).all()


def test_relative_attention_is_identical_for_any_padding_and_thread_count(isa, rng):
    qkv, positions, biases = sample_attention(rng, 53, 3, 32, 30)
    qkv *= 30  # most weights underflow

    outputs = [
        run_attention(Backend(threads, instruction_set=isa), append_noise(rng, qkv, padding), positions, biases, 53)[
            :53
        ]
        for threads, padding in [(1, 0), (2, 3), (5, 30)]
    ]

    assert np.isfinite(outputs[0]).all()
    assert all(np.array_equal(output, outputs[0]) for output in outputs[1:])


@pytest.mark.parametrize(("length", "valid_length"), [(-5, 1), (0, 1), (2**31 - 1, 7)])
def test_kernels_clamp_a_length_that_is_out_of_range(backend, rng, length, valid_length):
    qkv, positions, biases = sample_attention(rng, 7, 2, 16, 0)
    layer = ops.Conv(Weight.from_array(sample_normal(rng, 96, 1, 3)), padding=1, groups=96)
    run = backend.compile(
        lambda x, table, n: (ops.relative_attention(x, table, *biases, n), ops.convolve(x, layer, length=n))
    )

    for actual, expected in zip(*(run(qkv, positions, to_length(n)) for n in (length, valid_length)), strict=True):
        np.testing.assert_array_equal(actual, expected)


def sample_conv(rng, rank, n_in, layout):
    """Return a random layer of `layout`, and its definition."""
    groups = {"depthwise": n_in, "grouped": 2}.get(layout, 1)
    n_out = n_in if layout == "depthwise" else int(rng.choice([6, 16, 80]))
    kernel_shape = (1,) * rank if layout == "pointwise" else rng.integers(1, 10 if rank == 1 else 4, rank)
    weight = sample_normal(rng, n_out, n_in // groups, *kernel_shape)
    bias = sample_normal(rng, n_out) if rng.random() < 0.7 else None
    stride, padding = (tuple(rng.integers(low, 3 + low, rank).tolist()) for low in (1, 0))
    options = {"stride": stride, "padding": padding} if rank == 2 else {"stride": stride[0], "padding": padding[0]}
    options = {} if layout == "pointwise" else options | {"groups": groups, "dilation": int(rng.choice([1, 1, 1, 2]))}
    activation = list(ACTIVATIONS)[rng.integers(len(ACTIVATIONS))]
    layer = ops.Conv(Weight.from_array(weight), bias, activation=activation, **options)
    return layer, lambda x: ACTIVATIONS[activation](numpy_ops.convolve(x, weight, bias, **options))


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize(
    "layouts",
    [
        ["dense"],
        ["grouped"],
        ["depthwise"],
        ["stem"],
        ["stem", "depthwise", "pointwise"],
        ["depthwise", "depthwise", "dense"],
    ],
    ids="+".join,
)
def test_convolutions_match_their_formula_within_the_length(any_backend, rank, layouts):
    for seed in range(6):
        rng = np.random.default_rng([seed, rank, *map(len, layouts)])
        channel_count = 1 if layouts[0] == "stem" else int(rng.choice([6, 16, 80]))
        sizes = rng.integers(20, 40, rank) * ([8] if rank == 1 and len(layouts) > 1 else 1)
        x = expected = sample_normal(rng, *sizes, channel_count)
        layers = []
        for layout in layouts:
            layer, convolve_reference = sample_conv(rng, rank, expected.shape[-1], layout)
            layers.append(layer)
            expected = convolve_reference(expected)

        def convolve(padded, length, unpadded, layers=layers):
            masked = ops.convolve(padded, *layers, length=length)
            return masked, ops.get_conv_length(length, *layers), ops.convolve(unpadded, *layers)

        masked, length, whole = any_backend.compile(convolve)(append_noise(rng, x, seed * 3), to_length(len(x)), x)

        assert length.tolist() == [len(expected)]
        assert compute_relative_error(masked[: len(expected)], expected) < 1e-5
        assert compute_relative_error(whole, expected) < 1e-5


def test_fused_convolutions_equal_separate_ones_on_any_thread_count(isa, rng):
    stem = ops.Conv(Weight.from_array(sample_normal(rng, 32, 1, 3, 3)), stride=2, padding=1)
    depthwise = ops.Conv(Weight.from_array(sample_normal(rng, 32, 1, 3, 3)), stride=2, padding=1, groups=32)
    x = sample_normal(rng, 203, 12, 1)

    expected = Backend(1, instruction_set=isa).compile(lambda x: ops.convolve(ops.convolve(x, stem), depthwise))(x)

    for threads in (1, 3):
        fused = Backend(threads, instruction_set=isa).compile(lambda x, n: ops.convolve(x, stem, depthwise, length=n))
        np.testing.assert_array_equal(fused(*pad_to_bucket(x, 64))[:51], expected)


def test_int8_convolution_keeps_its_quantized_values(rng):
    weight, x = Weight.from_array(sample_normal(rng, 32, 16, 3), I8_R), sample_normal(rng, 9, 32)
    layer = ops.Conv(weight, groups=2)

    actual = Backend(1).compile(lambda x: ops.convolve(x, layer))(x)

    assert [matrix.weight.type for matrix in layer.matrices] == [I8_R, I8_R]
    assert compute_relative_error(actual, numpy_ops.convolve(x, weight.stored.to_floats(), groups=2)) < 1e-5


@pytest.mark.parametrize(("row_count", "width"), [(1, 16), (3, 10), (11, 80), (300, 64)])
def test_gates_match_their_formulas(any_backend, rng, row_count, width):
    gates, cells = 3 * sample_normal(rng, row_count, 4 * width), sample_normal(rng, row_count, width)
    gates.flat[::7] *= 1000  # saturated

    run = any_backend.compile(lambda gates, cells: (ops.glu(gates), *ops.lstm_cell(gates, cells)))

    values, gate_values = np.split(gates, 2, axis=1)
    expected = values * numpy_ops.sigmoid(gate_values), *numpy_ops.step_lstm_cell(gates, cells)
    for actual, expected_output in zip(run(gates, cells), expected, strict=True):
        np.testing.assert_allclose(actual, expected_output, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("shape", [(1, 64), (200, 192)])
def test_hadamard_transform_is_sylvesters(any_backend, rng, shape):
    x, matrix = sample_normal(rng, *shape), reduce(np.kron, [[[1, 1], [1, -1]]] * 6) / 8

    actual = any_backend.compile(hadamard_transform)(x)

    assert compute_relative_error(actual, (x.reshape(-1, 64) @ matrix).reshape(shape)) < 1e-6


def create_int8_layer(values, *, rotate):
    stored = quantize_in_memory(Weight.from_array(values).stored, I8_R, rotate=rotate)
    return ops.LinearWeights(Weight(stored, is_rotated=rotate), np.ones(len(values), np.float32))


def test_rotation_reduces_the_int8_error_of_inputs_with_outliers(backend, rng):
    values, x = sample_normal(rng, 32, 2048), sample_normal(rng, 20, 2048)
    x[:, 77] = 200
    layers = [create_int8_layer(values, rotate=rotate) for rotate in (False, True)]

    outputs = backend.compile(lambda x: tuple(ops.linear(x, layer) for layer in layers))(x)

    plain_error, rotated_error = (compute_relative_error(output, x @ values.T + 1) for output in outputs)
    assert rotated_error < 0.02 < plain_error / 3


@pytest.mark.parametrize("row_count", [3, 12, 45, 800])
@pytest.mark.parametrize("output_counts", [(32,), (16, 48), (16, 16, 16, 16), (16, 10)])
def test_rotated_weights_give_the_unrotated_product(any_backend, rng, row_count, output_counts):
    x, norm = sample_normal(rng, row_count, 128), ops.Norm(sample_normal(rng, 128), 1e-5, sample_normal(rng, 128))
    matrices = [sample_normal(rng, count, 128) for count in output_counts]
    layers = [create_int8_layer(matrix, rotate=True) for matrix in matrices]

    outputs = any_backend.compile(lambda x: (ops.linear(x, *layers), ops.linear(x, *layers, norm=norm)))(x)

    for actual, inputs in zip(outputs, (x, numpy_ops.standardize(x) * norm.weight + norm.bias), strict=True):
        assert compute_relative_error(actual, inputs @ np.concatenate(matrices).T + 1) < 0.015


def test_long_feed_forward_takes_rotated_weights(rng):
    x, (up, down) = sample_normal(rng, 800, 64), sample_normal(rng, 2, 64, 64)
    norm = ops.Norm(None, 1e-5, np.zeros(64, np.float32))
    layers = [create_int8_layer(matrix, rotate=True) for matrix in (up, down)]

    actual = Backend(1).compile(lambda x: ops.feed_forward(x, norm, *layers))(x)

    expected = x + numpy_ops.gelu(numpy_ops.standardize(x) @ up.T + 1) @ down.T + 1
    assert compute_relative_error(actual, expected) < 0.02
