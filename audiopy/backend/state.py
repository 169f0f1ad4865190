"""Tensors that keep their values between calls."""

import numpy as np

from audiopy.backend.graph import Buffer, Graph
from audiopy.backend.tensor import Array, Tensor, require, require_float


class State:
    """A float32 array of `shape`, initially zeros, stored where the first graph to use it runs.

    Within a graph, `read` and `assign` take effect in the order in which they are called.
    """

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self.host_array = np.zeros(shape, np.float32)
        self._device_buffer: Buffer | None = None

    def reset(self) -> None:
        """Set all values to zero."""
        if self._device_buffer:
            self._device_buffer.clear()
        else:
            self.host_array.fill(0)

    def write(self, rows: Array, start: int = 0) -> None:
        """Between calls, copy `rows` into the state from index `start` of its first axis."""
        require(
            rows.ndim > 0 and rows.shape[1:] == self.shape[1:] and 0 <= start <= self.shape[0] - len(rows),
            f"cannot write {rows.shape} at row {start} of a state of shape {self.shape}",
        )
        if self._device_buffer:
            self._device_buffer.write(rows.astype(np.float32, copy=False), start)
        else:
            self.host_array[start : start + len(rows)] = rows

    def read(self, graph: Graph) -> Tensor:
        """Return a copy of the current values as a tensor of `graph`."""
        stored = self.get_tensor(graph)
        graph.side_effects.append(values := stored.wrap_node(graph.native.cont(stored.node)))
        return values

    def assign(self, values: Tensor) -> None:
        """Make the graph of `values` store them in the state."""
        require_float(values)
        require(values.shape == self.shape, f"cannot assign {values.shape} to a state of shape {self.shape}")
        graph = values.graph
        graph.side_effects.append(values.wrap_node(graph.native.cpy(values.node, self.get_tensor(graph).node)))

    def get_tensor(self, graph: Graph) -> Tensor:
        """Return a tensor of `graph` that aliases the state. Its uses are not ordered relative to `assign`."""
        if graph.has_cpu_kernels:
            return graph.add_constant(self.host_array)
        if not self._device_buffer:
            self._device_buffer = Buffer(graph.context, np.float32, self.shape)
            self._device_buffer.write(self.host_array)
        return graph.wrap_buffer(self._device_buffer)
