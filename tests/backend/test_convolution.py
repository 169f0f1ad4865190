from itertools import pairwise

import numpy as np
import pytest

from audiopy.backend import Backend, ops
from audiopy.formats.tensors import F16, F32, I8_S, Q8_0
from support import compute_relative_error, quantize_dequantize_int8, rms_normalize, sample_normal


def compute_im2col(x, kernel_size, stride=1):
    """Return the (frames, channels, kernel_size) windows of `x`, as a stream that starts with zeros."""
    padded = np.vstack([np.zeros((kernel_size - stride, x.shape[1])), x])
    return np.lib.stride_tricks.sliding_window_view(padded, kernel_size, axis=0)[::stride]


def run_stream(backend, op, state_shape, x, split_points=()):
    state = ops.ConvState(*state_shape)
    function = backend.compile(lambda x: op(x, state))
    return np.vstack([function(x[start:stop]) for start, stop in pairwise([0, *split_points, len(x)])])


@pytest.mark.parametrize(
    ("input_channel_count", "kernel_size", "stride"), [(1, 8, 1), (32, 4, 2), (16, 8, 4), (48, 16, 5), (64, 8, 1)]
)
def test_a_convolution_matches_numpy_however_the_stream_is_split(
    backend, reference_backend, make_weight, rng, input_channel_count, kernel_size, stride
):
    values = rng.integers(-127, 128, (32, input_channel_count, kernel_size))
    layer, x = (
        ops.LinearWeights(make_weight(values, I8_S, 0.01), sample_normal(rng, 32)),
        sample_normal(rng, 900 * stride, input_channel_count),
    )
    effective_input, matrix = compute_im2col(x, kernel_size, stride).reshape(900, -1), 0.01 * values.reshape(32, -1)
    arguments = (
        (lambda x, state: ops.causal_conv(x, layer, stride, state)),
        (kernel_size - stride, input_channel_count),
        x,
    )
    split_points = [stride, 2 * stride, 55 * stride]

    single_pass = run_stream(backend, *arguments)

    assert (
        compute_relative_error(
            single_pass,
            (effective_input if input_channel_count == 1 else quantize_dequantize_int8(effective_input)) @ matrix.T
            + layer.bias,
        )
        < 2e-4
    )
    np.testing.assert_array_equal(run_stream(backend, *arguments, split_points), single_pass)
    assert (
        compute_relative_error(
            run_stream(reference_backend, *arguments, split_points), effective_input @ matrix.T + layer.bias
        )
        < 1e-5
    )


class RandomBlock:
    def __init__(self, make_weight, rng, width, up=None, down=None):
        self.up = rng.integers(-127, 128, (4 * width, width)) if up is None else up
        self.down = rng.integers(-127, 128, (width, 4 * width)) if down is None else down
        self.scale = 0.02 / width**0.5
        self.depthwise_conv = ops.DepthwiseConv(sample_normal(rng, 7, width) / 3, sample_normal(rng, width), 1e-5)
        self.norm, self.gain = ops.Norm(1 + sample_normal(rng, width) / 4, 1e-5), sample_normal(rng, width)
        self.layers = [
            ops.LinearWeights(make_weight(v, I8_S, self.scale), sample_normal(rng, len(v)))
            for v in (self.up, self.down)
        ]

    def __call__(self, x, state):
        return ops.convnext_block(
            x, self.depthwise_conv, self.norm, self.layers[0], ops.Activation.RELU, self.layers[1], self.gain, state
        )

    def compute_expected(self, x, quantize_input):
        y = (
            x
            + self.depthwise_conv.bias
            + np.einsum("tck,kc->tc", compute_im2col(rms_normalize(x, 1e-5), 7), self.depthwise_conv.weights)
        )
        hidden = (
            quantize_input(rms_normalize(y, 1e-5) * self.norm.weight) @ self.up.T * self.scale + self.layers[0].bias
        )
        return y + self.gain * (quantize_input(np.maximum(hidden, 0)) @ self.down.T * self.scale + self.layers[1].bias)


