"""Quantizes float tensors to ggml's built-in types, and to int8 with one scale per row."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from audiopy.backend import _native
from audiopy.errors import ModelError
from audiopy.formats.tensors import F16, I8_R, Floats, Shape, Storage, StoredTensor, TensorType

_MAX_FLOAT16 = 65504
_MIN_ABSMAX = 1e-30

_INDICES = np.arange(_native.HADAMARD_SIZE)
HADAMARD_MATRIX = ((-1.0) ** np.bitwise_count(_INDICES[:, None] & _INDICES) / len(_INDICES) ** 0.5).astype(np.float32)
"""Sylvester's matrix, scaled so that it is its own inverse."""


def supports_rotation(shape: Shape) -> bool:
    """Whether `shape` is that of a matrix or a pointwise kernel, with whole Hadamard blocks of inputs."""
    return len(shape) > 1 and shape[1] % len(HADAMARD_MATRIX) == 0 and math.prod(shape[2:]) == 1


def quantize(
    tensor: StoredTensor, tensor_type: TensorType, *, rotate: bool = False, narrow: bool = False
) -> NDArray[np.uint8]:
    """Return the bytes of `tensor` in `tensor_type`. Peak memory is about the size of the result.

    With `rotate`, its rows first pass through the Hadamard transform, as the inputs of its products then must.
    With `narrow`, I8_R rows of whole blocks stay within the limits of the narrow GEMM, which costs about one bit.
    """
    if tensor.type is tensor_type and not rotate:
        return tensor.rows
    out = np.empty(tensor_type.count_bytes(tensor.shape), np.uint8)
    body, scales = np.split(out, [tensor_type.count_body_bytes(tensor.shape)])
    rows, start = body.reshape(tensor.shape[0], -1), 0
    for values in tensor.iter_slices():
        if not np.abs(values).max() <= (_MAX_FLOAT16 if tensor_type is F16 else np.finfo(np.float32).max):
            raise ModelError(f"tensor {tensor.name} holds values that are not finite or do not fit {tensor_type.name}")
        values, row_slice = np.ascontiguousarray(values).reshape(len(values), -1), slice(start, start + len(values))
        if rotate:
            values = (values.reshape(-1, len(HADAMARD_MATRIX)) @ HADAMARD_MATRIX).reshape(values.shape)
        if tensor_type is I8_R:
            scales.view(np.float32)[row_slice] = row_scales = _compute_row_scales(values, narrow)
            rows.view(np.int8)[row_slice] = np.rint(values / row_scales[:, None])
        else:
            _native.quantize_rows(tensor_type.ggml_id, values, rows[row_slice])
        start += len(values)
    return out if scales.size else rows


def _compute_row_scales(values: Floats, narrow: bool) -> Floats:
    absmaxes: Floats = np.maximum(np.abs(values).max(axis=1), _MIN_ABSMAX)
    if not narrow or values.shape[1] % _native.NARROW_BLOCK:
        return absmaxes / 127
    relative, max_norm = values / absmaxes[:, None], _native.MAX_NARROW_WEIGHT_NORM
    norms = _compute_half_block_norms(relative)
    # Rounding adds under 1 to nearly every norm. The other rows get a margin for 0.5 in each value.
    scales = np.maximum(norms / (max_norm - 1), 1 / _native.MAX_NARROW_WEIGHT) * absmaxes
    exceeds_limit = _compute_half_block_norms(np.rint(values / scales[:, None])) > max_norm
    safe_scales = norms / (max_norm - 0.501 * math.sqrt(_native.NARROW_BLOCK / 2)) * absmaxes
    return np.asarray(np.where(exceeds_limit, safe_scales, scales))


def _compute_half_block_norms(values: Floats) -> Floats:
    """The maximum for each row. The halves of a block alternate in pairs of columns."""
    squares = np.square(values).reshape(len(values), -1, _native.NARROW_BLOCK // 4, 4).sum(axis=2)
    return np.asarray(np.sqrt((squares[..., ::2] + squares[..., 1::2]).max(axis=(1, 2))))


def quantize_in_memory(
    tensor: StoredTensor, tensor_type: TensorType, *, rotate: bool = False, narrow: bool = False
) -> StoredTensor:
    """Return the result of `quantize` as a tensor."""
    data = quantize(tensor, tensor_type, rotate=rotate, narrow=narrow)
    return replace(tensor, type=tensor_type, storage=Storage(data.ravel().data), offset=0)
