"""The group norm of a sequence."""

from audiopy.backend.ops.basic import Norm, require_float_rows, require_floats
from audiopy.backend.ops.elementwise import reduce_sum, sqrt
from audiopy.backend.ops.padding import create_length_mask
from audiopy.backend.tensor import Tensor, require


def group_norm(x: Tensor, norm: Norm, group_count: int, length: Tensor | None = None) -> Tensor:
    """Standardize `group_count` groups of channels of the (frames, channels) `x` over its first `length` frames.

    Then apply the weight and bias of `norm` to each channel.
    """
    require_float_rows(x, width := x.shape[-1])
    require(group_count > 0 and width % group_count == 0, f"{group_count=} does not divide {width} channels")
    require_floats(norm.weight, width)
    require_floats(norm.bias, width)
    groups = x.transpose().reshape(group_count, width // group_count, x.shape[0])
    mask = create_length_mask(length, x.shape[0]) if length else x.wrap_operand(1).broadcast_to(x.shape[0])
    weights = mask / (reduce_sum(mask) * groups.shape[1])

    def compute_mean(values: Tensor) -> Tensor:
        return reduce_sum(reduce_sum(values * weights), axis=1)

    centered = groups - compute_mean(groups)
    y = (centered / sqrt(compute_mean(centered * centered) + norm.eps)).reshape(width, -1).transpose()
    y = y if norm.weight is None else y * norm.weight
    return y if norm.bias is None else y + norm.bias
