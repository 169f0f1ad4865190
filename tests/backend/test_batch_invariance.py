"""On the CPU, a row's result is bit-identical alone and in any batch of up to `max_batch_size` rows."""

import numpy as np
import pytest

from audiopy.backend import ops
from audiopy.formats.tensors import BF16, F16, F32, I2_S, I8_R, I8_S, Q4_0, Q6_K, Q8_0
from support import sample_normal

INTEGER_RANGES = {I8_S: (-128, 128), I2_S: (-1, 2)}
parametrize_weight_type = pytest.mark.parametrize(
    "weight_type", [F32, F16, BF16, Q8_0, Q4_0, Q6_K, I8_R, I8_S, I2_S], ids=lambda weight_type: weight_type.name
)


@pytest.fixture
def make_random_weight(make_weight, rng, weight_type):
    def create_weight(*shape):
        if weight_type in INTEGER_RANGES:
            return make_weight(rng.integers(*INTEGER_RANGES[weight_type], shape), weight_type, 0.01)
        return make_weight(sample_normal(rng, *shape) / 16, weight_type)

    return create_weight


def assert_batch_invariant(function, rng, *arrays):
    """Compare random batches of every size with single rows. Each of `arrays` has `max_batch_size` rows."""
    row_count = len(arrays[0])
    expected = np.concatenate([function(*(array[[row]] for array in arrays)) for row in range(row_count)])
    for batch_size in range(2, row_count + 1):
        shuffled_rows = rng.permutation(row_count)[:batch_size]
        for rows in (shuffled_rows, np.sort(shuffled_rows)):
            actual = function(*(array[rows] for array in arrays))
            np.testing.assert_array_equal(actual.view(np.uint32), expected[rows].view(np.uint32), f"rows={rows}")


def test_one_row_more_than_max_batch_size_changes_results(backend, make_weight, rng):
    layer = ops.LinearWeights(make_weight(sample_normal(rng, 16, 64), Q8_0))
    function, x = backend.compile(lambda x: ops.linear(x, layer)), sample_normal(rng, backend.max_batch_size + 1, 64)

    assert not np.array_equal(function(x)[:1], function(x[:1]))


@parametrize_weight_type
@pytest.mark.parametrize("output_width", [80, 75], ids=["kernel", "fallback"])
@pytest.mark.parametrize("activation", [ops.Activation.GELU, ops.Activation.SWIGLU], ids=lambda value: value.name)
def test_linear_is_batch_invariant(backend, make_random_weight, rng, output_width, activation):
    is_gated = activation is ops.Activation.SWIGLU
    layers = [
        ops.LinearWeights(make_random_weight(output_width, 512), None if is_gated else sample_normal(rng, output_width))
        for _ in range(1 + is_gated)
    ]
    norm = ops.Norm(sample_normal(rng, 512), 1e-6, None if is_gated else sample_normal(rng, 512))
    function = backend.compile(
        lambda x, residual: ops.linear(x, *layers, norm=norm, activation=activation, residual=residual)
    )

    assert_batch_invariant(function, rng, *(sample_normal(rng, backend.max_batch_size, n) for n in (512, output_width)))


@parametrize_weight_type
def test_argmax_linear_is_batch_invariant(backend, make_random_weight, rng):
    weight = make_random_weight(1040, 256)
    function = backend.compile(lambda x: ops.argmax_linear(x, weight))

    assert_batch_invariant(function, rng, sample_normal(rng, backend.max_batch_size, 256))


@pytest.mark.parametrize("sizes", [(12, 2, 128), (14, 2, 64), (3, 3, 64)], ids=str)
def test_attention_is_batch_invariant(backend, rng, sizes):
    (head_count, kv_head_count, head_dim), slot_count = sizes, backend.max_batch_size
    cache = ops.KvCache(ops.AttentionConfig(*sizes, 1e4), 1, slot_count, 100, backend)
    for slot in range(slot_count):
        cache.write(slot, *sample_normal(rng, 2, 1, 100, kv_head_count, head_dim))
    positions = np.int32(rng.integers(0, 100, slot_count))
    cells = np.int32(np.arange(slot_count) * cache.capacity + positions)
    qkv = sample_normal(rng, slot_count, (head_count + 2 * kv_head_count) * head_dim)
    function = backend.compile(lambda x, *indices: ops.attention(x, cache, 0, *indices))

    assert_batch_invariant(function, rng, qkv, cells, positions)


@pytest.mark.parametrize("quantized", [True, False])
def test_cross_attention_is_batch_invariant(backend, rng, quantized):
    cache = ops.CrossAttentionCache(3, 64, 1, 3, 150, backend, quantized=quantized)
    store = backend.compile(lambda kv, slot: ops.store_cross_kv(kv, cache, 0, slot) or slot)
    for slot in range(3):
        store(sample_normal(rng, 150, 384), np.int32([slot]))
    queries = sample_normal(rng, backend.max_batch_size, 192)
    slots = np.int32(np.sort(rng.integers(0, 3, len(queries))))

    assert_batch_invariant(backend.compile(lambda x, s: ops.cross_attention(x, cache, 0, s)), rng, queries, slots)
    assert_batch_invariant(
        backend.compile(lambda x, s: ops.cross_attention_scores(x, cache, 0, s, 1)), rng, queries, slots
    )
