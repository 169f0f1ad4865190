"""The LSTM cell."""

from audiopy.backend.ops.basic import require_float_rows, split_columns, supports_cpu_kernels, view_rows
from audiopy.backend.ops.elementwise import sigmoid, tanh
from audiopy.backend.tensor import Tensor, require


def lstm_cell(gates: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Return the new hidden states and cells, from the (rows, width) `cells` and the (rows, 4 * width) `gates`.

    `gates` holds the input, forget, cell and output gates before their activations.
    """
    row_count, width = cells.shape[0], cells.shape[-1]
    require_float_rows(gates.wrap_operand(cells), width)
    require_float_rows(gates, 4 * width)
    require(gates.shape[0] == row_count, f"gates {gates.shape} and cells {cells.shape} must have equal row counts")
    if supports_cpu_kernels(gates, width):
        stacked = gates.wrap_node(gates.graph.native.lstm_cell(gates.node, cells.node), (2 * row_count, width))
        return view_rows(stacked, 0, row_count), view_rows(stacked, row_count, row_count)
    input_gate, forget_gate, cell_gate, output_gate = split_columns(gates, width)
    cells = sigmoid(forget_gate) * cells + sigmoid(input_gate) * tanh(cell_gate)
    return sigmoid(output_gate) * tanh(cells), cells
