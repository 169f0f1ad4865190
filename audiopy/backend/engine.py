"""The backend that runs graphs: threads, an instruction set or a device, and one arena for activations."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, overload

from audiopy.backend import _native
from audiopy.backend.compiled import CompiledFunction
from audiopy.backend.devices import Device, choose_device
from audiopy.backend.graph import ExecutionContext
from audiopy.backend.tensor import Array, Tensor
from audiopy.errors import OptionError

_MIN_DEVICE_BATCH_SIZE, _MAX_DEVICE_BATCH_SIZE = 8, 32
_CPU_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")


def list_instruction_sets() -> list[str]:
    """Return the names of the instruction sets that this processor supports, fastest first."""
    return list(_native.list_instruction_sets())


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, given its affinity and its cgroup quota."""
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # no such file, or a quota of "max"
        quota, period = _CPU_QUOTA_PATH.read_text().split()
        cpu_count = min(cpu_count, math.ceil(int(quota) / int(period)))
    return cpu_count


class Backend:
    """Runs one graph at a time, on exactly `threads` threads.

    Without a `device`, ops use the CPU kernels for `instruction_set`, which defaults to AUDIOPY_ISA and then to the
    fastest one. On a `device` they use ggml's built-in ops or the CUDA kernels.

    Two options exist for comparisons with reference implementations. `kernels=False` selects unfused built-in ops on
    float32 weights, by default on ggml's CPU backend. `float32_cache` stores attention's keys and values as float32.
    """

    def __init__(
        self,
        threads: int,
        device: Device | None = None,
        *,
        instruction_set: str | None = None,
        kernels: bool = True,
        float32_cache: bool = False,
    ) -> None:
        available = list_instruction_sets()
        self.instruction_set = instruction_set or os.environ.get("AUDIOPY_ISA") or available[0]
        if self.instruction_set not in available:
            raise OptionError(
                f"AUDIOPY_ISA is {self.instruction_set!r}, but this processor runs: {', '.join(available)}"
            )
        if threads < 1:
            raise OptionError(f"threads must be at least 1, not {threads}")
        self.threads = threads
        device = device or (None if kernels else choose_device("portable"))
        try:
            engine = _native.Engine(threads, self.instruction_set, device and device.native)
        except RuntimeError as error:
            raise OptionError(f"{device or 'cpu'}: {error}") from error
        self.context = ExecutionContext(engine, device, not kernels, float32_cache)

    @property
    def max_batch_size(self) -> int:
        """The number of sequences to decode together.

        On the CPU it is the largest row count at which every row's result is bit-identical to its result alone: with
        more rows the kernels quantize activations. On a device it is one for each GiB, as a power of two from 8 to 32.
        """
        if self.context.device is None:
            return int(_native.MIN_QUANTIZED_ROWS) - 1
        gibibytes = max(self.context.device.memory_bytes >> 30, _MIN_DEVICE_BATCH_SIZE)
        return min(1 << (gibibytes.bit_length() - 1), _MAX_DEVICE_BATCH_SIZE)

    @overload
    def compile(self, function: Callable[..., Tensor]) -> CompiledFunction: ...

    @overload
    def compile(self, function: Callable[..., tuple[Tensor, ...]]) -> CompiledFunction[tuple[Array, ...]]: ...

    def compile(self, function: Callable[..., Tensor | tuple[Tensor, ...]]) -> CompiledFunction[Any]:
        """Convert `function`, which maps tensors to a tensor or a tuple of them, into a callable on numpy arrays."""
        return CompiledFunction(function, self.context)