@pytest.mark.parametrize("width", [16, 32, 96, 256, 528])
def test_a_block_matches_numpy_for_any_split_and_thread_count(isa, backend, reference_backend, make_weight, rng, width):
    block, x = RandomBlock(make_weight, rng, width), sample_normal(rng, 101, width)

    single_pass = run_stream(backend, block, (6, width), x)

    assert (
        compute_relative_error(single_pass, block.compute_expected(x, quantize_dequantize_int8)) < 1e-3
    )  # a value near a rounding boundary may quantize differently
    np.testing.assert_array_equal(
        run_stream(Backend(7, instruction_set=isa), block, (6, width), x, [1, 4, 53]), single_pass
    )
    assert (
        compute_relative_error(
            run_stream(reference_backend, block, (6, width), x, [1, 4, 53]), block.compute_expected(x, np.float64)
        )
        < 1e-5
    )


@pytest.mark.parametrize(("up", "down"), [(127, 127), (127, -128), (-128, 127)])
@pytest.mark.parametrize("magnitude", [1e9, -1e9, 0.0])
def test_a_block_matches_numpy_with_extreme_weights_and_activations(backend, make_weight, rng, up, down, magnitude):
    block = RandomBlock(make_weight, rng, 256, np.full((1024, 256), up), np.full((256, 1024), down))
    block.norm, block.gain = ops.Norm(np.ones(256, np.float32), 1e-5), np.full(256, 1e9, np.float32)
    x = np.full((9, 256), magnitude, np.float32)

    assert (
        compute_relative_error(
            run_stream(backend, block, (6, 256), x), block.compute_expected(x, quantize_dequantize_int8)
        )
        < 1e-3
    )


@pytest.mark.parametrize(
    ("weight_type", "tolerance"), [(F32, 1e-5), (F16, 1e-5), (Q8_0, 0.01)], ids=["F32", "F16", "Q8_0"]
)
@pytest.mark.parametrize("frame_count", [5, 100, 775])
def test_a_gelu_block_matches_the_reference_backend(
    backend, reference_backend, make_weight, rng, weight_type, tolerance, frame_count
):
    up, down = (
        ops.LinearWeights(make_weight(sample_normal(rng, *shape) / 8, weight_type), sample_normal(rng, shape[0]))
        for shape in [(256, 64), (64, 256)]
    )
    block, x = RandomBlock(make_weight, rng, 64), sample_normal(rng, frame_count, 64)

    def apply_gelu_block(x, state):
        return ops.convnext_block(x, block.depthwise_conv, block.norm, up, ops.Activation.GELU, down, block.gain, state)

    assert (
        compute_relative_error(
            *(
                run_stream(test_backend, apply_gelu_block, (6, 64), x, [2])
                for test_backend in (backend, reference_backend)
            )
        )
        < tolerance
    )


def test_a_transposed_convolution_matches_numpy(backend, reference_backend, make_weight, rng):
    values, bias, x = sample_normal(rng, 32, 16, 10), sample_normal(rng, 16), sample_normal(rng, 9, 32)
    weight, expected = make_weight(values, F32), np.zeros((50, 16)) + bias
    for frame, inputs in enumerate(x):
        expected[5 * frame : 5 * frame + 10] += np.einsum("i,iok->ko", inputs, values)

    for test_backend in (backend, reference_backend):
        actual = run_stream(
            test_backend, lambda x, state: ops.causal_conv_transposed(x, weight, bias, 5, state), (1, 32), x, [1, 4]
        )
        assert compute_relative_error(actual, expected[:45]) < 1e-6


@pytest.mark.parametrize(("length", "stride"), [(1, 1), (9, 1), (9, 2), (40, 2)])
def test_a_centered_convolution_matches_numpy(backend, reference_backend, make_weight, rng, length, stride):
    kernel, x = sample_normal(rng, 32, 3, 16), sample_normal(rng, length, 16)
    layer, padded = ops.LinearWeights(make_weight(kernel.reshape(32, 48), F32)), np.pad(x, [(1, 1), (0, 0)])
    expected = sum(padded[tap : tap + length : stride] @ kernel[:, tap].T for tap in range(3))

    for test_backend in (backend, reference_backend):
        actual = test_backend.compile(lambda x: ops.centered_conv(x, layer, stride, ops.Activation.NONE))(x)

        assert compute_relative_error(actual, expected) < 1e-5
