"""Computation graphs over ggml and audiopy's kernels. No other package imports the native extension."""

from audiopy.backend.buckets import get_bucket_length, pad_to_bucket
from audiopy.backend.devices import Device, choose_device, list_backends
from audiopy.backend.engine import Backend, get_cpu_count, list_instruction_sets
from audiopy.backend.file_guard import FileGuard
from audiopy.backend.quantization import quantize
from audiopy.backend.quantization_cache import load_checkpoint
from audiopy.backend.state import State
from audiopy.backend.tensor import Tensor
from audiopy.backend.thread_pool_group import ThreadPoolGroup
from audiopy.backend.weights import Weight, Weights

__all__ = [
    "Backend",
    "Device",
    "FileGuard",
    "State",
    "Tensor",
    "ThreadPoolGroup",
    "Weight",
    "Weights",
    "choose_device",
    "get_bucket_length",
    "get_cpu_count",
    "list_backends",
    "list_instruction_sets",
    "load_checkpoint",
    "pad_to_bucket",
    "quantize",
]
