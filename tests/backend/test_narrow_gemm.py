"""The int8 GEMM with 16-bit accumulators, and the quantization that keeps them from overflowing."""

import numpy as np
import pytest

from audiopy.backend import Backend, Weight, list_instruction_sets, ops
from audiopy.backend.quantization import HADAMARD_MATRIX, quantize_in_memory
from audiopy.formats.tensors import I8_R
from support import compute_relative_error, sample_normal

requires_avx2 = pytest.mark.skipif("avx2" not in list_instruction_sets(), reason="only AVX2 has 16-bit accumulators")


def rotate_rows(values):
    return (values.reshape(-1, 64) @ HADAMARD_MATRIX).reshape(values.shape)


def create_layer(values, *, narrow=True):
    stored = quantize_in_memory(Weight.from_array(values).stored, I8_R, rotate=True, narrow=narrow)
    return ops.LinearWeights(Weight(stored, is_rotated=True))


def compute_half_block_norms(values):
    return np.sqrt((np.float64(values).reshape(len(values), -1, 32, 2, 2) ** 2).sum(axis=(2, 4))).max(axis=(1, 2))


def sample_rotated_rows(rng, row_count, width):
    """Normal rows, then ones of equal magnitudes, with one large block, with one large value, and of zeros."""
    values = sample_normal(rng, row_count, width)
    values[0], values[1], values[2] = 1, -1, np.sign(values[2])
    values[3, :128] *= 50
    values[4, 7], values[5] = 1000, 0
    return values


@pytest.mark.parametrize("width", [128, 1024])
def test_narrow_rows_stay_within_the_limits_and_use_them(rng, width):
    stored = create_layer(rotate_rows(sample_rotated_rows(rng, 32, width))).weight.stored
    codes = np.delete(stored.rows.view(np.int8), 5, axis=0)

    usage = np.maximum(np.abs(codes).max(axis=1) / 64, compute_half_block_norms(codes) / 160)

    assert usage.min() > 0.94
    assert usage.max() <= 1


@requires_avx2
@pytest.mark.parametrize("row_count", [12, 16, 17, 40, 300])
@pytest.mark.parametrize("width", [128, 384, 4096])
def test_the_products_are_exact_even_for_parallel_operands(rng, row_count, width):
    rotated = sample_rotated_rows(rng, 48, width)
    layer = create_layer(rotate_rows(rotated))
    # Each token is parallel to a row, which gives the largest sums. Its values are whole, so rounding is certain.
    scales = np.maximum(np.abs(rotated).max(axis=1) / 127, compute_half_block_norms(rotated) / 190)
    codes = np.resize(np.rint(rotated / np.maximum(scales, 1e-9)[:, None]), (row_count, width))
    codes[:, -1] = 127 * (np.arange(row_count) % 2 * 2 - 1)
    codes[:, -128:-1] = np.trunc(codes[:, -128:-1] / 2)

    actual = Backend(2, instruction_set="avx2").compile(lambda x: ops.linear(x, layer))(rotate_rows(np.float32(codes)))

    stored = layer.weight.stored
    np.testing.assert_allclose(actual, codes @ stored.rows.view(np.int8).T * stored.row_scales, rtol=1e-5)


@pytest.mark.parametrize("row_count", [3, 12, 45])
@pytest.mark.parametrize("narrow_flags", [(True,), (True, True, True), (True, False)])
def test_narrow_weights_give_the_unrotated_product(any_backend, rng, row_count, narrow_flags):
    matrices = [rotate_rows(sample_rotated_rows(rng, 32, 256)[::-1]) for _ in narrow_flags]
    matrices = [matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1) for matrix in matrices]
    layers = [create_layer(matrix, narrow=narrow) for matrix, narrow in zip(matrices, narrow_flags, strict=True)]
    x = np.resize(np.concatenate(matrices), (row_count, 256))

    actual = any_backend.compile(lambda x: ops.linear(x, *layers))(x)

    assert compute_relative_error(actual, x @ np.concatenate(matrices).T) < 0.025


@requires_avx2
@pytest.mark.parametrize(
    ("columns", "value", "expected"),
    [([], 0, True), ([9], 64, True), ([9], 65, False), ([9], -128, False), ([0, 1, 4, 5, 8, 9, 12], 61, False),
     ([0, 1, 2, 3, 4, 5, 6, 7], -64, True), ([130, 131, 134, 135, 138, 139, 142], -61, False)],
)  # fmt: skip
def test_only_a_matrix_within_the_limits_is_narrow(columns, value, expected):
    codes = np.zeros((32, 256), np.int8)
    codes[31, columns] = value

    engine = Backend(2, instruction_set="avx2").context.engine

    assert engine.compute_narrow_offsets(codes, np.empty((32, 2), np.int32)) == expected
