import math

import numpy as np
import pytest

from audiopy.backend import Backend, Weight, ops
from audiopy.formats.tensors import BF16, F16, F32, I2_S, I8_R, I8_S, Q4_0, Q6_K, Q8_0, Storage, StoredTensor
from support import compute_relative_error, quantize_dequantize_int8, rms_normalize, sample_normal

INTEGER_RANGES = {I8_S: (-128, 128), I2_S: (-1, 2)}
ACTIVATIONS = {
    "RELU": lambda y: np.maximum(y, 0),
    "GELU": lambda y: y * (1 + np.vectorize(math.erf)(y / 2**0.5)) / 2,
    "SILU": lambda y: y / (1 + np.exp(-y)),
}
parametrize_integer_type = pytest.mark.parametrize(
    "weight_type", [I8_S, I2_S], ids=lambda weight_type: weight_type.name
)


def sample_integer_rows(rng, row_count, width):
    """Return rows of integers that each include 127, so that int8 quantization is lossless."""
    x = rng.integers(-127, 128, (row_count, width)).astype(np.float32)
    x[np.arange(row_count), rng.integers(0, width, row_count)] = 127
    return x


@parametrize_integer_type
@pytest.mark.parametrize("width_multiple", [16, 128])
def test_integer_gemm_is_exact_for_any_shape(backend, make_weight, rng, weight_type, width_multiple):
    for row_count in [*range(1, 27), 31, 33, 48, 49, 57, 100, 801]:
        output_width, input_width = (
            16 * rng.integers(1, 6),
            max(width_multiple, weight_type.block_size) * rng.integers(1, 6),
        )
        values = rng.integers(*INTEGER_RANGES[weight_type], (output_width, input_width))
        layer, x = ops.LinearWeights(make_weight(values, weight_type)), sample_integer_rows(rng, row_count, input_width)

        actual = backend.compile(lambda x, layer=layer: ops.linear(x, layer))(x)

        np.testing.assert_array_equal(actual, np.float64(x) @ values.T)


@parametrize_integer_type
@pytest.mark.parametrize("row_count", [1, 4, 8, 20, 32, 48])
def test_extreme_weights_and_activations_neither_saturate_nor_wrap(backend, make_weight, weight_type, row_count):
    low, high = INTEGER_RANGES[weight_type][0], INTEGER_RANGES[weight_type][1] - 1
    input_width = 32768
    values = np.stack([np.resize(pattern, input_width) for pattern in ([low], [high], [low, high], [high, low])] * 4)
    patterns = ([127], [-127], [127, -127], [-127, 127])
    x = np.stack([np.resize(np.float32(pattern), input_width) for pattern in patterns] * 12)[:row_count]
    layer = ops.LinearWeights(make_weight(values, weight_type))

    actual = backend.compile(lambda x: ops.linear(x, layer))(x)

    np.testing.assert_array_equal(actual, np.float32(np.float64(x) @ values.T))


@pytest.mark.parametrize("row_count", [7, 8, 32, 56])
@pytest.mark.parametrize("extremes", [[127], [-127], [127, -127], [127] * 3 + [-127] * 2], ids=str)
def test_ternary_gemm_is_exact_for_any_signs_of_the_absmax_values(backend, make_weight, rng, row_count, extremes):
    values, x = rng.integers(-1, 2, (48, 384)), np.float32(rng.integers(-126, 127, (row_count, 384)))
    for row in x:
        row[rng.choice(384, len(extremes), replace=False)] = extremes
    layer = ops.LinearWeights(make_weight(values, I2_S))

    np.testing.assert_array_equal(backend.compile(lambda x: ops.linear(x, layer))(x), np.float64(x) @ values.T)


@parametrize_integer_type
@pytest.mark.parametrize("activation", ops.Activation)
@pytest.mark.parametrize("row_count", [3, 37])
def test_fused_norm_and_epilogue_match_numpy(
    backend, reference_backend, make_weight, rng, weight_type, activation, row_count
):
    widths = [48, 48] if activation is ops.Activation.SWIGLU else [48, 16, 32]
    values = [rng.integers(*INTEGER_RANGES[weight_type], (width, 256)) for width in widths]
    scales = [(index + 1) / (16 * matrix.std()) for index, matrix in enumerate(values)]
    layers = [
        ops.LinearWeights(make_weight(v, weight_type, s), sample_normal(rng, len(v)))
        for v, s in zip(values, scales, strict=True)
    ]
    width = 48 if activation is ops.Activation.SWIGLU else 96
    norm, gain = ops.Norm(sample_normal(rng, 256), 1e-2), sample_normal(rng, width)
    x, residual = sample_normal(rng, row_count, 256) * 0.1, sample_normal(rng, row_count, width)

    def compute_expected(effective_input):
        parts = [effective_input @ (v * s).T + layer.bias for v, s, layer in zip(values, scales, layers, strict=True)]
        y = parts[0] / (1 + np.exp(-parts[0])) * parts[1] if len(parts) == 2 else np.hstack(parts)
        return residual + gain * ACTIVATIONS.get(activation.name, np.asarray)(y)

    def apply_fused_linear(x, residual):
        return ops.linear(x, *layers, norm=norm, activation=activation, gain=gain, residual=residual)

    normed = rms_normalize(x, norm.eps) * norm.weight
    assert (
        compute_relative_error(
            backend.compile(apply_fused_linear)(x, residual), compute_expected(quantize_dequantize_int8(normed))
        )
        < 2e-4
    )
    assert (
        compute_relative_error(reference_backend.compile(apply_fused_linear)(x, residual), compute_expected(normed))
        < 1e-5
    )


