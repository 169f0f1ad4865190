"""A unidirectional LSTM, under PyTorch's tensor names."""

from audiopy.backend import Tensor, Weights, ops


class LstmModule:
    """One time step of `layer_count` layers, for a batch of independent sequences."""

    def __init__(self, weights: Weights, input_size: int, hidden_size: int, layer_count: int) -> None:
        def bind_gates(suffix: str, n_in: int) -> ops.LinearWeights:
            weight = weights.bind_matrix(f"weight_{suffix}", (4 * hidden_size, n_in))
            return ops.LinearWeights(weight, weights.bind_floats(f"bias_{suffix}", 4 * hidden_size))

        if (extra := f"weight_ih_l{layer_count}") in weights:
            raise weights.create_error(extra, f"is unexpected: there are more layers than {layer_count}")
        self.state_shape = 2 * layer_count, hidden_size  # of one sequence: each layer's hidden state, then its cell
        self.layers = [
            (bind_gates(f"ih_l{index}", hidden_size if index else input_size), bind_gates(f"hh_l{index}", hidden_size))
            for index in range(layer_count)
        ]

    def __call__(self, x: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output for the (rows, input_size) `x`, and the successors of the (rows, *state_shape) `states`."""
        new_states: list[Tensor] = []
        for index, (input_gates, hidden_gates) in enumerate(self.layers):
            gates = ops.linear(states[:, 2 * index], hidden_gates, residual=ops.linear(x, input_gates))
            x, cells = ops.lstm_cell(gates, states[:, 2 * index + 1])
            new_states += x, cells
        return x, ops.concatenate(new_states, axis=1).reshape(*states.shape)
