"""Runs any decoder on several sequences, each in a slot of its KV cache."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import batched, pairwise
from typing import Any, Protocol

import numpy as np

from audiopy.backend import Backend, Tensor, ops
from audiopy.backend.compiled import CompiledFunction
from audiopy.backend.tensor import Array
from audiopy.formats.tensors import Floats
from audiopy.generation.batch_layout import (
    BatchLayout,
    ForwardRequest,
    Prompt,
    concatenate_requests,
    get_padded_length,
    pad_to_slots,
)
from audiopy.generation.encoder_runner import EncoderRunner
from audiopy.generation.kv_slots import KvSlots
from audiopy.generation.outputs import HIDDEN, LOGITS, Output, OutputHead, OutputKind, build_head_inputs
from audiopy.generation.steps import Operation, Stage, Steps
from audiopy.modules import AttentionState, LinearModule

_CPU_PREFILL_ROWS = 384  # bounds the arena; more rows in one pass would be no faster
_DEVICE_PREFILL_ROWS = 2048  # of one sequence in a pass
_DEVICE_BATCH_ROWS = 4096  # of all sequences in a pass
_PLACEHOLDER = Prompt((0,))


class DecoderStack(Protocol):
    """Causal layers that map embeddings to hidden states."""

    context_length: int

    def create_kv_cache(self, slot_count: int, capacity: int, backend: Backend) -> ops.KvCache: ...

    def __call__(self, x: Tensor, state: AttentionState, output_rows: Tensor) -> Tensor:
        """The final hidden states of the rows `output_rows` of `x`."""
        ...


class LanguageModel(DecoderStack, Protocol):
    """A stack with a vocabulary."""

    vocab_size: int
    lm_head: LinearModule

    def embed_tokens(self, ids: Tensor, positions: Tensor) -> Tensor: ...


class DecoderRunner[Model: DecoderStack]:
    """The graphs and the KV cache of one decoder. It is not thread-safe.

    Args:
        model: The decoder. Methods that take token ids need a `LanguageModel`.
        backend: Runs the graphs.
        encoder: The runner whose cache `model` attends to, if it has cross-attention.
        min_capacity: Positions to reserve for each sequence, where growing in mid-stream would cause a delay.
    """

    def __init__(
        self, model: Model, backend: Backend, encoder: EncoderRunner | None = None, min_capacity: int = 0
    ) -> None:
        self._model, self._backend, self._encoder = model, backend, encoder
        self.is_on_device = backend.context.minimizes_launches
        self.max_rows = backend.max_batch_size
        self.slots = KvSlots(partial(model.create_kv_cache, backend=backend), model.context_length, min_capacity)
        self._encoder_slots: dict[int, int] = {}  # by slot
        self._graphs: dict[Hashable, CompiledFunction] = {}
        self._graph_caches: tuple[object, ...] = ()

    @cached_property
    def head(self: DecoderRunner[LanguageModel]) -> OutputHead:
        return OutputHead(self._model.lm_head, self._model.vocab_size, self._backend)

    def acquire_slot(self, encoder_slot: int = 0) -> int:
        """A slot for a new sequence, which attends to `encoder_slot` if the model has cross-attention."""
        slot = self.slots.acquire()
        self._encoder_slots[slot] = encoder_slot
        return slot

    def get_encoder_slot(self, slot: int) -> int:
        return self._encoder_slots[slot]

    def release_slot(self, slot: int) -> None:
        del self._encoder_slots[slot]
        self.slots.release(slot)
        self._drop_stale_graphs()

    @contextmanager
    def open_sequence(self, encoder_slot: int = 0) -> Iterator[int]:
        """`acquire_slot` for the duration of a block."""
        slot = self.acquire_slot(encoder_slot)
        try:
            yield slot
        finally:
            self.release_slot(slot)

    def load_kv_prefix(self, slot: int, keys: Floats, values: Floats) -> None:
        """Start `slot` with precomputed `keys` and `values` of shape (layers, positions, kv_heads, head_dim)."""
        self.slots.truncate(slot, 0)
        self.slots.reserve(slot, keys.shape[1])
        self.slots.cache.write(slot, keys, values)
        self.slots.lengths[slot] = keys.shape[1]

    def forward_embeddings(self, slots: Sequence[int], embeddings: Floats) -> Floats:
        """Append each row of `embeddings` to the sequence in its slot, in one pass. Returns their hidden states."""
        requests = [ForwardRequest(slot, _PLACEHOLDER, HIDDEN) for slot in slots]
        layout = self._reserve_rows(concatenate_requests(requests, self.slots.lengths))
        hidden = self._run_graph("embeddings", self._model, embeddings, layout, np.array(layout.output_rows, np.int32))
        self._advance_lengths(requests)
        return hidden

    def forward(self: DecoderRunner[LanguageModel], requests: Sequence[ForwardRequest]) -> list[Any]:
        """The output of each of `requests`, which share a pass through the weights."""
        ids = [token for request in requests for token in request.prompt.ids]
        if min(ids) < 0 or max(ids) >= self._model.vocab_size:
            raise ValueError(f"token ids {min(ids)} to {max(ids)} are outside vocab_size={self._model.vocab_size}")
        lengths, results = self.slots.lengths, []
        if not self.is_on_device or len({request.slot for request in requests}) < len(requests):
            results = self._run_pass(requests, self._reserve_rows(concatenate_requests(requests, lengths)))
        elif len(ids) == len(requests) and all(request.prompt.embeddings is None for request in requests):
            self._reserve_rows(concatenate_requests(requests, lengths))
            results = self._run_pass(requests, pad_to_slots(requests, lengths, self._model.context_length - 1))
        else:
            length = get_padded_length(requests)
            can_pad = max(lengths[request.slot] for request in requests) + length <= self._model.context_length
            for group in batched(requests, max(1, _DEVICE_BATCH_ROWS // length) if can_pad else 1, strict=False):
                layout = concatenate_requests(group, lengths, length if can_pad else 0)
                results += self._run_pass(group, self._reserve_rows(layout))
        self._advance_lengths(requests)
        return results

    def prefill(self: DecoderRunner[LanguageModel], slot: int, prompt: Prompt, output: Output = LOGITS) -> Steps[Any]:
        """Start the sequence in `slot` with `prompt`, and return the `output` of its last position.

        Leading text that an earlier prompt had too is copied from the cache.
        """
        text_length = min([len(prompt.ids), *prompt.embedding_positions[:1]])
        text_ids = [] if self._encoder else list(prompt.ids[:text_length])  # with cross-attention none is shared
        self.slots.reserve(slot, len(prompt.ids))
        self.slots.reuse_prefix(slot, text_ids[: len(prompt.ids) - 1])
        # Passes end at fixed positions whatever was cached, because their row counts select the kernels.
        start, pass_rows = self.slots.lengths[slot], _DEVICE_PREFILL_ROWS if self.is_on_device else _CPU_PREFILL_ROWS
        boundaries = [start, *range(start - start % pass_rows + pass_rows, len(prompt.ids), pass_rows), len(prompt.ids)]
        operation = Operation(Stage.PREFILL, self.forward, self.max_rows if self.is_on_device else 1)
        for start, stop in pairwise(boundaries):
            request = ForwardRequest(
                slot, prompt.slice_positions(start, stop), output if stop == boundaries[-1] else HIDDEN
            )
            (result,) = yield from operation.call(request)
        self.slots.set_prefix(slot, text_ids)
        return result

    def decode_step(
        self: DecoderRunner[LanguageModel], slots: Sequence[int], tokens: Sequence[int], output: Output = LOGITS
    ) -> Steps[Sequence[Any]]:
        """Append each of `tokens` to the sequence in its slot, and return the `output` for each."""
        requests = (ForwardRequest(slot, Prompt((token,)), output) for slot, token in zip(slots, tokens, strict=True))
        return Operation(Stage.DECODE, self.forward, self.max_rows).call(*requests)

    def trace_sequence(
        self, slot: int, ids: Sequence[int], function: Callable[[Tensor, AttentionState], Tensor]
    ) -> Array:
        """Restart `slot`, and evaluate `function` on `ids` in one pass. Graphs are cached by `function`."""
        self.slots.truncate(slot, 0)
        layout = self._reserve_rows(
            concatenate_requests([ForwardRequest(slot, Prompt(ids), HIDDEN)], self.slots.lengths)
        )
        return self._run_graph(function, function, np.array(ids, np.int32), layout)

    def _run_pass(
        self: DecoderRunner[LanguageModel], requests: Sequence[ForwardRequest], layout: BatchLayout
    ) -> list[Any]:
        """If all rows ask for the same output, the decoder's graph computes it. Otherwise separate graphs follow it."""
        model, outputs = self._model, [request.output for request in requests]
        key = outputs[0].graph_key
        is_fused = key != HIDDEN and all(output[:2] == key[:2] for output in outputs)
        head_inputs: tuple[Array, ...] = ()
        if is_fused and key.output_kind is OutputKind.RANGES:
            by_index = dict(zip(layout.output_indices, outputs, strict=True))
            head_inputs = build_head_inputs([by_index.get(i, outputs[0]) for i in range(len(layout.output_rows))])
        head_graph, head_input_count = self.head.create_graph(key) if is_fused else None, len(head_inputs)

        def compute_outputs(ids: Tensor, state: AttentionState, output_rows: Tensor, *inputs: Tensor) -> Tensor:
            x, embedding_inputs = model.embed_tokens(ids, state.positions), inputs[head_input_count:]
            hidden = model(ops.set_rows(x, *embedding_inputs) if embedding_inputs else x, state, output_rows)
            return head_graph(hidden, *inputs[:head_input_count]) if head_graph else hidden

        ids, output_rows = np.array(layout.ids, np.int32), np.array(layout.output_rows, np.int32)
        values = self._run_graph(
            key if is_fused else HIDDEN,
            compute_outputs,
            ids,
            layout,
            output_rows,
            *head_inputs,
            *layout.embedding_inputs,
        )
        if not is_fused:
            return self.head.compute_outputs(values[list(layout.output_indices)], outputs)
        rows = self.head.split_rows(values, key)
        return [rows[index] for index in layout.output_indices]

    def _reserve_rows(self, layout: BatchLayout) -> BatchLayout:
        for slot, position in dict(zip(layout.slots, layout.positions, strict=True)).items():
            self.slots.reserve(slot, position + 1)
        return layout

    def _advance_lengths(self, requests: Sequence[ForwardRequest]) -> None:
        for request in requests:
            self.slots.lengths[request.slot] += len(request.prompt.ids)

    def _drop_stale_graphs(self) -> tuple[ops.KvCache, ops.CrossAttentionCache | None]:
        """Drop the graphs that refer to caches which have since been resized. Returns the current caches."""
        caches = self.slots.cache, self._encoder.cache if self._encoder else None
        if caches != self._graph_caches:
            self._graphs, self._graph_caches = {}, caches
        return caches

    def _run_graph(
        self, key: Hashable, function: Callable[..., Tensor], x: Array, layout: BatchLayout, *inputs: Array
    ) -> Array:
        """Run `function(x, attention state, *inputs)`, which is compiled once for each `key` and set of caches."""
        kv_cache, cross_cache = self._drop_stale_graphs()
        if key not in self._graphs:
            self._graphs[key] = self._backend.compile(partial(_call_with_state, function, kv_cache, cross_cache))
        positions = np.array(layout.positions, np.int32)
        indices = [np.array(layout.slots, np.int32) * kv_cache.capacity + positions, positions]
        if cross_cache:  # a padding row may attend to any slot
            last_slot = cross_cache.slot_count - 1
            indices.append(np.array([min(self._encoder_slots.get(s, s), last_slot) for s in layout.slots], np.int32))
        return self._graphs[key](x, *indices, *inputs)


def _call_with_state(
    function: Callable[..., Tensor],
    kv_cache: ops.KvCache,
    cross_cache: ops.CrossAttentionCache | None,
    x: Tensor,
    cells: Tensor,
    positions: Tensor,
    *inputs: Tensor,
) -> Tensor:
    if cross_cache is None:
        return function(x, AttentionState(kv_cache, cells, positions), *inputs)
    return function(x, AttentionState(kv_cache, cells, positions, (cross_cache, inputs[0])), *inputs[1:])
