"""Caches a float checkpoint's quantized matrices in the cache directory, so that they are quantized only once."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from audiopy.backend.engine import Backend
from audiopy.backend.quantization import quantize, quantize_in_memory, supports_rotation
from audiopy.backend.weights import ROTATED_SUFFIX, Weights
from audiopy.formats.checkpoint import list_checkpoint_files, read_checkpoint
from audiopy.formats.gguf_writer import PlannedTensor
from audiopy.formats.tensor_cache import CacheEntry
from audiopy.formats.tensors import F32, I8_R, StoredTensor, TensorType

logger = logging.getLogger(__name__)

QuantizationPlan = Mapping[str, tuple[StoredTensor, TensorType]]
type Tensors = dict[str, StoredTensor]

_MAX_COPIED_ELEMENTS = 1 << 18


def load_checkpoint(
    directory: Path,
    *,
    int8: str | None = None,
    rotated: str | None = None,
    narrow: str | None = None,
    rearrange: Callable[[Tensors], Tensors] = dict,
) -> Weights:
    """Return the weights of the Hugging Face checkpoint in `directory`.

    Args:
        directory: Has the checkpoint's safetensors or PyTorch files.
        int8: A regular expression. The matrices and kernels whose names contain a match are quantized and cached.
        rotated: Selects those among them to rotate first, if their shape allows. `Weights.bind_matrix` finds them.
        narrow: Selects those among the rotated ones that may lose a bit, on processors where that doubles the speed.
        rearrange: Changes the tensors before that. With `int8`, a tensor that it changes must be quantized or small.
    """
    stored = read_checkpoint(directory)
    if int8 is None:
        return Weights(directory, rearrange(stored))

    def plan_quantization() -> QuantizationPlan:
        plan = {}
        for name, tensor in rearrange(stored).items():
            if 2 <= len(tensor.shape) <= 4 and re.search(int8, name):
                is_rotated = rotated and re.search(rotated, name) and supports_rotation(tensor.shape)
                plan[name + ROTATED_SUFFIX if is_rotated else name] = tensor, I8_R
            elif len(tensor.shape) <= 4 and math.prod(tensor.shape) <= _MAX_COPIED_ELEMENTS:
                plan[name] = tensor, F32  # reading it from the checkpoint would make its neighbors resident
        return plan

    narrow = narrow if Backend(1).context.engine.supports_narrow else None
    cached = load_cached_tensors(
        list_checkpoint_files(directory), plan_quantization, key=repr((int8, rotated)), narrow=narrow
    )
    return Weights(directory, stored | cached)


def load_cached_tensors(
    sources: Sequence[Path], create_plan: Callable[[], QuantizationPlan], *, key: str = "", narrow: str | None = None
) -> dict[str, StoredTensor]:
    """Return the tensors that `create_plan` lists, quantized to their planned types.

    The cache entry is rebuilt whenever one of the files in `sources` changes. Each `key` has an entry of its own.
    The rotated tensors whose names match `narrow` are quantized for the narrow GEMM.
    """
    entry = CacheEntry(str(sources[0].resolve()) + key, [source.stat() for source in sources], narrow)
    if stored := entry.read():
        return stored

    def get_options(name: str) -> dict[str, bool]:
        is_rotated = name.endswith(ROTATED_SUFFIX)
        return {"rotate": is_rotated, "narrow": bool(is_rotated and narrow and re.search(narrow, name))}

    tensors = create_plan()
    planned = [
        PlannedTensor(name, tensor.shape, tensor_type, partial(quantize, tensor, tensor_type, **get_options(name)))
        for name, (tensor, tensor_type) in tensors.items()
    ]
    try:
        entry.write(planned)
    except OSError as error:
        logger.warning("the cache cannot be written, so the weights will be quantized at every start: %s", error)
    return entry.read() or {
        name: quantize_in_memory(tensor, tensor_type, **get_options(name))
        for name, (tensor, tensor_type) in tensors.items()
    }