@pytest.mark.parametrize("row_count", [8, 37])
def test_swiglu_without_bias_gain_or_residual_matches_numpy(backend, make_weight, rng, row_count):
    gate, up = rng.integers(-1, 2, (2, 48, 256))
    layers, x = [ops.LinearWeights(make_weight(v, I2_S, 0.125)) for v in (gate, up)], sample_normal(rng, row_count, 256)

    actual = backend.compile(lambda x: ops.linear(x, *layers, activation=ops.Activation.SWIGLU))(x)

    assert (
        compute_relative_error(
            actual,
            ACTIVATIONS["SILU"](quantize_dequantize_int8(x) @ gate.T / 8) * (quantize_dequantize_int8(x) @ up.T / 8),
        )
        < 2e-4
    )


@pytest.mark.parametrize("row_count", [1, 4, 5, 8, 12, 50])
@pytest.mark.parametrize("shape", [(1200, 384), (80, 8960)])
def test_ternary_gemm_is_exact_for_tall_and_wide_matrices(backend, make_weight, rng, row_count, shape):
    values, x = rng.integers(-1, 2, shape), sample_integer_rows(rng, row_count, shape[1])
    layer = ops.LinearWeights(make_weight(values, I2_S))

    np.testing.assert_array_equal(backend.compile(lambda x: ops.linear(x, layer))(x), np.float64(x) @ values.T)


@parametrize_integer_type
def test_a_row_is_bit_identical_for_any_batch_and_thread_count(isa, make_weight, rng, weight_type):
    layer = ops.LinearWeights(
        make_weight(rng.integers(*INTEGER_RANGES[weight_type], (80, 384)), weight_type, 0.01), sample_normal(rng, 80)
    )
    norm, x = ops.Norm(sample_normal(rng, 384), 1e-6), sample_normal(rng, 900, 384)

    def compile_linear(thread_count):
        return Backend(thread_count, instruction_set=isa).compile(lambda x: ops.linear(x, layer, norm=norm))

    batched = compile_linear(1)(x)
    np.testing.assert_array_equal(compile_linear(7)(x), batched)
    for start, stop in [(0, 1), (1, 8), (8, 61)]:
        np.testing.assert_array_equal(compile_linear(2)(x[start:stop]), batched[start:stop])


def test_a_zero_row_gives_the_bias(backend, make_weight, rng):
    layer = ops.LinearWeights(make_weight(rng.integers(-127, 128, (16, 32)), I8_S), sample_normal(rng, 16))

    actual = backend.compile(lambda x: ops.linear(x, layer))(np.zeros((2, 32), np.float32))

    np.testing.assert_array_equal(actual, [layer.bias] * 2)


@pytest.mark.parametrize(("weight_type", "input_width"), [(F16, 80), (F32, 80), (F32, 7), (I8_S, 7)])
def test_float_weights_and_unaligned_widths_match_numpy(backend, make_weight, rng, weight_type, input_width):
    values, x = rng.integers(-100, 100, (131, input_width)), sample_normal(rng, 3, input_width)
    layer = ops.LinearWeights(make_weight(values, weight_type), sample_normal(rng, 131))

    assert compute_relative_error(backend.compile(lambda x: ops.linear(x, layer))(x), x @ values.T + layer.bias) < 1e-6


@pytest.mark.parametrize("weight_type", [F32, F16, BF16, Q8_0, Q4_0], ids=lambda weight_type: weight_type.name)
def test_ggml_types_match_numpy_for_any_shape(backend, make_weight, rng, weight_type):
    for row_count in [*range(1, 15), 31, 33, 49, 100, 801]:
        output_width, input_width = 16 * rng.integers(1, 6), max(16, weight_type.block_size) * rng.integers(1, 40)
        layer = ops.LinearWeights(
            make_weight(sample_normal(rng, output_width, input_width), weight_type), sample_normal(rng, output_width)
        )
        x = sample_normal(rng, row_count, input_width) * np.exp(2 * sample_normal(rng, 1, input_width))  # with outliers
        effective_input = (
            quantize_dequantize_int8(x.reshape(-1, 32)).reshape(x.shape)
            if weight_type.block_size > 1 and row_count >= 12
            else x
        )

        actual = backend.compile(lambda x, layer=layer: ops.linear(x, layer))(x)

        assert (
            compute_relative_error(actual, np.float64(effective_input) @ layer.weight.stored.to_floats().T + layer.bias)
            < 5e-5
        )


