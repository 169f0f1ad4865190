"""Attention without a mask or positions: self-attention of a whole sequence, and cross-attention to cached sequences.

With `quantized`, the CPU kernels store keys and values as int8, and otherwise as float16.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from audiopy.backend import _native
from audiopy.backend.engine import Backend
from audiopy.backend.graph import Buffer
from audiopy.backend.lazy_memory import LazyMemory
from audiopy.backend.ops.attention import is_cpu_attention_supported, is_supported_head_dim
from audiopy.backend.ops.basic import cast, require_float_rows, require_indices, set_rows
from audiopy.backend.ops.ggml_attention import PaddedBatch, compute_attention, compute_scores, view_heads
from audiopy.backend.tensor import Array, Tensor, require


class CrossAttentionCache:
    """The keys and values of `layer_count` layers, for `slot_count` sequences of `length` positions each."""

    def __init__(
        self,
        head_count: int,
        head_dim: int,
        layer_count: int,
        slot_count: int,
        length: int,
        backend: Backend,
        *,
        quantized: bool,
    ) -> None:
        self.head_count, self.head_dim, self.slot_count, self.length = head_count, head_dim, slot_count, length
        self.has_kernel_layout = is_cpu_attention_supported(head_dim, backend)
        self._sizes = head_count, head_dim, length, quantized
        self._layer_count, self._backend, self._is_quantized = layer_count, backend, quantized
        if self.has_kernel_layout:
            slot_bytes = head_count * _native.CrossAttentionCache(*self._sizes, None).get_head_bytes()
            self._memory = LazyMemory((layer_count * slot_count, slot_bytes), np.uint8)
            self.stored = self._memory.array.reshape(layer_count, slot_count, slot_bytes)
        else:
            dtype = np.float16 if backend.context.uses_fp16_attention else np.float32
            shape = slot_count * length, 2 * head_count * head_dim
            self.buffers = [Buffer.zeros(backend.context, dtype, shape) for _ in range(layer_count)]

    def resize(self, slot_count: int, slots: Collection[int]) -> CrossAttentionCache:
        """Return a cache of `slot_count` slots with the contents of `slots` at the same indices.

        This cache, and every function compiled with it, is unusable afterwards, as with `KvCache.resize`.
        """
        kept_slots, slot_limit = sorted(set(slots)), min(self.slot_count, slot_count)
        require(
            all(0 <= slot < slot_limit for slot in kept_slots),
            f"cannot keep slots={kept_slots}: the two cross-attention caches have {slot_limit} slots in common",
        )
        layer_count, length = self._layer_count, self.length
        resized = CrossAttentionCache(
            self.head_count, self.head_dim, layer_count, slot_count, length, self._backend, quantized=self._is_quantized
        )
        if self.has_kernel_layout:
            ranges = [
                (layer * self.slot_count + slot, layer * slot_count + slot, 1)
                for layer in range(layer_count)
                for slot in kept_slots
            ]
            self._memory.move_to(resized._memory, ranges)
        else:
            for old_buffer, new_buffer in zip(self.buffers, resized.buffers, strict=True):
                for slot in kept_slots:
                    new_buffer.copy_from(old_buffer, slot * length, slot * length, length)
            self.buffers = []
        self.slot_count = 0
        return resized

    def to_native(self, x: Tensor, layer: int) -> Any:
        """Return `layer` as a kernel parameter. The graph of `x` keeps this cache alive."""
        x.graph.keep_alive(self)
        return _native.CrossAttentionCache(*self._sizes, self.stored[layer])

    def validate_slots(self, slots: Array) -> None:
        """Raise IndexError if any of `slots` is out of range."""
        if slots.min() < 0 or slots.max() >= self.slot_count:
            raise IndexError(f"slots {slots} are outside the cross-attention cache: slot_count={self.slot_count}")

    def get_valid_slots(self, slots: Array) -> tuple[int, ...]:
        """Validate `slots` and return them as a tuple."""
        self.validate_slots(slots)
        return tuple(slots.tolist())


def full_attention(qkv: Tensor, head_count: int, *, quantized: bool) -> Tensor:
    """Attend from every row of `qkv` to all rows. A row is the queries, keys and values of `head_count` heads."""
    row_count, head_dim = qkv.shape[0], qkv.shape[-1] // (3 * head_count)
    require_float_rows(qkv, 3 * head_count * head_dim)
    if qkv.graph.has_cpu_kernels and is_supported_head_dim(head_dim):
        node = qkv.graph.native.full_attention(
            qkv.node, _native.CrossAttentionCache(head_count, head_dim, row_count, quantized, None)
        )
        return qkv.wrap_node(node, (row_count, head_count * head_dim))
    head_ranges = (range(start, start + head_count) for start in range(0, 3 * head_count, head_count))
    return compute_attention(
        *(view_heads(qkv, head_range, head_dim, range(1), row_count, row_count) for head_range in head_ranges)
    )


def store_cross_kv(kv: Tensor, cache: CrossAttentionCache, layer: int, slot: Tensor) -> None:
    """Store `kv`, a sequence's concatenated keys and values, in `layer` of `cache`. `slot` holds one slot index."""
    require_float_rows(kv, 2 * cache.head_count * cache.head_dim)
    require_indices(slot)
    require(
        kv.shape[0] == cache.length and slot.shape == (1,),
        f"expected {cache.length} rows of kv and one slot, not {kv.shape[0]} rows and {slot.shape[0]} slots",
    )
    graph = kv.graph
    if cache.has_kernel_layout:
        graph.side_effects.append(
            kv.wrap_node(graph.native.store_cross_kv(kv.node, slot.node, cache.to_native(kv, layer)), (1,))
        )
    else:
        graph.specialize_on(cache.validate_slots, slot)
        positions = kv.wrap_node(graph.native.arange(0, cache.length, 1), (cache.length,))
        rows = graph.memoize((cache, slot), lambda: cast(positions + cast(slot, np.float32) * cache.length, np.int32))
        graph.side_effects.append(set_rows(graph.wrap_buffer(cache.buffers[layer]), rows, kv))


