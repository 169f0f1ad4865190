"""Pads sequences to a few lengths, so that a compiled function is traced only a few times."""

import numpy as np

from audiopy.backend.tensor import Array, require

_UNIFORM_BUCKET_BITS = 5  # 32 buckets are one multiple apart, and each doubling of the length then adds 16


def get_bucket_length(length: int, multiple: int) -> int:
    """Return the length to which `pad_to_bucket` pads `length` rows. It adds under `multiple` rows or a sixteenth."""
    require(length > 0 and multiple > 0, f"length and multiple must be positive: {length=}, {multiple=}")
    step = multiple << max(0, ((length - 1) // multiple).bit_length() - _UNIFORM_BUCKET_BITS)
    return -(-length // step) * step


def pad_to_bucket(array: Array, multiple: int, min_length: int = 1) -> tuple[Array, Array]:
    """Pad the first axis of `array` with zeros to a bucket of at least `min_length` that `multiple` divides.

    Return the padded array, and the original length as the int32 array that the ops take as `length`.
    """
    padded = np.zeros((get_bucket_length(max(len(array), min_length), multiple), *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded, np.array([len(array)], np.int32)
