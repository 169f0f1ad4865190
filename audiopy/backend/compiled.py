"""Traces a Python function into graphs, and caches them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from audiopy.backend.graph import ExecutionContext, Graph, Guard, evaluate_guard
from audiopy.backend.tensor import Array, Tensor
from audiopy.formats.tensors import Shape

_MAX_CACHED_GRAPHS = 64  # holds the length buckets up to 128 times their multiple


class _Trace(NamedTuple):
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]
    returns_tuple: bool


class CompiledFunction[Result = Array]:
    """`function` as a callable on float32 and int32 arrays, traced once per set of input shapes and guard values."""

    def __init__(self, function: Callable[..., Tensor | tuple[Tensor, ...]], context: ExecutionContext) -> None:
        self._function = function
        self._context = context
        self._guards: list[Guard] = []  # the union over all its graphs
        self._traces: dict[object, _Trace] = {}  # the least recently used first

    def __call__(self, *arrays: Array) -> Result:
        inputs, outputs, returns_tuple = self._get_or_trace(arrays)
        graph = outputs[0].graph
        results: tuple[Array, ...] = tuple(np.empty(output.shape, output.dtype) for output in outputs)
        input_arrays = [(x.node, np.ascontiguousarray(array)) for x, array in zip(inputs, arrays, strict=True)]
        graph.native.run(input_arrays, [(x.node, result) for x, result in zip(outputs, results, strict=True)])
        if device := self._context.device:
            device.counters.launch_count += 1
            device.counters.node_count += graph.node_count
            device.counters.copied_bytes += sum(array.nbytes for array in (*arrays, *results))
        return cast(Result, results if returns_tuple else results[0])

    def prepare(self, *arrays: Array) -> Shape:
        """Trace the function for `arrays` without running it, which prepares its weights.

        Return the shape of its first output.
        """
        return self._get_or_trace(arrays).outputs[0].shape

    def _get_or_trace(self, arrays: Sequence[Array]) -> _Trace:
        shapes = tuple((array.shape, array.dtype) for array in arrays)
        key = self._build_cache_key(shapes, arrays) if self._guards else shapes
        trace = self._traces.pop(key, None)
        if trace is None:
            trace = self._trace_function(arrays)
            key = self._build_cache_key(shapes, arrays)
        self._traces[key] = trace
        if len(self._traces) > _MAX_CACHED_GRAPHS:
            del self._traces[next(iter(self._traces))]
        return trace

    def _build_cache_key(self, shapes: tuple[object, ...], arrays: Sequence[Array]) -> tuple[object, ...]:
        return *shapes, *(evaluate_guard(guard, arrays) for guard in self._guards)

    def _trace_function(self, arrays: Sequence[Array]) -> _Trace:
        graph = Graph(self._context, arrays)
        inputs = graph.inputs
        result = self._function(*inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        graph.finish(*outputs)
        self._guards += [guard for guard in graph.guard_values if guard not in self._guards]
        return _Trace(inputs, outputs, isinstance(result, tuple))
