import gc
import weakref

import numpy as np
import pytest
from gguf import GGMLQuantizationType, dequantize

from audiopy import OptionError
from audiopy.backend import Backend, Weight, ops
from audiopy.backend.device_weights import convert_to_ggml_weight, get_ggml_type
from audiopy.backend.graph import Buffer
from audiopy.formats.tensors import BF16, F16, F32, GGML_TENSOR_TYPES, I2_S, I8_R, I8_S, Q4_0, Q6_K, Q8_0
from backend.test_attention import compile_attention, compute_expected_attention
from backend.test_cross_attention import compute_expected_output, create_filled_cache, run_full_attention
from support import compute_relative_error, sample_normal

TQ2_0 = GGML_TENSOR_TYPES[GGMLQuantizationType.TQ2_0]
FLOAT16_ROUNDING_ERROR = 2.0**-11
FLOAT16_ACCUMULATION_ERROR = 5e-3  # flash attention accumulates in float16


def sample_integers(rng, weight_type, *shape):
    return rng.integers(-1, 2, shape) if weight_type in (I2_S, TQ2_0) else rng.integers(-128, 128, shape)


@pytest.fixture
def uploads(monkeypatch):
    """Weak references to the buffers that have been written to."""
    references, write = [], Buffer.write
    monkeypatch.setattr(Buffer, "write", lambda self, *rest: (references.append(weakref.ref(self)), write(self, *rest)))
    return references


@pytest.mark.parametrize(("weight_type", "expected_type"), [(I8_S, Q8_0), (I8_R, Q8_0), (I2_S, Q4_0), (TQ2_0, Q8_0)])
def test_conversion_loses_precision_only_in_the_scale(make_weight, rng, weight_type, expected_type):
    stored = make_weight(sample_integers(rng, weight_type, 5, 512), weight_type, 0.0123).stored

    converted = convert_to_ggml_weight(stored, get_ggml_type(stored, is_lookup_table=False))

    assert converted.type is expected_type
    values = dequantize(converted.rows.reshape(5, -1), GGMLQuantizationType[expected_type.name])
    np.testing.assert_allclose(values * converted.factor, stored.to_floats(), rtol=FLOAT16_ROUNDING_ERROR)


def test_ternary_weights_span_the_range_of_their_nibbles(make_weight, rng):
    blocks = convert_to_ggml_weight(make_weight(sample_integers(rng, I2_S, 5, 512), I2_S).stored, Q4_0).rows[:, :, 2:]

    assert np.unique([blocks & 15, blocks >> 4]).tolist() == [8 - 7, 8, 8 + 7]


@pytest.mark.parametrize("scale", [1e-9, 0.02, 1e6])
@pytest.mark.parametrize(
    "weight_type", [I8_S, I2_S, I8_R, TQ2_0, Q4_0, Q8_0, Q6_K, F16, BF16, F32], ids=lambda k: k.name
)
def test_every_type_can_be_multiplied_and_looked_up(portable, make_weight, rng, weight_type, scale):
    weight, ids = make_weight(sample_integers(rng, weight_type, 40, 256), weight_type, scale), np.int32([39, 0, 7])
    values = np.float64(weight.stored.to_floats())

    rows = portable.compile(lambda ids: ops.embedding(weight, ids))(ids)

    assert compute_relative_error(rows, values[ids]) < FLOAT16_ROUNDING_ERROR
    for x in (sample_normal(rng, 1, 256), sample_normal(rng, 70, 256)):
        actual = portable.compile(lambda x: ops.linear(x, ops.LinearWeights(weight)))(x)
        assert compute_relative_error(actual, x @ values.T) < 0.01  # ggml quantizes x to int8


def test_k_quantized_tables_get_a_type_that_cuda_can_look_up(make_weight, rng):
    stored = make_weight(sample_normal(rng, 4, 256), Q6_K).stored

    assert (get_ggml_type(stored, is_lookup_table=True), get_ggml_type(stored, is_lookup_table=False)) == (F16, Q6_K)


def test_rows_that_are_not_whole_blocks_become_floats(portable, make_weight, rng):
    values, x = sample_integers(rng, I8_S, 8, 48), sample_normal(rng, 3, 48)
    layer = ops.LinearWeights(make_weight(values, I8_S, 0.5))

    assert (
        compute_relative_error(portable.compile(lambda x: ops.linear(x, layer))(x), x @ values.T / 2)
        < FLOAT16_ROUNDING_ERROR
    )


def test_a_device_computes_from_its_own_copies(portable, make_weight, rng):
    layer, x = (
        ops.LinearWeights(make_weight(sample_normal(rng, 8, 32), F32), sample_normal(rng, 8)),
        sample_normal(rng, 2, 32),
    )
    function = portable.compile(lambda x: ops.linear(x, layer))
    before = function(x)

    layer.bias[:] = np.nan
    with layer.weight.stored.storage.path.open("r+b") as file:
        file.write(bytes(8 * 32 * 4))

    assert not layer.weight.stored.to_floats().any()
    np.testing.assert_array_equal(function(x), before)


def test_conv_state_stays_on_the_device_and_can_be_reset(portable, make_weight):
    layer, state = ops.LinearWeights(make_weight(np.ones((1, 1, 3)), F32)), ops.ConvState(2, 1)
    function, x = portable.compile(lambda x: ops.causal_conv(x, layer, 1, state)), np.float32([[1], [2]])

    sums = [function(x), function(x)]
    assert not state.host_array.any()
    state.reset()

    assert np.ravel([*sums, function(x)]).tolist() == [1, 3, 4, 5, 1, 3]