def cross_attention(queries: Tensor, cache: CrossAttentionCache, layer: int, slots: Tensor) -> Tensor:
    """Attend from row i of `queries` to the sequence in slots[i] of `layer` of `cache`."""
    _require_queries(queries, cache, slots)
    if cache.has_kernel_layout:
        return queries.wrap_node(
            queries.graph.native.cross_attention(queries.node, slots.node, cache.to_native(queries, layer))
        )
    batch, head_count = _get_padded_batch(cache, slots), cache.head_count
    keys, values = (
        _view_cached_heads(queries, cache, layer, batch, range(start, start + head_count)) for start in (0, head_count)
    )
    return batch.unpad(compute_attention(batch.view_queries(queries, range(head_count), cache.head_dim), keys, values))


def cross_attention_scores(queries: Tensor, cache: CrossAttentionCache, layer: int, slots: Tensor, head: int) -> Tensor:
    """Return the (rows, length) scores of `head` in `cross_attention` with the same arguments, before the softmax.

    They are defined only up to an additive constant for each row.
    """
    _require_queries(queries, cache, slots)
    require(0 <= head < cache.head_count, f"head {head} is out of range: head_count={cache.head_count}")
    graph, head_dim, row_count = queries.graph, cache.head_dim, queries.shape[0]
    if cache.has_kernel_layout:
        node = graph.native.cross_attention_scores(queries.node, slots.node, cache.to_native(queries, layer), head)
        return queries.wrap_node(node, (row_count, cache.length))
    batch, heads = _get_padded_batch(cache, slots), range(head, head + 1)
    raw_scores = compute_scores(
        batch.view_queries(queries, heads, head_dim), _view_cached_heads(queries, cache, layer, batch, heads)
    )
    return batch.unpad(raw_scores.reshape(len(batch.slots) * batch.rows_per_slot, cache.length)) * float(head_dim**-0.5)


def _get_padded_batch(cache: CrossAttentionCache, slots: Tensor) -> PaddedBatch:
    slot_values = slots.graph.specialize_on(cache.get_valid_slots, slots)
    return slots.graph.memoize(slot_values, lambda: PaddedBatch(slot_values))


def _view_cached_heads(
    queries: Tensor, cache: CrossAttentionCache, layer: int, batch: PaddedBatch, heads: range
) -> Tensor:
    stored = queries.graph.wrap_buffer(cache.buffers[layer])
    return batch.view_kv(stored, heads, cache.head_dim, cache.length, cache.length)


def _require_queries(queries: Tensor, cache: CrossAttentionCache, slots: Tensor) -> None:
    require_float_rows(queries, cache.head_count * cache.head_dim)
    require_indices(slots)
    require(
        slots.shape[0] == queries.shape[0],
        f"each of {queries.shape[0]} rows needs one slot, not {slots.shape[0]} in total",
    )
