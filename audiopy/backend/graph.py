"""A ggml graph under construction, and the context in which it runs."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from gguf import GGMLQuantizationType

from audiopy.backend import _native
from audiopy.backend.devices import Device
from audiopy.backend.tensor import Array, Tensor, require, require_shape
from audiopy.errors import OptionError
from audiopy.formats.tensors import Shape, TensorType

Guard = tuple[Callable[..., Hashable], tuple[int, ...]]  # a function, and the indices of the inputs that it takes

GGML_TYPES: dict[type, int] = {
    np.float32: GGMLQuantizationType.F32,
    np.float16: GGMLQuantizationType.F16,
    np.int8: GGMLQuantizationType.I8,
    np.int32: GGMLQuantizationType.I32,
}


@dataclass(frozen=True, eq=False)
class ExecutionContext:
    """The engine and device on which a backend's graphs run, and the settings that select each op's implementation."""

    engine: Any
    device: Device | None  # without one, graphs contain the CPU kernels and point into host memory
    is_reference: bool  # float32 weights and unfused attention
    float32_cache: bool

    @property
    def has_cuda_kernels(self) -> bool:
        """Whether ops may use audiopy's CUDA kernels."""
        return self.device is not None and self.device.has_cuda_kernels and not self.is_reference

    @property
    def minimizes_launches(self) -> bool:
        """Whether to prefer few large graphs of fixed shapes, even at the cost of computing on padding."""
        return self.device is not None and not self.is_reference

    @property
    def uses_fp16_attention(self) -> bool:
        """Whether attention in ggml's built-in ops may convert its keys and values to float16."""
        return self.device is not None and not self.is_reference and not self.float32_cache


class Buffer:
    """A tensor of `dtype` and `shape` in the memory of the device of `context`. It outlives graphs."""

    def __init__(self, context: ExecutionContext, dtype: type | TensorType, shape: Shape) -> None:
        self.shape = shape
        self.dtype = dtype if isinstance(dtype, type) else np.uint8
        self.native = _native.Buffer(
            context.engine, GGML_TYPES[dtype] if isinstance(dtype, type) else dtype.ggml_id, shape
        )

    @classmethod
    def zeros(cls, context: ExecutionContext, dtype: type, shape: Shape) -> Buffer:
        """Allocate a zero-filled buffer of `dtype` and `shape` on the device of `context`."""
        buffer = cls(context, dtype, shape)
        buffer.clear()
        return buffer

    def clear(self) -> None:
        """Fill the buffer with zeros."""
        self.native.clear()

    def write(self, rows: Array, start: int = 0) -> None:
        """Copy `rows` from the host into the buffer, from row `start`."""
        self.native.write(start * self._row_bytes, np.ascontiguousarray(rows))

    def copy_from(self, source: Buffer, source_start: int, start: int, row_count: int) -> None:
        """Copy `row_count` rows from row `source_start` of `source`, which may be this buffer, to row `start`."""
        self.native.copy_from(source.native, *(rows * self._row_bytes for rows in (source_start, start, row_count)))

    @property
    def _row_bytes(self) -> int:
        return int(self.native.get_byte_count()) // math.prod(self.shape[:1])


class Graph:
    """A graph under construction in `context`, with one input for each array of `arguments`."""

    def __init__(self, context: ExecutionContext, arguments: Sequence[Array]) -> None:
        self.context = context
        self.has_cpu_kernels = context.device is None
        self.native = _native.Graph(context.engine)
        self.side_effects: list[Tensor] = []  # writes to caches, which no output depends on
        self.guard_values: dict[Guard, Hashable] = {}
        self.inputs = [self._add_input(array) for array in arguments]
        self._arguments = arguments
        self._memoized: dict[Hashable, Any] = {}
        self._owners: list[object] = []

    def keep_alive(self, *owners: object) -> None:
        """Keep `owners` alive for the graph's lifetime, because native nodes point into their memory."""
        self._owners.extend(owners)

    def add_constant(self, array: Array) -> Tensor:
        """Return `array` as a tensor. `array` must not change afterwards, because a device holds a copy."""
        require_shape(array.shape)
        require(array.dtype.type in GGML_TYPES, f"a constant cannot have the type {array.dtype}")
        self.keep_alive(array)
        if self.context.device is None:
            node = self.native.wrap_host_memory(GGML_TYPES[array.dtype.type], array.shape, array)
            return Tensor(self, node, array.shape, array.dtype.type)

        def upload_constant() -> Buffer:
            buffer = Buffer(self.context, array.dtype.type, array.shape)
            buffer.write(array)
            return buffer

        return self.wrap_buffer(self.context.device.get_or_upload(array, "constant", upload_constant))

    def wrap_buffer(self, buffer: Buffer) -> Tensor:
        """Return a tensor that aliases the memory of `buffer`."""
        self.keep_alive(buffer)
        return Tensor(self, self.native.wrap_buffer(buffer.native), buffer.shape, buffer.dtype)

    def specialize_on[T](self, function: Callable[..., T], *inputs: Tensor) -> T:
        """Evaluate `function` on the values of `inputs` at trace time, and add the result to the graph's cache key."""
        require(all(x in self.inputs for x in inputs), "inputs must be arguments of the compiled function")
        guard = function, tuple(map(self.inputs.index, inputs))
        if guard not in self.guard_values:
            self.guard_values[guard] = evaluate_guard(guard, self._arguments)
        return cast(T, self.guard_values[guard])

    def supports_node(self, node: Any) -> bool:
        """Whether the device can run `node`. Ops use this to select a slower fallback."""
        return bool(self.native.supports_node(node))

    def memoize[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Return the result of `build`, called once per `key`, so that several layers can share nodes."""
        if key not in self._memoized:
            self._memoized[key] = build()
        return cast(T, self._memoized[key])

    def finish(self, *outputs: Tensor) -> None:
        """Build the node list for `outputs` and the side effects. Raise OptionError if the device lacks an op."""
        require(
            bool(outputs) and all(isinstance(output, Tensor) and output.graph is self for output in outputs),
            "a compiled function must return a tensor of its own trace, or a tuple of them",
        )
        self.native.finish([side_effect.node for side_effect in self.side_effects], [x.node for x in outputs])
        self.node_count: int = self.native.count_nodes()
        # Break the reference cycle with the tensors, so that device memory is freed without the garbage collector.
        self.inputs, self.side_effects, self._memoized, self._arguments = [], [], {}, ()
        if self.context.device and (description := self.native.describe_unsupported_node()):
            raise OptionError(
                f"{self.context.device} cannot run this model, which needs {description}: use the cpu backend"
            )

    def _add_input(self, array: Array) -> Tensor:
        dtype = array.dtype.type
        require(
            array.size > 0 and dtype in (np.float32, np.int32),
            f"inputs must be non-empty float32 or int32, not {dtype.__name__} {array.shape}",
        )
        require_shape(array.shape)
        return Tensor(self, self.native.add_input(GGML_TYPES[dtype], array.shape), array.shape, dtype)


def evaluate_guard(guard: Guard, arguments: Sequence[Array]) -> Hashable:
    """Call the function of `guard` with the arrays that it selects from `arguments`."""
    function, input_indices = guard
    return function(*(arguments[index] for index in input_indices))
