"""Causal self-attention with optional RoPE, over a KV cache that holds several sequences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from audiopy.backend import _native
from audiopy.backend.engine import Backend
from audiopy.backend.graph import Buffer
from audiopy.backend.lazy_memory import LazyMemory
from audiopy.backend.ops import cuda
from audiopy.backend.ops.basic import require_float_rows, require_indices, set_rows
from audiopy.backend.ops.ggml_attention import PaddedBatch, build_causal_mask, compute_attention
from audiopy.backend.tensor import Array, Tensor, require
from audiopy.formats.tensors import Floats

_BLOCK_PADDING = 2048  # elements; keeps one layer's blocks from mapping to the same CPU cache sets
_KEY_COUNT_MULTIPLE = 256  # ggml's fastest CUDA attention kernels need a multiple of this many keys


@dataclass(frozen=True)
class AttentionConfig:
    """The counts of query heads and KV heads, their dimension, and the RoPE base, or None for no RoPE."""

    head_count: int
    kv_head_count: int
    head_dim: int
    rope_base: float | None = None


class KvCache:
    """Keys and values for `slot_count` sequences of up to `capacity` positions, normally in float16.

    Position p of slot s is cell s * capacity + p, where the attribute `capacity` is rounded up to a block size. In the
    CPU kernels' layout, memory becomes resident only when cells are written.
    """

    def __init__(
        self, config: AttentionConfig, layer_count: int, slot_count: int, capacity: int, backend: Backend
    ) -> None:
        self.config = config
        self.slot_count = slot_count
        self._layer_count, self._backend = layer_count, backend
        self.has_kernel_layout = is_cpu_attention_supported(config.head_dim, backend)
        self.capacity = capacity + -capacity % (_native.CACHE_BLOCK if self.has_kernel_layout else _KEY_COUNT_MULTIPLE)
        cell_count = slot_count * self.capacity
        if not self.has_kernel_layout:
            context, width = backend.context, config.kv_head_count * config.head_dim
            dtype = np.float32 if context.float32_cache else np.float16
            self.buffers = [
                [Buffer.zeros(context, dtype, (cell_count, width)) for _ in range(layer_count)] for _ in "kv"
            ]
            return
        # All layers of a block of cells are contiguous, so that a sequence occupies few huge pages. A head's values
        # follow its keys, so that both are read sequentially.
        block_shape = (layer_count, config.kv_head_count, 2, _native.CACHE_BLOCK, config.head_dim)
        self._memory = LazyMemory(
            (cell_count // _native.CACHE_BLOCK, math.prod(block_shape) + _BLOCK_PADDING), np.float16
        )
        self.stored = self._memory.array[:, :-_BLOCK_PADDING].reshape(-1, *block_shape)

    def write(self, slot: int, keys: Floats, values: Floats) -> None:
        """Fill the first positions of `slot` from `keys`, which already have RoPE applied, and `values`.

        Both have the shape (layers, positions, kv_heads, head_dim).
        """
        layer_count, length, kv_head_count, head_dim = keys.shape
        require(
            length <= self.capacity and 0 <= slot < self.slot_count,
            f"length={length} in slot {slot} does not fit: slot_count={self.slot_count}, capacity={self.capacity}",
        )
        start, block_size = slot * self.capacity, _native.CACHE_BLOCK
        for index, source in enumerate((keys, values)):
            if not self.has_kernel_layout:
                for buffer, rows in zip(self.buffers[index], source, strict=True):
                    buffer.write(rows.astype(buffer.dtype), start)
                continue
            blocks = np.pad(source, [(0, 0), (0, -length % block_size), (0, 0), (0, 0)]).reshape(
                layer_count, -1, block_size, kv_head_count, head_dim
            )
            blocks = blocks.transpose((1, 0, 3, 2, 4) if index else (1, 0, 3, 4, 2))
            self.stored[start // block_size :][: len(blocks), :, :, index] = blocks.reshape(
                -1, layer_count, kv_head_count, block_size, head_dim
            )

    def copy(self, source: int, destination: int, length: int) -> None:
        """Copy the first `length` positions of slot `source` to slot `destination`."""
        if self.has_kernel_layout:
            slots = self.stored.reshape(self.slot_count, -1, *self.stored.shape[1:])
            block_count = -(-length // _native.CACHE_BLOCK)
            slots[destination, :block_count] = slots[source, :block_count]
        else:
            for buffer in chain(*self.buffers):
                buffer.copy_from(buffer, source * self.capacity, destination * self.capacity, length)

    def resize(self, slot_count: int, capacity: int, lengths: Sequence[int]) -> KvCache:
        """Return a cache of `slot_count` slots and `capacity` with the first `lengths[slot]` positions of each slot.

        This cache, and every function compiled with it, is unusable afterwards. On the CPU its pages are released
        during the copy. On a device its buffers are freed with the last graph that refers to them.
        """
        resized = KvCache(self.config, self._layer_count, slot_count, capacity, self._backend)
        slot_limit, max_length = min(self.slot_count, slot_count), min(self.capacity, resized.capacity)
        nonempty_slots = [(slot, length) for slot, length in enumerate(lengths) if length]
        for slot, length in nonempty_slots:
            require(
                slot < slot_limit and 0 < length <= max_length,
                f"cannot keep length={length} in slot {slot}: "
                f"the two KV caches have {slot_limit} slots and {max_length} positions in common",
            )
        ranges = [(slot * self.capacity, slot * resized.capacity, length) for slot, length in nonempty_slots]
        if self.has_kernel_layout:
            block_size = _native.CACHE_BLOCK
            block_ranges = [
                (source // block_size, target // block_size, -(-count // block_size))
                for source, target, count in ranges
            ]
            self._memory.move_to(resized._memory, block_ranges)
        else:
            for old_buffer, new_buffer in zip(chain(*self.buffers), chain(*resized.buffers), strict=True):
                for cell_range in ranges:
                    new_buffer.copy_from(old_buffer, *cell_range)
            self.buffers = []
        self.slot_count = 0
        return resized

    def get_kv_extent(self, cells: Array, positions: Array) -> tuple[tuple[int, ...], int]:
        """Validate `cells` against `positions`, and return each row's slot and a key count that covers all rows."""
        slots, offsets = np.divmod(cells, self.capacity)
        if slots.min() < 0 or slots.max() >= self.slot_count or (offsets != positions).any():
            raise IndexError(
                f"cells {cells} at positions {positions} are outside the KV cache: "
                f"slot_count={self.slot_count}, capacity={self.capacity}"
            )
        return tuple(slots.tolist()), (int(positions.max()) // _KEY_COUNT_MULTIPLE + 1) * _KEY_COUNT_MULTIPLE

    @cached_property
    def rope_table(self) -> Floats:
        """For each position, the cosines and then the sines of its RoPE angles."""
        half, base = self.config.head_dim // 2, self.config.rope_base
        angles = np.arange(self.capacity)[:, None] * (base ** (-np.arange(half) / half) if base else np.zeros(half))
        return np.concatenate([np.cos(angles), np.sin(angles)], axis=1, dtype=np.float32)


def is_supported_head_dim(head_dim: int) -> bool:
    """Whether the CPU attention kernels support `head_dim`."""
    return bool(head_dim % _native.WIDTH_MULTIPLE == 0 and head_dim <= _native.MAX_HEAD_DIM)


def is_cpu_attention_supported(head_dim: int, backend: Backend) -> bool:
    """Whether `backend` uses the CPU kernels for cached attention with `head_dim`."""
    return is_supported_head_dim(head_dim) and backend.context.device is None and not backend.context.float32_cache


def attention(qkv: Tensor, cache: KvCache, layer: int, cells: Tensor, positions: Tensor) -> Tensor:
    """Store each row's key and value in `layer` of `cache`, and attend over the row's sequence up to its position.

    `cells` and `positions` have one entry for each row of `qkv`, which is the concatenated queries, keys and values.
    RoPE pairs element i of a head with i + head_dim / 2.
    """
    config = cache.config
    require(
        config.head_count % config.kv_head_count == 0 and config.head_dim % 2 == 0,
        f"heads must be a multiple of kv_heads, and head_dim must be even: {config}",
    )
    require_float_rows(qkv, (config.head_count + 2 * config.kv_head_count) * config.head_dim)
    for indices in (cells, positions):
        require_indices(indices)
        require(
            indices.shape[0] == qkv.shape[0],
            f"each of {qkv.shape[0]} rows needs one cell and one position, not {indices.shape[0]} in total",
        )
    if not cache.has_kernel_layout:
        return _build_device_attention(qkv, cache, layer, cells, positions)
    qkv.graph.keep_alive(cache)
    stored = cache.stored[:, layer]
    node = qkv.graph.native.attention(qkv.node, cells.node, positions.node, config.head_count, stored, cache.rope_table)
    return qkv.wrap_node(node, (qkv.shape[0], config.head_count * config.head_dim))


def _build_device_attention(qkv: Tensor, cache: KvCache, layer: int, cells: Tensor, positions: Tensor) -> Tensor:
    graph, ggml, config = qkv.graph, qkv.graph.native, cache.config
    (row_count, width), head_dim = qkv.shape, config.head_dim
    slots, key_count = graph.specialize_on(cache.get_kv_extent, cells, positions)
    if cuda.supports_attention(graph, slots, key_count, head_dim, config.head_count // config.kv_head_count):
        buffers = (graph.wrap_buffer(buffers[layer]).node for buffers in cache.buffers)
        node = ggml.cuda_attention(
            qkv.node, cells.node, positions.node, *buffers, config.head_count, head_dim, config.rope_base or 0
        )
        return qkv.wrap_node(node, (row_count, config.head_count * head_dim))
    batch = graph.memoize(slots, lambda: PaddedBatch(slots))

    def select_heads(start_head: int, head_count: int, has_rope: bool) -> Tensor:
        """Return `head_count` heads of `qkv` from `start_head`. It is a view unless RoPE is applied."""
        offset, row_bytes = 4 * start_head * head_dim, 4 * width
        if not (has_rope and config.rope_base):
            return qkv.wrap_node(
                ggml.view_2d(qkv.node, head_count * head_dim, row_count, row_bytes, offset),
                (row_count, head_count * head_dim),
            )
        view = ggml.view_4d(
            qkv.node, head_dim, head_count, row_count, 1, 4 * head_dim, row_bytes, row_count * row_bytes, offset
        )
        rotated = qkv.wrap_node(
            ggml.rope_neox(view, positions.node, config.rope_base), (row_count, head_count, head_dim)
        )
        return rotated.reshape(row_count, head_count * head_dim)

    def store_and_view(index: int) -> Tensor:
        new_rows = select_heads(
            config.head_count + index * config.kv_head_count, config.kv_head_count, has_rope=index == 0
        )
        stored = set_rows(graph.wrap_buffer(cache.buffers[index][layer]), cells, new_rows)
        return batch.view_kv(stored, range(config.kv_head_count), head_dim, key_count, cache.capacity)

    queries = batch.view_queries(
        select_heads(0, config.head_count, has_rope=True) if config.rope_base else qkv,
        range(config.head_count),
        head_dim,
    )
    mask = graph.memoize((positions, batch), lambda: build_causal_mask(positions, batch, key_count))
    return batch.unpad(compute_attention(queries, store_and_view(0), store_and_view(1), mask))
