import numpy as np
import pytest

from audiopy.backend import Backend, ops
from support import compute_relative_error, sample_normal

TOLERANCES = {True: 0.025, False: 1e-3}  # int8 and float16
parametrize_quantized = pytest.mark.parametrize("quantized", [True, False])


def compute_expected_scores(queries, keys, head_count):
    queries, keys = (np.float64(x).reshape(len(x), head_count, -1) for x in (queries, keys))
    return np.einsum("qhd,khd->hqk", queries, keys) / keys.shape[2] ** 0.5


def compute_expected_output(queries, keys, values, head_count):
    scores = compute_expected_scores(queries, keys, head_count)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return np.einsum("hqk,khd->qhd", weights, values.reshape(len(values), head_count, -1)).reshape(len(queries), -1)


def run_full_attention(backend, qkv, head_count, quantized=True):
    return backend.compile(lambda x: ops.full_attention(x, head_count, quantized=quantized))(qkv)


@parametrize_quantized
def test_full_attention_matches_numpy_for_any_shape(backend, reference_backend, rng, quantized):
    for row_count in (1, 2, 15, 17, 48, 63, 64, 65, 200):
        head_count, head_dim = rng.integers(1, 4), rng.choice([16, 64, 80, 10])
        qkv = sample_normal(rng, row_count, 3 * head_count * head_dim)
        expected = compute_expected_output(*np.split(qkv, 3, axis=1), head_count)

        assert (
            compute_relative_error(run_full_attention(backend, qkv, int(head_count), quantized), expected)
            < TOLERANCES[quantized]
        )
        assert (
            compute_relative_error(run_full_attention(reference_backend, qkv, int(head_count), quantized), expected)
            < 1e-5
        )


def test_offsets_in_keys_and_values_do_not_reduce_precision(backend, rng):
    qkv, offsets = sample_normal(rng, 150, 192), 100 * sample_normal(rng, 192)
    offsets[:64] = 0

    actual = run_full_attention(backend, qkv + offsets, 1) - offsets[128:]

    assert compute_relative_error(actual, compute_expected_output(*np.split(qkv, 3, axis=1), 1)) < TOLERANCES[True]


def test_a_dominant_key_does_not_quantize_small_weights_to_zero(backend):
    queries, keys, values = np.zeros((3, 1500, 16), np.float32)
    queries[:, 0], keys[0, 0], values[1:] = 4, np.log(1499), 1  # half of the weight is the first key's

    actual = run_full_attention(backend, np.hstack([queries, keys, values]), 1)

    np.testing.assert_allclose(actual, 0.5, atol=0.02)


@pytest.mark.parametrize("magnitude", [0, 1e-20, 1e4])
def test_extreme_inputs_give_weighted_means_of_the_values(backend, rng, magnitude):
    qkv = sample_normal(rng, 70, 96) * np.float32([magnitude] * 64 + [1] * 32)

    actual = run_full_attention(backend, qkv, 2)

    assert (np.abs(actual) <= np.abs(qkv[:, 64:]).max(axis=0) + 0.05).all()


def test_full_attention_is_independent_of_thread_count(isa, rng):
    qkv = sample_normal(rng, 333, 384)

    np.testing.assert_array_equal(*(run_full_attention(Backend(n, instruction_set=isa), qkv, 2) for n in (1, 5)))


def create_filled_cache(backend, sequences, quantized):
    cache = ops.CrossAttentionCache(3, 32, 2, len(sequences), sequences.shape[1], backend, quantized=quantized)
    store_kv = backend.compile(lambda kv, slot: ops.store_cross_kv(kv, cache, 1, slot) or slot)
    for slot, kv in enumerate(sequences):
        store_kv(kv, np.int32([slot]))
    return cache


@parametrize_quantized
def test_each_row_attends_to_its_own_slot(backend, reference_backend, rng, quantized):
    sequences, queries = sample_normal(rng, 3, 77, 192), sample_normal(rng, 13, 96)
    slots = np.int32([2, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 0])
    pairs = [(query[None], *np.split(sequences[slot], 2, axis=1)) for query, slot in zip(queries, slots, strict=True)]
    expected = np.concatenate([compute_expected_output(*pair, 3) for pair in pairs])
    expected_scores = np.concatenate([compute_expected_scores(*pair[:2], 3)[2] for pair in pairs])

    for test_backend, tolerance in ((backend, TOLERANCES[quantized]), (reference_backend, 1e-5)):
        cache = create_filled_cache(test_backend, sequences, quantized)
        cross_attention = test_backend.compile(lambda q, s, cache=cache: ops.cross_attention(q, cache, 1, s))
        scores = test_backend.compile(lambda q, s, cache=cache: ops.cross_attention_scores(q, cache, 1, s, 2))(
            queries, slots
        )

        assert compute_relative_error(cross_attention(queries, slots), expected) < tolerance
        assert compute_relative_error(scores - scores[:, :1], expected_scores - expected_scores[:, :1]) < tolerance
        if test_backend is backend:
            np.testing.assert_array_equal(
                cross_attention(queries, slots)[5], cross_attention(queries[5:6], slots[5:6])[0]
            )


def test_a_slot_outside_the_cache_raises_index_error(backend, rng):
    cache = create_filled_cache(backend, sample_normal(rng, 2, 20, 192), quantized=True)

    with pytest.raises(IndexError, match="outside the cross-attention cache"):
        backend.compile(lambda q, s: ops.cross_attention(q, cache, 1, s))(sample_normal(rng, 1, 96), np.int32([2]))
