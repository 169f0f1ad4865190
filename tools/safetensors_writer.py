"""Writes bfloat16 safetensors files one tensor at a time, for synthetic checkpoints."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Shape

_POOL_SIZE = 4_000_037  # prime, so that no two rows start at the same offset in the pool


def to_bfloat16(values: object) -> NDArray[np.uint16]:
    """Truncate `values` to bfloat16, and return the bit patterns."""
    return (np.atleast_1d(np.asarray(values, np.float32)).view(np.uint32) >> 16).astype(np.uint16)


def sample_weights(rng: np.random.Generator, shape: Shape, fan_in: int) -> NDArray[np.uint16]:
    """Return normal weights of `shape` with variance 1 / `fan_in`. A large tensor repeats a pool drawn from `rng`."""
    return np.resize(to_bfloat16(rng.standard_normal(min(math.prod(shape), _POOL_SIZE)) / math.sqrt(fan_in)), shape)


def write_bfloat16_file(
    path: Path, shapes: Mapping[str, Shape], make_values: Callable[[str], NDArray[np.uint16]]
) -> None:
    """Write a tensor for each name in `shapes` to `path`, with the data `make_values(name)`."""
    header, offset = {}, 0
    for name, shape in shapes.items():
        start, offset = offset, offset + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": (start, offset)}
    header_bytes = json.dumps(header).encode()
    header_bytes += b" " * (-len(header_bytes) % 8)
    with path.open("wb") as file:
        file.write(len(header_bytes).to_bytes(8, "little") + header_bytes)
        for name in shapes:
            file.write(make_values(name).data)
