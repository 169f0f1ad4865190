import sys
from pathlib import Path

import numpy as np
import pytest

from audiopy.backend import Backend, ops
from support import sample_normal

CONFIG = ops.AttentionConfig(4, 2, 32, 1e4)
QKV_WIDTH = 256


@pytest.fixture(params=["cpu", "device"])
def any_backend(request, device):
    return Backend(1, device if request.param == "device" else None)


def run_attention(backend, cache, qkv, slot, start):
    """Append the rows of `qkv` to `slot` from position `start`, in both layers."""
    positions = np.arange(start, start + len(qkv), dtype=np.int32)
    function = backend.compile(
        lambda x, *indices: ops.attention(x, cache, 0, *indices) + ops.attention(x * 2, cache, 1, *indices)
    )
    return function(qkv, slot * cache.capacity + positions, positions)


@pytest.mark.parametrize(("slot_count", "capacity"), [(6, 900), (3, 50), (4, 300)])
def test_resized_kv_cache_continues_each_sequence(any_backend, rng, slot_count, capacity):
    lengths = [33, 0, 16]
    cache, original = (ops.KvCache(CONFIG, 2, 4, 300, any_backend) for _ in range(2))
    for slot in range(4):
        qkv = sample_normal(rng, 40, QKV_WIDTH)
        for target in (cache, original):
            run_attention(any_backend, target, qkv, slot, 0)

    resized = cache.resize(slot_count, capacity, lengths)

    assert resized.slot_count == slot_count
    assert capacity <= resized.capacity < capacity + 256
    for slot, length in enumerate(lengths):
        qkv = sample_normal(rng, 3, QKV_WIDTH)
        actual, expected = (run_attention(any_backend, target, qkv, slot, length) for target in (resized, original))
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("lengths", [[257], [0, 0, 1], [-1]], ids=str)
def test_kv_cache_rejects_lengths_that_do_not_fit(any_backend, lengths):
    cache = ops.KvCache(CONFIG, 2, 4, 512, any_backend)

    with pytest.raises(ValueError, match=f"length={lengths[-1]} in slot {len(lengths) - 1}"):
        cache.resize(2, 256, lengths)

    assert cache.resize(2, 256, [256, 0, 0, 0]).slot_count == 2


def read_memory_status(field):
    """A field of /proc/self/status, in bytes."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) << 10


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_kv_cache_resize_does_not_double_peak_memory():
    cache = ops.KvCache(ops.AttentionConfig(8, 8, 128), 8, 2, 2048, Backend(1))
    cache.stored[:] = 1
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    initial_bytes = read_memory_status("VmRSS")

    resized = cache.resize(4, 8192, [2048, 2048])

    assert read_memory_status("VmHWM") - initial_bytes < cache.stored.nbytes // 4
    assert resized.stored[512:640].view(np.uint16).min() == np.float16(1).view(np.uint16)


@pytest.mark.parametrize("quantized", [True, False])
@pytest.mark.parametrize("slot_count", [3, 7])
def test_resized_cross_attention_cache_keeps_the_requested_slots(any_backend, rng, quantized, slot_count):
    cache = ops.CrossAttentionCache(2, 32, 2, 4, 70, any_backend, quantized=quantized)
    for layer in range(2):
        store = any_backend.compile(lambda kv, slot, layer=layer: ops.store_cross_kv(kv, cache, layer, slot) or slot)
        for slot in range(4):
            store(sample_normal(rng, 70, 128), np.int32([slot]))
    queries = sample_normal(rng, 2, 64)

    def run_cross_attention(target):
        function = any_backend.compile(
            lambda x, slots: ops.cross_attention(ops.cross_attention(x, target, 0, slots), target, 1, slots)
        )
        return function(queries, np.int32([0, 2]))

    expected = run_cross_attention(cache)
    with pytest.raises(ValueError, match=r"slots=\[4\]"):
        cache.resize(slot_count, [4])
    resized = cache.resize(slot_count, [2, 0])

    assert resized.slot_count == slot_count
    np.testing.assert_array_equal(run_cross_attention(resized), expected)
