"""Attention over whole sequences with a bias, a mask or relative positions."""

from audiopy.backend.ops.basic import require_float_rows, require_floats, supports_cpu_kernels
from audiopy.backend.ops.elementwise import softmax
from audiopy.backend.ops.ggml_attention import MASKED_SCORE
from audiopy.backend.ops.padding import create_length_mask, require_length
from audiopy.backend.tensor import Array, Tensor, require
from audiopy.formats.tensors import Floats


def scaled_dot_product_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    bias: Tensor | Array | None = None,
    mask: Tensor | Array | None = None,
    scale: float | None = None,
) -> Tensor:
    """Return softmax(scale * queries @ keys^T + bias) @ values, for operands of shape (..., positions, head_dim).

    `bias` and `mask` are broadcast to (..., queries, keys). `mask` is 1 for the keys to attend to and 0 for the others.
    `scale` defaults to head_dim ** -0.5.
    """
    scores = queries.multiply_transposed(keys) * (float(queries.shape[-1] ** -0.5) if scale is None else scale)
    shape = scores.shape
    if bias is not None:
        scores += bias
    if mask is not None:
        scores += (1 - scores.wrap_operand(mask)) * MASKED_SCORE
    require(scores.shape == shape, f"bias and mask must broadcast to the scores' shape {shape}, not {scores.shape}")
    return softmax(scores) @ values


def relative_attention(
    qkv: Tensor, positions: Tensor, content_bias: Floats, position_bias: Floats, length: Tensor | None = None
) -> Tensor:
    """Attend from each row of `qkv` to its first `length` rows, with Transformer-XL's relative positions.

    A row of `qkv` is the queries, keys and values of all heads, and each bias is (head_count, head_dim). Per head,
    score(i, j) = ((q[i] + content_bias) . k[j] + (q[i] + position_bias) . p(i - j)) / sqrt(head_dim). The rows of
    `positions` are p(n), ..., p(-n), for any n of at least len(qkv) - 1.
    """
    require(content_bias.ndim == 2, f"content_bias must be (head_count, head_dim), not {content_bias.shape}")
    (head_count, head_dim), width, row_count = content_bias.shape, content_bias.size, qkv.shape[0]
    require_float_rows(qkv, 3 * width)
    require_float_rows(qkv.wrap_operand(positions), width)
    require_length(qkv, length)
    for bias in (content_bias, position_bias):
        require_floats(bias, head_count, head_dim)
    offset_count = 2 * row_count - 1
    require(
        positions.shape[0] % 2 == 1 and positions.shape[0] >= offset_count,
        f"positions needs an odd number of rows, at least {offset_count}, not {positions.shape[0]}",
    )
    if supports_cpu_kernels(qkv, head_dim):
        qkv.graph.keep_alive(content_bias, position_bias)
        nodes = qkv.node, positions.node, length and length.node
        return qkv.wrap_node(
            qkv.graph.native.relative_attention(*nodes, content_bias, position_bias), (row_count, width)
        )

    def copy_heads(x: Tensor, count: int, offset: int) -> Tensor:
        return x.copy_strided((head_count, count, head_dim), (head_dim, x.shape[1], 1), offset)

    def add_bias(x: Tensor, bias: Floats) -> Tensor:
        return x + x.wrap_operand(bias).reshape(head_count, 1, head_dim)

    queries, keys, values = (copy_heads(qkv, row_count, part * width) for part in range(3))
    position_keys = copy_heads(positions, offset_count, (positions.shape[0] - offset_count) // 2 * width)
    offset_scores = add_bias(queries, position_bias).multiply_transposed(position_keys)
    # Query i meets key j at offset index row_count - 1 - i + j.
    position_scores = offset_scores.copy_strided(
        (head_count, row_count, row_count), (row_count * offset_count, max(offset_count - 1, 1), 1), row_count - 1
    )
    attended = scaled_dot_product_attention(
        add_bias(queries, content_bias),
        keys,
        values,
        bias=position_scores * float(head_dim**-0.5),
        mask=length and create_length_mask(length, row_count),
    )
    return attended.swapaxes(0, 1).reshape(row_count, width)