@pytest.mark.parametrize("weight_type", [Q8_0, Q4_0], ids=lambda weight_type: weight_type.name)
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF])
def test_extreme_blocks_neither_saturate_nor_wrap(backend, weight_type, byte):
    blocks = np.full((16 * 64, weight_type.block_bytes), byte, np.uint8)
    blocks[:, :2] = np.float16([1]).view(np.uint8)
    stored = StoredTensor("extreme", (16, 2048), weight_type, Storage(blocks.ravel().data), 0)
    x = np.float32([[127], [-127]] * 8).repeat(2048, axis=1)

    actual = backend.compile(lambda x: ops.linear(x, ops.LinearWeights(Weight(stored))))(x)

    np.testing.assert_allclose(actual, np.float64(x) @ stored.to_floats().T, rtol=1e-6)


def test_block_types_without_a_kernel_use_ggmls_dot_product(backend, make_weight, rng):
    layer, x = ops.LinearWeights(make_weight(sample_normal(rng, 70, 512), Q6_K)), sample_normal(rng, 5, 512)

    actual = backend.compile(lambda x: ops.linear(x, layer))(x)

    assert compute_relative_error(actual, x @ layer.weight.stored.to_floats().T) < 0.01  # ggml quantizes x to int8


def test_gelu_uses_erf(backend, make_weight):
    layer, x = ops.LinearWeights(make_weight(np.eye(16), F32)), np.float32(np.linspace(-12, 12, 1600).reshape(-1, 16))

    actual = backend.compile(lambda x: ops.linear(x, layer, activation=ops.Activation.GELU))(x)

    np.testing.assert_allclose(actual, ACTIVATIONS["GELU"](np.float64(x)), atol=1e-6)  # the tanh form is off by 5e-4


@pytest.mark.parametrize("row_count", [1, 7, 11, 12, 50, 900])
def test_row_scaled_int8_after_a_layer_norm_matches_numpy(backend, reference_backend, make_weight, rng, row_count):
    values = sample_normal(rng, 48, 80) * np.exp(3 * sample_normal(rng, 48, 1))
    layer = ops.LinearWeights(make_weight(values, I8_R))
    norm, x = ops.Norm(sample_normal(rng, 80), 1e-5, sample_normal(rng, 80)), sample_normal(rng, row_count, 80) + 30
    normed = rms_normalize(x - np.float64(x).mean(axis=1, keepdims=True), 1e-5) * norm.weight + norm.bias
    scales = np.abs(values).max(axis=1)

    for test_backend, effective_input in (
        (backend, normed if row_count < 12 else quantize_dequantize_int8(normed)),
        (reference_backend, normed),
    ):
        actual = test_backend.compile(lambda x: ops.linear(x, layer, norm=norm))(x)

        assert (
            compute_relative_error(actual / scales, effective_input @ quantize_dequantize_int8(values).T / scales)
            < 5e-4
        )


@pytest.mark.parametrize("row_count", [5, 768, 805])
def test_a_feed_forward_layer_matches_numpy(backend, reference_backend, make_weight, rng, row_count):
    up_values, down_values = sample_normal(rng, 80, 32) / 2, sample_normal(rng, 32, 80)
    up, down = (
        ops.LinearWeights(make_weight(values, I8_R), sample_normal(rng, len(values)))
        for values in (up_values, down_values)
    )
    norm, x = ops.Norm(sample_normal(rng, 32), 1e-5, sample_normal(rng, 32)), sample_normal(rng, row_count, 32)
    normed = rms_normalize(x - x.mean(axis=1, keepdims=True), 1e-5) * norm.weight + norm.bias

    for test_backend, quantize_input in (
        (backend, quantize_dequantize_int8 if row_count > 12 else np.asarray),
        (reference_backend, np.asarray),
    ):
        actual = test_backend.compile(lambda x: ops.feed_forward(x, norm, up, down))(x)

        hidden = ACTIVATIONS["GELU"](quantize_input(normed) @ quantize_dequantize_int8(up_values).T + up.bias)
        assert (
            compute_relative_error(
                actual, x + quantize_input(hidden) @ quantize_dequantize_int8(down_values).T + down.bias
            )
            < 2e-3
        )


@pytest.mark.parametrize("weight_type", [Q8_0, Q4_0, Q6_K], ids=lambda weight_type: weight_type.name)
def test_a_block_quantized_vector_dequantizes_like_a_matrix_row(make_weight, rng, weight_type):
    matrix = make_weight(sample_normal(rng, 1, 512), weight_type).stored

    vector = StoredTensor("vector", (512,), weight_type, matrix.storage, 0)

    np.testing.assert_array_equal(vector.to_floats(), matrix.to_floats()[0])
