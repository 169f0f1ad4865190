"""Attention in ggml's built-in ops. Its cost depends on the sequences in use, not on the cache's capacity."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from audiopy.backend.ops.basic import cast, take_rows, view_rows
from audiopy.backend.tensor import Tensor

MASKED_SCORE = -1e30  # becomes -inf in float16, without any arithmetic on infinities
_MASK_PADDING_ROWS = 64  # CUDA reads a mask in whole tiles of rows, past its last row


class PaddedBatch:
    """Pads a batch whose row i belongs to slots[i] to `rows_per_slot` rows per slot, so one GEMM covers all slots."""

    def __init__(self, slots: Sequence[int]) -> None:
        self.slots = range(min(slots), max(slots) + 1)
        self.rows_per_slot = max(Counter(slots).values())
        next_indices = {slot: index * self.rows_per_slot for index, slot in enumerate(self.slots)}
        self._padded_indices = np.empty(len(slots), np.int32)
        for row, slot in enumerate(slots):
            self._padded_indices[row] = next_indices[slot]
            next_indices[slot] += 1
        self._source_rows = np.zeros(len(self.slots) * self.rows_per_slot, np.int32)  # padding repeats row 0
        self._source_rows[self._padded_indices] = np.arange(len(slots))
        self._is_identity = np.array_equal(self._source_rows, np.arange(len(slots)))

    def pad(self, x: Tensor) -> Tensor:
        """Rearrange the rows of `x` into the padded layout."""
        return x if self._is_identity else take_rows(x, x.graph.add_constant(self._source_rows))

    def pad_with_extra_rows(self, x: Tensor, extra_row_count: int) -> Tensor:
        """Rearrange the rows of `x` into the padded layout, followed by `extra_row_count` rows of padding."""
        return take_rows(x, x.graph.add_constant(np.pad(self._source_rows, (0, extra_row_count))))

    def unpad(self, x: Tensor) -> Tensor:
        """Restore the original rows from the padded `x`."""
        return x if self._is_identity else take_rows(x, x.graph.add_constant(self._padded_indices))

    def view_kv(self, x: Tensor, heads: range, head_dim: int, length: int, slot_stride: int) -> Tensor:
        """View `heads` in the first `length` rows of this batch's slots. `x` has `slot_stride` rows per slot."""
        return view_heads(x, heads, head_dim, self.slots, length, slot_stride)

    def view_queries(self, x: Tensor, heads: range, head_dim: int) -> Tensor:
        """Pad `x` and view its `heads` as (slots, heads, rows_per_slot, head_dim)."""
        return view_heads(self.pad(x), heads, head_dim, range(len(self.slots)), self.rows_per_slot, self.rows_per_slot)


def view_heads(x: Tensor, heads: range, head_dim: int, slots: range, length: int, slot_stride: int) -> Tensor:
    """Return a non-contiguous view of the matrix `x` with the shape (slots, heads, length, head_dim).

    Each row of `x` is a concatenation of heads, and each slot has `slot_stride` rows.
    """
    element_bytes: int = np.dtype(x.dtype).itemsize
    head_bytes, row_bytes = element_bytes * head_dim, element_bytes * x.shape[1]
    shape, offset = (
        (len(slots), len(heads), length, head_dim),
        slots.start * slot_stride * row_bytes + heads.start * head_bytes,
    )
    view = x.graph.native.view_4d(x.node, *reversed(shape), row_bytes, head_bytes, slot_stride * row_bytes, offset)
    return x.wrap_node(view, shape, x.dtype)


def build_causal_mask(positions: Tensor, batch: PaddedBatch, key_count: int) -> Tensor:
    """Return a mask over `key_count` keys that excludes those after each row's `positions` entry, padded to `batch`."""
    ggml = positions.graph.native
    query_positions = batch.pad_with_extra_rows(
        cast(positions, np.float32).reshape(positions.shape[0], 1), _MASK_PADDING_ROWS
    )
    padded_row_count = query_positions.shape[0]
    key_positions = query_positions.wrap_node(
        ggml.repeat_4d(ggml.arange(0, key_count, 1), key_count, padded_row_count, 1, 1), (padded_row_count, key_count)
    )
    mask = cast(key_positions.wrap_node(ggml.step((key_positions - query_positions).node)) * MASKED_SCORE, np.float16)
    return view_rows(mask, 0, padded_row_count - _MASK_PADDING_ROWS).reshape(
        len(batch.slots), 1, batch.rows_per_slot, key_count
    )


def compute_scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the unscaled (slots, heads, queries, keys) dot products of `queries` and `keys` from `view_heads`."""
    ggml = queries.graph.native
    scores = ggml.mul_mat(keys.node, ggml.cont(queries.node))
    return queries.wrap_node(scores, (*queries.shape[:3], keys.shape[2]))


def compute_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the (slots * queries, heads * head_dim) attention output of `queries`, `keys` and `values`.

    All three are from `view_heads`, and `mask` is added to the scores. It uses flash attention if the device supports
    these sizes.
    """
    graph, (slot_count, head_count, query_count, head_dim) = queries.graph, queries.shape
    ggml, scale, mask_node = graph.native, head_dim**-0.5, mask and mask.node
    node = None
    if graph.context.uses_fp16_attention:
        node = ggml.flash_attention(queries.node, _cast_to_fp16(keys), _cast_to_fp16(values), mask_node, scale)
    if node is None or not graph.supports_node(node):
        weights = ggml.soft_max_ext(compute_scores(queries, keys).node, mask_node, scale, 0.0)
        weighted_values = ggml.mul_mat(ggml.cont(ggml.permute(values.node, 1, 0, 2, 3)), weights)
        node = ggml.cont(ggml.permute(weighted_values, 0, 2, 1, 3))
    return queries.wrap_node(node, (slot_count, query_count, head_count, head_dim)).reshape(
        slot_count * query_count, head_count * head_dim
    )


def _cast_to_fp16(x: Tensor) -> Any:
    return (x if x.dtype is np.float16 else cast(x, np.float16)).node
