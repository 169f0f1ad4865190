"""What a decoder computes from a row's hidden state."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from audiopy.backend import Backend, Tensor, ops
from audiopy.backend.compiled import CompiledFunction
from audiopy.backend.tensor import Array
from audiopy.formats.tensors import Floats
from audiopy.modules import LinearModule


class OutputKind(Enum):
    HIDDEN = auto()  # the hidden state itself
    LOGITS = auto()
    ARGMAX = auto()  # the greedy token, which costs much less than all logits
    CANDIDATES = auto()  # a `GreedyCandidate`
    RANGES = auto()  # `ops.summarize_ranges` of the logits


class Output(NamedTuple):
    """The output requested for one row. `suppressed_ids` and `ranges` are for `OutputKind.RANGES`."""

    output_kind: OutputKind
    suppressed_ids: tuple[int, ...] = ()
    ranges: tuple[range, ...] = ()

    @property
    def graph_key(self) -> Output:
        """Equal for the outputs that one graph computes."""
        return Output(OutputKind.ARGMAX if self.output_kind is OutputKind.CANDIDATES else self[0], self.suppressed_ids)


HIDDEN, LOGITS, ARGMAX, CANDIDATES = map(
    Output, (OutputKind.HIDDEN, OutputKind.LOGITS, OutputKind.ARGMAX, OutputKind.CANDIDATES)
)


class GreedyCandidate(NamedTuple):
    """The greedy token with its logit, and the hidden state from which other tokens' logits can be computed."""

    token: int
    logit: float
    hidden: Floats


class OutputHead:
    """Maps hidden states to outputs. `lm_head` may have padding rows beyond `vocab_size`."""

    def __init__(self, lm_head: LinearModule, vocab_size: int, backend: Backend) -> None:
        self._lm_head, self.vocab_size, self._backend = lm_head, vocab_size, backend
        context = backend.context
        self.has_fast_argmax = context.minimizes_launches or ops.supports_fast_argmax(lm_head.weight, context)
        self._graphs: dict[Output, CompiledFunction] = {}
        self._look_up_rows = backend.compile(lambda ids: ops.embedding(lm_head.weight, ids))

    def get_rows(self, ids: Sequence[int]) -> Floats:
        """The LM head's weights for the tokens `ids`."""
        return self._look_up_rows(np.array(ids, np.int32))

    def compute_outputs(self, hidden: Floats, outputs: Sequence[Output]) -> list[Any]:
        """The output for each row of `hidden`, with one pass through the LM head for each distinct graph."""
        results: list[Any] = list(hidden)
        for key in {output.graph_key for output in outputs} - {HIDDEN}:
            rows = [row for row, output in enumerate(outputs) if output.graph_key == key]
            if key not in self._graphs:
                self._graphs[key] = self._backend.compile(self.create_graph(key))
            values = self._graphs[key](hidden[rows], *build_head_inputs([outputs[row] for row in rows]))
            for row, value in zip(rows, self.split_rows(values, key), strict=True):
                results[row] = value
        if rows := [row for row, output in enumerate(outputs) if output.output_kind is OutputKind.CANDIDATES]:
            for row, weights in zip(rows, self.get_rows([results[row] for row in rows]), strict=True):
                # Row by row and without BLAS, so that no sum depends on the batch and no other threads wake.
                results[row] = GreedyCandidate(results[row], np.einsum("d,d", weights, hidden[row]), hidden[row])
        return results

    def create_graph(self, key: Output) -> HeadGraph:
        """The nodes for the outputs with the graph key `key`, to append to a decoder's graph."""
        return HeadGraph(self._lm_head, self.vocab_size, key)

    def split_rows(self, values: Array, key: Output) -> list[Any]:
        """The result of a `HeadGraph` as one item for each row."""
        if key.output_kind is OutputKind.RANGES:
            return list(values.transpose(1, 0, 2))
        return list(values.tolist() if key.output_kind is OutputKind.ARGMAX else values[:, : self.vocab_size])


@dataclass(frozen=True)
class HeadGraph:
    lm_head: LinearModule
    vocab_size: int
    key: Output

    def __call__(self, hidden: Tensor, *bounds: Tensor) -> Tensor:
        if self.key.output_kind is OutputKind.ARGMAX:
            if self.lm_head.rows != self.vocab_size:
                raise ValueError(f"argmax needs an LM head of {self.vocab_size} rows, not {self.lm_head.rows}")
            return ops.argmax_linear(hidden, self.lm_head.weight)
        if self.key.output_kind is OutputKind.LOGITS:
            return self.lm_head(hidden)
        is_allowed = np.ones(self.lm_head.rows, np.float32)
        is_allowed[list(self.key.suppressed_ids)] = 0
        return ops.summarize_ranges(self.lm_head(hidden), bounds[0], is_allowed)


def build_head_inputs(outputs: Sequence[Output]) -> tuple[Array, ...]:
    """The inputs that a `HeadGraph` takes after the hidden states, for `outputs` with one graph key."""
    if not outputs[0].ranges:
        return ()
    bounds = [[(ids.start, ids.start + len(ids)) for ids in output.ranges] for output in outputs]
    return (np.array(bounds, np.int32).T,)
