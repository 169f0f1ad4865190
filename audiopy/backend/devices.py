"""The devices that ggml was built for, and their selection by name."""

import logging
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from threading import RLock
from typing import Any, cast

from audiopy.backend import _native
from audiopy.errors import OptionError

logger = logging.getLogger(__name__)


# `portable` runs the graphs for GPUs on ggml's own CPU backend.
_GGML_BACKENDS = {"cuda": "cuda", "metal": "metal", "portable": "cpu"}
_GPU_BACKENDS = ("cuda", "metal")


@dataclass
class DeviceCounters:
    """Totals over all graphs that a device has run. Weights and caches, which stay on it, are not counted."""

    launch_count: int = 0
    node_count: int = 0
    copied_bytes: int = 0  # inputs and outputs


@dataclass(frozen=True, eq=False)
class Device:
    """Runs ggml's built-in ops, and perhaps audiopy's CUDA kernels, on tensors in its own memory."""

    backend: str
    index: int
    description: str
    native: Any = field(repr=False)
    has_cuda_kernels: bool = False
    counters: DeviceCounters = field(default_factory=DeviceCounters, repr=False)
    _uploads: dict[int, dict[str, Any]] = field(default_factory=dict, repr=False)
    _upload_lock: RLock = field(default_factory=RLock, repr=False)

    def __str__(self) -> str:
        return f"{self.backend}:{self.index}"

    @cached_property
    def memory_bytes(self) -> int:
        """The device's total memory."""
        return int(_native.get_total_memory(self.native))

    def get_or_upload[T](self, owner: object, layout: str, upload: Callable[[], T]) -> T:
        """Return the device's copy of `owner` in `layout`, calling `upload` to create it on first use.

        All sessions share the copy, and it is cached for as long as `owner` is alive.
        """
        with self._upload_lock:
            if id(owner) not in self._uploads:
                self._uploads[id(owner)] = {}
                weakref.finalize(owner, self._uploads.pop, id(owner))
            layouts = self._uploads[id(owner)]
            if layout not in layouts:
                layouts[layout] = upload()
            return cast(T, layouts[layout])


@cache
def _load_backend(backend: str) -> list[Device] | None:
    """The devices of `backend`, or None if it was not built. This starts its driver."""
    try:
        handles = _native.list_devices(_GGML_BACKENDS[backend])
    except RuntimeError as error:
        raise OptionError(f"the backend {backend!r} cannot be loaded: {error}") from error
    return handles and [
        Device(backend, index, handle.get_description(), handle, handle.has_cuda_kernels)
        for index, handle in enumerate(handles)
    ]


def list_backends() -> dict[str, list[Device]]:
    """The devices of each backend that audiopy was built with."""
    return {backend: devices for backend in _GGML_BACKENDS if (devices := _load_backend(backend)) is not None}


def choose_device(backend: str, index: int = 0) -> Device | None:
    """Return device `index` of `backend`, or None for the CPU kernels. "auto" selects a GPU if there is one."""
    names = ("cpu", "auto", *_GGML_BACKENDS)
    if backend not in names:
        raise OptionError(f"there is no backend {backend!r}; there are: {', '.join(names)}")
    if not isinstance(index, int) or index < 0:
        raise OptionError(f"the device must be a whole number of at least 0, not {index!r}")
    backend = _find_best_backend() if backend == "auto" else backend
    devices = [None] if backend == "cpu" else _require_devices(backend)
    if index >= len(devices):
        raise OptionError(f"the backend {backend!r} has no device {index}: it has {len(devices)}, numbered from 0")
    return devices[index]


def _require_devices(backend: str) -> list[Device]:
    if (devices := _load_backend(backend)) is None:
        raise OptionError(
            f"the backend {backend!r} is not available, as audiopy was built without it. To build it, run this in "
            f'the checkout: CMAKE_ARGS="-DGGML_{backend.upper()}=ON" pip install .'
        )
    if not devices:
        raise OptionError(f"the backend {backend!r} is built, but finds no GPU: check the driver")
    return devices


def _find_best_backend() -> str:
    try:
        for backend in _GPU_BACKENDS:
            if _load_backend(backend) is not None and _require_devices(backend):
                return backend
    except OptionError as error:
        logger.warning("running on the CPU, since %s", error)
    return "cpu"