def test_sessions_share_one_upload_that_is_freed_with_the_model(device, make_weight, rng, uploads):
    table, bias = make_weight(sample_integers(rng, I8_S, 8, 32), I8_S), sample_normal(rng, 8)
    tied = ops.LinearWeights(Weight(table.stored), bias)
    gc.disable()
    try:
        for row_count in (1, 2):
            function = Backend(1, device).compile(lambda ids, t=table, h=tied: ops.linear(ops.embedding(t, ids), h))
            function(np.zeros(row_count, np.int32))
        assert [buffer().shape for buffer in uploads] == [(8, 32), (8,)]

        del function, table, bias, tied

        assert [buffer() for buffer in uploads] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "invalid_op",
    [
        lambda x: x.graph.native.wrap_host_memory(0, (4,), np.zeros(4, np.float32)),
        lambda x: x.graph.native.centered_im2col(x.node, 3, 1),
    ],
)
def test_a_device_rejects_host_memory_and_cpu_kernels(portable, rng, invalid_op):
    with pytest.raises(RuntimeError, match="a device cannot"):
        portable.compile(invalid_op)(sample_normal(rng, 4, 4))


def test_an_unsupported_node_raises_instead_of_aborting(portable, device, rng):
    function = portable.compile(lambda x: x.wrap_node(x.graph.native.cast(x.node, GGMLQuantizationType.IQ2_XXS)))

    with pytest.raises(OptionError, match=rf"{device} cannot run .* CPY from f32 .*to iq2_xxs"):
        function(sample_normal(rng, 1, 256))


def test_a_buffer_rejects_out_of_range_writes_and_oversized_allocations(portable):
    with pytest.raises(IndexError, match="exceed the buffer of 32 bytes"):
        Buffer(portable.context, np.float32, (4, 2)).write(np.zeros((2, 2), np.float32), 3)
    with pytest.raises(MemoryError):
        Buffer(portable.context, np.float32, (1 << 30, 1 << 28))


@pytest.mark.parametrize(("head_count", "kv_head_count", "head_dim"), [(12, 2, 128), (14, 2, 64), (4, 2, 10)])
def test_rows_in_any_slots_and_order_attend_to_their_own_sequence(portable, rng, head_count, kv_head_count, head_dim):
    config = ops.AttentionConfig(head_count, kv_head_count, head_dim, 1e6)
    first, second, other = sample_normal(rng, 3, 70, (head_count + 2 * kv_head_count) * head_dim)
    run_attention = compile_attention(portable, config, slot_count=4)
    run_attention(other, 2, range(70))
    run_attention(second[:19], 3, range(19))

    prefilled = run_attention(first[:68], 1, range(68))
    mixed = run_attention(np.stack([first[68], second[19], first[69]]), [1, 3, 1], [68, 19, 69])

    assert (
        compute_relative_error(np.vstack([prefilled, mixed[::2]]), compute_expected_attention(first, config))
        < FLOAT16_ACCUMULATION_ERROR
    )
    assert compute_relative_error(mixed[1], compute_expected_attention(second, config)[19]) < FLOAT16_ACCUMULATION_ERROR


def test_attention_reads_only_the_key_blocks_in_use(portable, rng):
    config, traces = ops.AttentionConfig(2, 1, 64, 1e4), []
    cache, qkv = ops.KvCache(config, 1, 2, 4096, portable), sample_normal(rng, 260, 256)
    for slot, valid_length in ((0, 0), (1, 512)):  # reading a NaN would corrupt the result, even if masked
        keys = np.zeros((1, 4096, 1, 64), np.float32)
        keys[:, valid_length:] = np.nan
        cache.write(slot, keys, keys)
    function = portable.compile(lambda *inputs: traces.append(1) or ops.attention(inputs[0], cache, 0, *inputs[1:]))

    parts = np.split(np.arange(260, dtype=np.int32), range(252, 260))
    actual = np.vstack([function(qkv[part], part + 4096, part) for part in parts])

    assert compute_relative_error(actual, compute_expected_attention(qkv, config)) < FLOAT16_ACCUMULATION_ERROR
    assert len(traces) == 3  # the prefill, and the steps before and after position 256


@pytest.mark.parametrize(("slot", "position"), [(0, 256), (1, 0), (0, -1)])
def test_a_position_outside_the_cache_raises_index_error(portable, rng, slot, position):
    run_attention = compile_attention(portable, ops.AttentionConfig(2, 1, 32, 1e4))
    run_attention(sample_normal(rng, 1, 128), 0, [0])

    with pytest.raises(IndexError, match="outside the KV cache"):
        run_attention(sample_normal(rng, 1, 128), slot, [position])


def test_unmasked_attention_matches_numpy(portable, rng):
    sequences, queries, slots = sample_normal(rng, 3, 77, 192), sample_normal(rng, 4, 96), np.int32([2, 0, 2, 2])
    cache, qkv = create_filled_cache(portable, sequences, quantized=True), sample_normal(rng, 150, 384)
    cross_attention = portable.compile(lambda q, s: ops.cross_attention(q, cache, 1, s))
    expected = [
        compute_expected_output(q[None], *np.split(sequences[s], 2, axis=1), 3)[0]
        for q, s in zip(queries, slots, strict=True)
    ]

    assert compute_relative_error(cross_attention(queries, slots), np.stack(expected)) < FLOAT16_ACCUMULATION_ERROR
    assert (
        compute_relative_error(
            run_full_attention(portable, qkv, 2), compute_expected_output(*np.split(qkv, 3, axis=1), 2)
        )
        < FLOAT16_ACCUMULATION_ERROR
    )
    with pytest.raises(IndexError, match="outside the cross-attention cache"):
        cross_attention(queries, slots + 1)
