"""Ops on vocabulary-sized tables, which keep the tables out of resident memory."""

from typing import Any

import numpy as np

from audiopy.backend import _native
from audiopy.backend.device_weights import load_ggml_matrix
from audiopy.backend.graph import ExecutionContext, Graph
from audiopy.backend.ops.basic import cast, concatenate, require_float_rows, require_indices, take_rows, view_rows
from audiopy.backend.ops.linear import LinearWeights, linear
from audiopy.backend.quantized_lm_head import load_quantized_lm_head
from audiopy.backend.tensor import Tensor, require
from audiopy.backend.weights import Weight
from audiopy.formats.tensors import F16, Floats, MappedFile

_MASK_PENALTY = 2.0**100
_CODE_BLOCK_SIZE = 128  # columns whose codes are packed together


def embedding(table: Weight, ids: Tensor) -> Tensor:
    """Return table[ids] as float32. The caller ensures that `ids` are in range."""
    require_indices(ids)
    graph, width = ids.graph, table.shape[1]
    if not graph.has_cpu_kernels or table.type.ggml_id is None:
        matrix, factor = load_ggml_matrix(graph, table, is_lookup_table=True)
        return take_rows(matrix, ids) * factor
    node = graph.native.read_file_rows(_to_file_rows(graph, table), table.type.ggml_id, width, ids.node)
    return ids.wrap_node(node, (ids.shape[0], width))


def supports_fast_argmax(weight: Weight, context: ExecutionContext) -> bool:
    """Whether `argmax_linear` with `weight` in `context` costs much less than computing all logits."""
    row_count, column_count = weight.shape
    is_supported = row_count % _native.WIDTH_MULTIPLE == 0 and column_count % _CODE_BLOCK_SIZE == 0
    return context.device is None and weight.type is F16 and is_supported


def argmax_linear(x: Tensor, weight: Weight) -> Tensor:
    """Return the index of the largest output of `linear(x, LinearWeights(weight))` for each row of `x`.

    For a float16 `weight`, a 4-bit copy selects the candidate rows, and only those are read in float16.
    """
    graph = x.graph
    require_float_rows(x, weight.shape[1])
    if supports_fast_argmax(weight, graph.context):
        lm_head = weight.get_or_compute(
            "quantized LM head", lambda: load_quantized_lm_head(weight.stored, graph.context.engine)
        ).to_native()
        node = graph.native.argmax_rows(x.node, lm_head, _to_file_rows(graph, weight))
    else:
        node = graph.native.argmax(linear(x, LinearWeights(weight)).node)
    return x.wrap_node(node, x.shape[:1], np.int32)


def summarize_ranges(logits: Tensor, bounds: Tensor, is_allowed: Floats) -> Tensor:
    """For each of two id ranges and each row of `logits`, return the argmax, its probability and the range's total.

    `bounds` is (start and stop, 2 ranges, rows) with start <= stop, and the result is (2 ranges, rows, 3). The softmax
    is over the ids that are in one of the ranges and have 1, not 0, in `is_allowed`.
    """
    ggml, (row_count, vocab_size) = logits.graph.native, logits.shape
    require(bounds.shape == (2, 2, row_count), f"bounds has shape {bounds.shape}, but there are {row_count} rows")
    range_count = 2 * row_count
    limits = cast(bounds, np.float32).reshape(2 * range_count, 1)
    ids = ggml.repeat_4d(ggml.arange(0.5, vocab_size, 1), vocab_size, 2 * range_count, 1, 1)
    is_past = logits.wrap_node(ggml.step(ggml.sub(ids, limits.node)), (2 * range_count, vocab_size))
    is_inside = (view_rows(is_past, 0, range_count) - view_rows(is_past, range_count, range_count)) * is_allowed
    is_in_either = view_rows(is_inside, 0, row_count) + view_rows(is_inside, row_count, row_count)
    masked = logits + logits.wrap_node(ggml.scale_bias(is_in_either.node, _MASK_PENALTY, -_MASK_PENALTY))
    probabilities = is_inside.reshape(2, row_count, vocab_size) * masked.wrap_node(
        ggml.soft_max_ext(masked.node, None, 1, 0)
    )
    best_ids = logits.wrap_node(
        ggml.argmax(probabilities.reshape(range_count, vocab_size).node), (range_count,), np.int32
    ).reshape(range_count, 1)
    max_probabilities = ggml.get_rows(probabilities.reshape(range_count, vocab_size, 1).node, best_ids.node)
    columns = [
        logits.wrap_node(node, (range_count,)).reshape(range_count, 1)
        for node in (max_probabilities, ggml.sum_rows(probabilities.node))
    ]
    return concatenate([cast(best_ids, np.float32), *columns], axis=1).reshape(2, row_count, 3)


def _to_file_rows(graph: Graph, table: Weight) -> Any:
    graph.keep_alive(table)
    stored = table.stored
    assert isinstance(stored.storage, MappedFile), "tables are never rearranged"
    return _native.FileRows(stored.storage.descriptor, stored.offset, stored.rows.shape[1], table.shape[0])
