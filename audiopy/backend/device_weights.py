"""Weights in device memory, in types that all of ggml's backends support."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from audiopy.backend.graph import Buffer, Graph
from audiopy.backend.quantization import quantize
from audiopy.backend.tensor import Tensor
from audiopy.backend.weights import Weight
from audiopy.formats.tensors import F16, F32, I2_S, I8_R, I8_S, Q4_0, Q8_0, StoredTensor, TensorType

_FLOAT16 = np.finfo(np.float16)
# CUDA's Q4_0 kernel subtracts the offset of 8 with a sum of unquantized activations, so their quantization errors are
# multiplied by the stored nibble. Weights that span the nibble's range make those errors seven times smaller.
_TERNARY_MAGNITUDE = 7


class GgmlWeight(NamedTuple):
    """A matrix whose values are those of `rows` times `factor`."""

    type: TensorType
    rows: NDArray[np.generic]
    factor: float = 1.0


def convert_to_ggml_weight(stored: StoredTensor, tensor_type: TensorType) -> GgmlWeight:
    """Convert `stored` to `tensor_type`, from `get_ggml_type`. Integer weights lose precision only in their scales."""
    if tensor_type is F32:
        return GgmlWeight(F32, stored.to_floats())
    if stored.type.ggml_id is not None:
        return GgmlWeight(tensor_type, quantize(stored, tensor_type))
    scales = stored.row_scales if stored.type is I8_R else np.full(stored.shape[0], stored.scale, np.float32)
    if stored.type is I2_S:
        scales = scales / _TERNARY_MAGNITUDE
    # A block's scale is a float16, so one outside that type's normal range is applied to the result instead.
    max_scale = float(np.abs(scales).max())
    factor = 1.0 if max_scale == 0 or float(_FLOAT16.smallest_normal) <= max_scale <= float(_FLOAT16.max) else max_scale
    blocks = np.empty((stored.shape[0], stored.shape[1] // tensor_type.block_size, tensor_type.block_bytes), np.uint8)
    blocks[:, :, :2] = (scales / factor).astype(np.float16).view(np.uint8).reshape(-1, 1, 2)
    if stored.type is I2_S:
        # 32 bytes hold four runs of 32 codes, which are the values plus 1. A Q4_0 block pairs the halves of a
        # run in the nibbles of 16 bytes, as multiples of the values plus 8.
        packed = stored.rows.reshape(stored.shape[0], -1, 32)
        for run, shift in enumerate((6, 4, 2, 0)):
            nibbles = (packed >> shift & 3) * _TERNARY_MAGNITUDE + (8 - _TERNARY_MAGNITUDE)
            blocks[:, run::4, 2:] = nibbles[:, :, :16] | nibbles[:, :, 16:] << 4
    else:
        blocks[:, :, 2:] = stored.rows.reshape(*blocks.shape[:2], -1)
    return GgmlWeight(tensor_type, blocks, factor)


def get_ggml_type(stored: StoredTensor, *, is_lookup_table: bool) -> TensorType:
    """Return the device type for `stored`, a matrix for GEMMs or, with `is_lookup_table`, for row lookups."""
    tensor_type = stored.type
    if tensor_type in (I8_S, I8_R, I2_S):
        has_whole_blocks = stored.shape[1] % max(tensor_type.block_size, Q8_0.block_size) == 0
        return F32 if not has_whole_blocks else Q4_0 if tensor_type is I2_S else Q8_0
    if tensor_type.name.startswith("TQ"):  # neither CUDA nor Metal has kernels for ggml's ternary types
        return Q8_0
    return (
        F16 if is_lookup_table and tensor_type.name.endswith("_K") else tensor_type
    )  # CUDA cannot look up K-quantized rows


def load_ggml_matrix(graph: Graph, weight: Weight, *, is_lookup_table: bool = False) -> tuple[Tensor, float]:
    """Return `weight` as a tensor of `graph` for ggml's built-in ops, and a factor to multiply their result by.

    `is_lookup_table` selects a type that supports row lookups.
    """
    stored, device = weight.stored, graph.context.device
    if device is None:
        return graph.add_constant(weight.get_or_compute("floats", stored.to_floats)), 1.0
    tensor_type = F32 if graph.context.is_reference else get_ggml_type(stored, is_lookup_table=is_lookup_table)

    def upload_matrix() -> tuple[Buffer, float]:
        converted, buffer = (
            convert_to_ggml_weight(stored, tensor_type),
            Buffer(graph.context, tensor_type, stored.shape),
        )
        buffer.write(converted.rows)
        stored.release()
        return buffer, converted.factor

    buffer, factor = device.get_or_upload(stored, tensor_type.name, upload_matrix)
    return graph.wrap_buffer(buffer), factor


def load_file_matrix(graph: Graph, weight: Weight) -> Tensor:
    """Return the rows of `weight` as a tensor of `graph` for the CUDA kernels: the file's layout without a trailer."""
    stored, device = weight.stored, graph.context.device
    if device is None or stored.type.ggml_id is not None:  # the same bytes, which a tied embedding shares
        return load_ggml_matrix(graph, weight)[0]

    def upload_matrix() -> Buffer:
        buffer = Buffer(graph.context, np.int8, stored.rows.shape)
        buffer.write(stored.rows)
        stored.release()
        return buffer

    return graph.wrap_buffer(device.get_or_upload(stored, "file layout", upload_matrix))
