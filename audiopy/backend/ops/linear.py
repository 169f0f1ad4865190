"""Linear layers, with the preceding norm and the following activation, gain and residual fused in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audiopy.backend import _native
from audiopy.backend.device_weights import load_ggml_matrix
from audiopy.backend.graph import Graph
from audiopy.backend.ops import cuda
from audiopy.backend.ops.basic import (
    Norm,
    concatenate,
    normalize,
    require_float_rows,
    require_floats,
    supports_cpu_kernels,
    to_native_norm,
)
from audiopy.backend.ops.elementwise import Activation, apply_activation
from audiopy.backend.ops.hadamard import hadamard_transform
from audiopy.backend.tensor import Tensor, require
from audiopy.backend.weights import Weight
from audiopy.formats.tensors import I2_S, I8_R, I8_S, Floats

_MAX_COLUMNS = 1 << 16  # keeps int8 dot products within int32
MIN_FUSED_ROWS = 768  # sixteen tiles; with fewer, threads partition each matrix's rows instead


@dataclass(frozen=True, eq=False)
class LinearWeights:
    """An (out, in) or (out, in, kernel_size) `weight` and its `bias`."""

    weight: Weight
    bias: Floats | None = None

    def __post_init__(self) -> None:
        require_floats(self.bias, self.rows)

    @property
    def rows(self) -> int:
        """The number of output features."""
        return self.weight.shape[0]

    @property
    def columns(self) -> int:
        """The number of input features, times the kernel size for a convolution."""
        shape = self.weight.shape
        return shape[1] * (shape[2] if len(shape) > 2 else 1)

    def supports_cpu_kernel(self, x: Tensor) -> bool:
        """Whether the graph of `x` has a CPU kernel for this weight's type and shape."""
        is_supported = self.weight.type.name in _native.WeightType.__members__ and self.columns <= _MAX_COLUMNS
        return is_supported and supports_cpu_kernels(x, *self.weight.shape[:2])

    def supports_block_kernel(self, x: Tensor) -> bool:
        """Whether a kernel that fuses two layers can take this one."""
        return self.bias is not None and not self.weight.is_rotated and self.supports_cpu_kernel(x)

    def find_narrow_offsets(self, graph: Graph) -> NDArray[np.int32] | None:
        """Return what the narrow GEMM needs, if the kernels of `graph` have one and the weight is within its limits."""
        engine = graph.context.engine

        def compute_offsets() -> NDArray[np.int32] | None:
            offsets = np.empty((self.rows, self.columns // _native.NARROW_BLOCK), np.int32)
            return offsets if engine.compute_narrow_offsets(self.weight.stored.rows, offsets) else None

        if not engine.supports_narrow or self.weight.type is not I8_R or self.columns % _native.NARROW_BLOCK:
            return None
        return self.weight.get_or_compute("narrow offsets", compute_offsets)

    def to_native(self, graph: Graph, *, is_narrow: bool = False) -> Any:
        """Return the matrix as a kernel parameter. `graph` keeps its arrays alive."""
        stored, engine = self.weight.stored, graph.context.engine

        def build_matrix_arguments() -> tuple[Any, ...]:
            row_offsets = None
            if stored.type in (I8_S, I8_R) and not is_narrow:  # they cancel the offset of x86's unsigned activations
                row_offsets = np.empty(self.rows, np.int32)
                engine.compute_row_offsets(stored.rows, row_offsets)
            elif stored.type is I2_S:
                row_offsets = engine.compute_winograd_offsets(stored.rows)
            weight_type = getattr(_native.WeightType, stored.type.name)
            return (
                stored.rows,
                weight_type,
                self.rows,
                self.columns,
                stored.scale if stored.type.trailer_bytes else 1.0,
                row_offsets,
                stored.row_scales if stored.type is I8_R else None,
            )

        graph.keep_alive(self)
        # All parts of a layer must agree.
        name = "narrow matrix" if is_narrow else "Winograd matrix" if engine.supports_winograd else "matrix"
        narrow_offsets = self.find_narrow_offsets(graph) if is_narrow else None
        return _native.Matrix(*self.weight.get_or_compute(name, build_matrix_arguments), self.bias, narrow_offsets)


def linear(
    x: Tensor,
    *layers: LinearWeights,
    norm: Norm | None = None,
    activation: Activation = Activation.NONE,
    gain: Floats | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """Return residual + gain * activation(layers(norm(x))), with the outputs of `layers` concatenated.

    For I8_S and I2_S weights, `x` is quantized to int8 with one scale per row. For I8_R, Q8_0 and Q4_0 weights it stays
    float below 12 rows. From 12 rows it is quantized, with one scale per row for I8_R and one per 32 values for the
    others. The CUDA kernels convert `x` to float16.
    """
    require(bool(layers), "linear needs at least one layer")
    for layer in layers:
        require_float_rows(x, layer.columns)
    widths = [layer.rows for layer in layers]
    is_gated = activation is Activation.SWIGLU
    require(not is_gated or widths == widths[:1] * 2, f"SwiGLU takes two layers of equal width, not widths {widths}")
    shape = (x.shape[0], widths[0] if is_gated else sum(widths))
    require_floats(gain, shape[1])
    if residual and (x.wrap_operand(residual).shape, residual.dtype) != (shape, x.dtype):
        raise ValueError(f"residual must be float32 {shape}, not {residual.dtype.__name__} {residual.shape}")
    graph, rotates_input = x.graph, layers[0].weight.is_rotated
    require(all(layer.weight.is_rotated == rotates_input for layer in layers), "all layers must be rotated, or none")

    is_stackable = len({layer.weight.type for layer in layers}) == 1 and len(layers) <= _native.MAX_STACKED
    is_fused = is_stackable and all(layer.supports_cpu_kernel(x) for layer in layers)
    weight_type = layers[0].weight.type
    quantizes_per_row = weight_type in (I8_S, I2_S) or (
        weight_type is I8_R and x.shape[0] >= _native.MIN_QUANTIZED_ROWS
    )
    fuses_input = is_fused and quantizes_per_row  # per-row quantization fuses the norm and the rotation
    if rotates_input and not fuses_input:
        x, norm, rotates_input = hadamard_transform(normalize(x, norm) if norm else x), None, False
    if is_stackable and cuda.supports_linear(graph, layers):
        return cuda.linear(x, layers, shape, norm, activation, gain, residual)
    if norm and not fuses_input:
        x, norm = normalize(x, norm), None
    if is_fused:
        graph.keep_alive(gain)
        is_narrow = rotates_input and all(layer.find_narrow_offsets(graph) is not None for layer in layers)
        node = graph.native.linear(
            shape,
            x.node,
            [layer.to_native(graph, is_narrow=is_narrow) for layer in layers],
            to_native_norm(graph, norm, x.shape[1]),
            getattr(_native.Activation, activation.name),
            gain,
            residual and residual.node,
            rotates_input,
        )
        return x.wrap_node(node, shape)

    outputs = [_apply_layer(x, layer) for layer in layers]
    y = (
        x.wrap_node(graph.native.swiglu_split(*(y.node for y in outputs)), shape)
        if is_gated
        else apply_activation(concatenate(outputs, 1), activation)
    )
    y = y if gain is None else y * gain
    return y + residual if residual else y


def feed_forward(x: Tensor, norm: Norm, up: LinearWeights, down: LinearWeights) -> Tensor:
    """Return x + down(gelu(up(norm(x))))."""
    is_fused = all(layer.weight.type is I8_R and layer.supports_block_kernel(x) for layer in (up, down))
    if not is_fused or x.shape[0] < MIN_FUSED_ROWS:
        return linear(linear(x, up, norm=norm, activation=Activation.GELU), down, residual=x)
    require_float_rows(x, up.columns)
    require(
        up.weight.shape == down.weight.shape[::-1],
        f"up {up.weight.shape} and down {down.weight.shape} must have transposed shapes",
    )
    graph = x.graph
    return x.wrap_node(
        graph.native.feed_forward(
            x.node, to_native_norm(graph, norm, up.columns), up.to_native(graph), down.to_native(graph)
        )
    )


def _apply_layer(x: Tensor, layer: LinearWeights) -> Tensor:
    """`x` has already been rotated, if the weight needs that."""
    graph, weight, shape = x.graph, layer.weight, (x.shape[0], layer.rows)
    if layer.supports_cpu_kernel(x) or cuda.supports_linear(graph, [layer]):
        plain = weight.get_or_compute("plain", lambda: Weight(weight.stored)) if weight.is_rotated else weight
        return linear(x, LinearWeights(plain, layer.bias))
    if graph.has_cpu_kernels and weight.type.ggml_id is not None and weight.type.block_size > 1:
        graph.keep_alive(weight)
        y = x.wrap_node(graph.native.gemm_with_ggml_dot(x.node, weight.type.ggml_id, weight.stored.rows), shape)
    else:
        matrix, factor = load_ggml_matrix(graph, weight)
        y = x.wrap_node(graph.native.mul_mat(matrix.node, x.node), shape) * factor
    return y if layer.bias is None else y + layer.bias
