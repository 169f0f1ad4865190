import numpy as np
import pytest

from audiopy.backend import Backend, ops
from support import compute_relative_error, sample_normal


def compute_expected_attention(qkv, config):
    row_count, half = len(qkv), config.head_dim // 2
    head_count = np.float64(qkv).reshape(row_count, -1, config.head_dim)
    queries, keys, values = np.split(head_count, [config.head_count, config.head_count + config.kv_head_count], axis=1)
    frequencies = config.rope_base ** (-np.arange(half) / half) if config.rope_base else 0
    rotations = np.exp(1j * np.arange(row_count)[:, None, None] * frequencies)

    def apply_rope(x):
        pairs = (x[..., :half] + 1j * x[..., half:]) * rotations
        return np.concatenate([pairs.real, pairs.imag], axis=-1)

    keys, values = (np.repeat(x, config.head_count // config.kv_head_count, axis=1) for x in (apply_rope(keys), values))
    scores = np.einsum("qhd,khd->hqk", apply_rope(queries), keys) / config.head_dim**0.5
    weights = np.exp(scores) * np.tri(row_count)
    return np.einsum("hqk,khd->qhd", weights / weights.sum(axis=-1, keepdims=True), values).reshape(row_count, -1)


def compile_attention(backend, config, slot_count=1, capacity=90):
    cache = ops.KvCache(config, 2, slot_count, capacity, backend)
    function = backend.compile(lambda qkv, cells, positions: ops.attention(qkv, cache, 1, cells, positions))
    return lambda qkv, slots, positions: function(
        qkv, np.int32(slots) * cache.capacity + np.int32(positions), np.int32(positions)
    )


@pytest.mark.parametrize(
    ("head_count", "kv_head_count", "head_dim"),
    [(12, 2, 128), (14, 2, 64), (2, 2, 32), (4, 1, 96), (4, 2, 16), (4, 2, 10)],
)
def test_attention_matches_numpy(backend, reference_backend, rng, head_count, kv_head_count, head_dim):
    config = ops.AttentionConfig(head_count, kv_head_count, head_dim, 1e6)
    qkv = sample_normal(rng, 83, (head_count + 2 * kv_head_count) * head_dim)

    for test_backend in (backend, reference_backend):
        run_attention = compile_attention(test_backend, config, slot_count=2)
        run_attention(sample_normal(rng, *qkv.shape), 0, range(83))  # another slot, which must not affect the result
        actual = np.vstack([run_attention(qkv[:70], 1, range(70)), run_attention(qkv[70:], 1, range(70, 83))])
        assert compute_relative_error(actual, compute_expected_attention(qkv, config)) < 1e-3  # the cache is float16


@pytest.mark.parametrize("thread_count", [2, 7])
@pytest.mark.parametrize("slots", [[0, 1], [1, 0]], ids=str)
def test_batched_decoding_is_bit_identical_to_prefilling_each_sequence(isa, backend, rng, thread_count, slots):
    config = ops.AttentionConfig(12, 2, 64, 1e4)
    first, second = sample_normal(rng, 40, 1024), sample_normal(rng, 20, 1024)
    run_attention = compile_attention(Backend(thread_count, instruction_set=isa), config, slot_count=2)
    run_attention(first[:39], slots[1], range(39))
    run_attention(second[:19], slots[0], range(19))

    batched = run_attention(np.stack([second[19], first[39]]), slots, [19, 39])

    np.testing.assert_array_equal(
        batched, [compile_attention(backend, config)(x, 0, range(len(x)))[-1] for x in (second, first)]
    )


def test_values_beyond_float16_stay_finite(backend, rng):
    actual = compile_attention(backend, ops.AttentionConfig(2, 1, 32, 1e4))(
        sample_normal(rng, 5, 128) * 1e6, 0, range(5)
    )

    assert np.isfinite(actual).all()


@pytest.mark.parametrize(("slot", "position"), [(0, 96), (1, 0), (0, -1)])
def test_a_position_outside_the_cache_raises_index_error(backend, rng, slot, position):
    with pytest.raises(IndexError, match="outside the KV cache"):
        compile_attention(backend, ops.AttentionConfig(2, 1, 32, 1e4))(sample_normal(rng, 1, 128), slot, [position])
