"""The public tensor API against NumPy, on the CPU kernels and on a device."""

import gc

import numpy as np
import pytest

import numpy_ops
from audiopy.backend import Backend, State, Weight, get_bucket_length, ops, pad_to_bucket
from audiopy.backend.graph import Graph
from audiopy.formats.tensors import I8_R
from support import compute_relative_error, sample_normal

MATRIX = np.arange(12, dtype=np.float64).reshape(3, 4)
# Expressions that read the same for tensors and arrays, with the shapes of their operands.
EXPRESSIONS = [
    (lambda a, b: (a + b) * (a - b) / (b * b + 1), [(2, 1, 5), (3, 1)]),
    (lambda a: 2 - a / 3 + 1.5 * -a + 1 / (a * a + 1) - 4, [(7,)]),
    (lambda a: MATRIX * a - (MATRIX - a) + (MATRIX + a) * np.float32(2), [(4,)]),
    (lambda a, b: a @ b, [(5, 7), (7, 3)]),
    (lambda a, b: a @ b, [(1, 1), (1, 1)]),
    (lambda a, b: a @ b, [(2, 1, 5, 7), (3, 7, 1)]),
    (lambda a, b: a @ b, [(5, 7), (2, 3, 7, 4)]),
    (lambda a: MATRIX @ a @ MATRIX, [(2, 4, 3)]),
    (lambda a: a.transpose(), [(3, 5)]),
    (lambda a: a.transpose(2, 0, -1, 1), [(2, 3, 4, 5)]),
    (lambda a: a.swapaxes(0, -1).reshape(-1, 2), [(4, 1, 3)]),
    (lambda a: a[1], [(3, 5)]),
    (lambda a: a[-2:, ::2], [(3, 5)]),
    (lambda a: a[..., -1], [(2, 3, 4, 5)]),
    (lambda a: a[None, 1:99:50, ..., None], [(4, 3)]),
    (lambda a: a, [(2, 2)]),
]
FUNCTIONS = [
    (ops.absolute, np.abs),
    (ops.exp, np.exp),
    (lambda x: ops.log(x * x + 1), lambda x: np.log(x * x + 1)),
    (lambda x: ops.sqrt(x * x), np.abs),
    (ops.sigmoid, numpy_ops.sigmoid),
    (ops.tanh, np.tanh),
    (ops.relu, numpy_ops.relu),
    (lambda x: ops.leaky_relu(x, 0.2), lambda x: np.where(x > 0, x, 0.2 * x)),
    (ops.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    (ops.softplus, lambda x: np.logaddexp(0, x)),
    (ops.silu, numpy_ops.silu),
    (ops.gelu, numpy_ops.gelu),
    (
        lambda x: ops.gelu(x, approximate=True),
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    ),
    (ops.glu, lambda x: x[..., :3] * numpy_ops.sigmoid(x[..., 3:])),
    (ops.softmax, numpy_ops.softmax),
    (lambda x: ops.softmax(x, 0), lambda x: numpy_ops.softmax(x, 0)),
    (lambda x: ops.reduce_sum(x, 1), lambda x: x.sum(1, keepdims=True)),
    (ops.reduce_mean, lambda x: x.mean(-1, keepdims=True)),
    (lambda x: ops.pad(x, [(1, 0), (2, 3)]), lambda x: np.pad(x, [(1, 0), (2, 3), (0, 0)])),
    (lambda x: ops.concatenate([x, x[:, :1], x], -2), lambda x: np.concatenate([x, x[:, :1], x], -2)),
    (lambda x: x[:, :1].broadcast_to(2, 4, 3, 6), lambda x: np.broadcast_to(x[:, :1], (2, 4, 3, 6))),
    (
        lambda x: ops.normalize(x, ops.Norm(np.full(6, 2, np.float32), 1e-5, np.ones(6, np.float32))),
        lambda x: 2 * numpy_ops.standardize(x) + 1,
    ),
]


@pytest.mark.parametrize(("expression", "shapes"), EXPRESSIONS)
def test_operators_match_numpy(cpu_or_device, rng, expression, shapes):
    arrays = [sample_normal(rng, *shape) for shape in shapes]

    assert compute_relative_error(cpu_or_device.compile(expression)(*arrays), expression(*arrays)) < 1e-6


@pytest.mark.parametrize(("function", "reference"), FUNCTIONS)
def test_functions_match_numpy(cpu_or_device, rng, function, reference):
    x = 3 * sample_normal(rng, 4, 5, 6)

    assert compute_relative_error(cpu_or_device.compile(function)(x), reference(np.float64(x))) < 1e-6


def test_random_slices_and_permutations_match_numpy(cpu_or_device, rng):
    for _ in range(200):
        shape = rng.integers(1, 6, rng.integers(1, 5))
        x, axes = rng.integers(-99, 99, shape).astype(rng.choice([np.float32, np.int32])), rng.permutation(len(shape))
        key = tuple(slice(rng.integers(-size, size), None, rng.integers(1, 4)) for size in shape)

        def select(x, key=key, axes=axes):
            return x[key].transpose(*axes.tolist())

        np.testing.assert_array_equal(cpu_or_device.compile(select)(x), select(x), strict=True)


@pytest.mark.parametrize("group_count", [1, 3, 12])
def test_group_norm_ignores_padding(cpu_or_device, rng, group_count):
    x, (weight, bias) = 5 + sample_normal(rng, 21, 12), sample_normal(rng, 2, 12)
    norm = ops.Norm(weight, 1e-5, bias)
    run = cpu_or_device.compile(
        lambda padded, n, x: (ops.group_norm(padded, norm, group_count, n), ops.group_norm(x, norm, group_count))
    )

    expected = numpy_ops.standardize(x.reshape(21, group_count, -1), (0, 2)).reshape(21, 12) * weight + bias
    for actual in run(*pad_to_bucket(x, 16), x):
        assert compute_relative_error(actual[:21], expected) < 1e-5


def test_attention_takes_a_bias_and_masks(cpu_or_device, rng):
    queries, keys, values = sample_normal(rng, 3, 5, 8), sample_normal(rng, 1, 7, 8), sample_normal(rng, 3, 7, 4)
    bias, causal = sample_normal(rng, 3, 5, 7), np.tri(5, 7, dtype=bool)

    def attend(queries, keys, values, bias, length):
        return (
            ops.scaled_dot_product_attention(queries, keys, values, bias=bias, mask=ops.create_length_mask(length, 7)),
            ops.scaled_dot_product_attention(queries, keys, values, mask=causal, scale=0.5),
        )

    padded, masked = cpu_or_device.compile(attend)(queries, keys, values, bias, np.array([4], np.int32))

    scores = queries @ keys.swapaxes(1, 2)
    assert compute_relative_error(padded, numpy_ops.softmax((scores / 8**0.5 + bias)[..., :4]) @ values[:, :4]) < 1e-6
    assert compute_relative_error(masked, numpy_ops.softmax(np.where(causal, scores / 2, -np.inf)) @ values) < 1e-6


def test_outputs_may_be_inputs_constants_and_repeats(cpu_or_device):
    def select(x, ids):
        doubled = x * 2
        return doubled + 1, doubled, doubled.reshape(4), x, ids, x.wrap_operand(MATRIX)

    x, ids = np.ones((2, 2), np.float32), np.array([3], np.int32)

    expected = 3 * x, 2 * x, np.full(4, 2), x, ids, MATRIX
    for actual, expected_output in zip(cpu_or_device.compile(select)(x, ids), expected, strict=True):
        np.testing.assert_array_equal(actual, expected_output)


def test_state_is_read_and_assigned_in_program_order(cpu_or_device):
    state, x = State(2, 3), np.ones((2, 3), np.float32)

    def accumulate(x):
        before = state.read(x.graph)
        state.assign(before + x)
        after = state.read(x.graph)
        state.assign(x * 0 + 10)
        return before * 1.5, after

    run = cpu_or_device.compile(accumulate)
    state.write(4 * x[:1], 1)
    assert [output[:, 0].tolist() for output in run(x)] == [[0, 6], [1, 5]]
    assert [output[:, 0].tolist() for output in run(x)] == [[15, 15], [11, 11]]
    state.reset()
    state.write(2 * x[:1])
    assert [output[:, 0].tolist() for output in run(x)] == [[3, 0], [3, 1]]


def test_graph_keeps_its_state_and_layers_alive(cpu_or_device):
    def convolve(x):
        layer = ops.Conv(Weight.from_array(np.ones((16, 1, 1), np.float32)), groups=16)
        state = State(5000, 16)
        state.assign(state.read(x.graph) + ops.convolve(x, layer))
        return state.read(x.graph)

    run, x = cpu_or_device.compile(convolve), np.ones((5000, 16), np.float32)
    run(x)
    gc.collect()

    np.testing.assert_array_equal(run(x), 2 * x)


def test_buckets_bound_the_traces_and_the_padding():
    traced_lengths = []

    def sum_rows(x, length):
        traced_lengths.append(x.shape[0])
        return ops.reduce_sum(ops.zero_padding(x + 1, length), 0)

    run = Backend(1).compile(sum_rows)
    for length in [*range(1, 513), *range(512, 0, -7)]:
        assert run(*pad_to_bucket(np.ones((length, 2), np.float32), 4)).tolist() == [[2 * length] * 2]

    assert len(traced_lengths) == len(set(traced_lengths)) == 64
    assert all(0 <= get_bucket_length(length, 4) - length < max(4, length / 16) for length in range(1, 100_000, 13))


@pytest.mark.parametrize(("row_count", "expected_thread_counts"), [(4, [1]), (8192, [1, 3, 1])])
def test_built_in_ops_between_kernels_use_all_threads_if_they_are_large(rng, row_count, expected_thread_counts):
    x, norm = sample_normal(rng, row_count, 64), ops.Norm(None, 1e-5, np.zeros(64, np.float32))

    def compute(x):
        return ops.normalize(ops.tanh(ops.normalize(x, norm)) * 2, norm)

    graph = Graph(Backend(3).context, [x])
    graph.finish(compute(*graph.inputs))

    assert graph.native.list_thread_counts() == expected_thread_counts
    expected = numpy_ops.standardize(2 * np.tanh(numpy_ops.standardize(x)))
    assert compute_relative_error(Backend(3).compile(compute)(x), expected) < 1e-6


def create_conv(*shape, **options):
    return ops.Conv(Weight.from_array(np.ones(shape, np.float32)), **options)


def create_rotated_layer():
    return ops.LinearWeights(Weight(Weight.from_array(np.ones((16, 48), np.float32), I8_R).stored, is_rotated=True))


BIAS = np.ones((1, 16), np.float32)
# Each takes float32 x of shape (4, 48) and int32 ids of shape (1,).
INVALID_CALLS = [
    (lambda x, ids: x + x[:3], "broadcast"),
    (lambda x, ids: x + ids, "float32"),
    (lambda x, ids: ids * 2, "float32"),
    (lambda x, ids: x + np.ones((1, 1, 1, 1, 48)), "1 to 4 axes"),
    (lambda x, ids: x + np.ones((0, 1, 48)), "elements"),
    (lambda x, ids: x @ x, "cannot multiply"),
    (lambda x, ids: x[0] @ x.transpose(), "cannot multiply"),
    (lambda x, ids: x.reshape(2, 2, 48) @ x.reshape(4, 48, 1), "broadcast"),
    (lambda x, ids: x.reshape(5, -1), "cannot reshape"),
    (lambda x, ids: x.reshape(-4, -48), "elements"),
    (lambda x, ids: x.reshape(1, 1, 1, 4, 48), "1 to 4 axes"),
    (lambda x, ids: x.transpose(0, 0), "permutation"),
    (lambda x, ids: x.swapaxes(0, 2), "out of range"),
    (lambda x, ids: x.broadcast_to(2, 48), "broadcast"),
    (lambda x, ids: x.broadcast_to(2**20, 2**20, 4, 48), "elements"),
    (lambda x, ids: x.copy_strided((5, 48), (48, 1)), "exceeds"),
    (lambda x, ids: x[2:2], "elements"),
    (lambda x, ids: x[0, 0], "1 to 4 axes"),
    (lambda x, ids: x[::-1], "positive step"),
    (lambda x, ids: x[0, 0, 0], "too many"),
    (lambda x, ids: x[ids], "must be integers"),
    (lambda x, ids: ops.pad(x, [(-1, 0)]), "non-negative"),
    (lambda x, ids: ops.pad(x, [(1, 1)] * 3), "leading axes"),
    (lambda x, ids: ops.concatenate([x, x[:, :3]], 0), "cannot concatenate"),
    (lambda x, ids: ops.concatenate([x[0], ids], 0), "cannot concatenate"),
    (lambda x, ids: ops.concatenate([x, x[:, 0]], 1), "cannot concatenate"),
    (lambda x, ids: ops.concatenate([], 0), "at least one"),
    (lambda x, ids: ops.softmax(ids), "float32"),
    (lambda x, ids: ops.reduce_sum(ids), "float32"),
    (lambda x, ids: ops.tanh(ids), "float32"),
    (lambda x, ids: ops.glu(x[:, :3]), "even"),
    (lambda x, ids: ops.linear(x), "at least one"),
    (lambda x, ids: ops.group_norm(x, ops.Norm(None, 1e-5), 5), "does not divide"),
    (lambda x, ids: ops.zero_padding(x, x), "length must be int32"),
    (lambda x, ids: ops.convolve(x, create_conv(16, 47, 3)), "cannot convolve"),
    (lambda x, ids: ops.convolve(x, create_conv(48, 1, 5, groups=48)), "cannot convolve"),
    (lambda x, ids: ops.convolve(x, create_conv(16, 1, 3)), "cannot convolve"),
    (lambda x, ids: ops.convolve(x[:, :1], create_conv(16, 1, 1), create_conv(32, 1, 1, groups=32)), "cannot convolve"),
    (lambda x, ids: ops.convolve(x, create_conv(16, 48, 3, 3)), "cannot convolve"),
    (lambda x, ids: ops.convolve(x, create_conv(16, 48, 3, stride=0)), "stride=0"),
    (lambda x, ids: ops.convolve(x, create_conv(16, 48, 3, stride=(1, 2))), "does not fit"),
    (lambda x, ids: ops.convolve(x, create_conv(16, 16, 3, groups=3)), "must divide"),
    (lambda x, ids: ops.scaled_dot_product_attention(x, x[:, :8], x), "cannot multiply"),
    (lambda x, ids: ops.scaled_dot_product_attention(x, x, x[:3]), "cannot multiply"),
    (lambda x, ids: ops.scaled_dot_product_attention(x, x, x, mask=np.ones((2, 4, 4))), "must broadcast"),
    (lambda x, ids: ops.relative_attention(x, x[:3, :16], BIAS, BIAS), "at least 7"),
    (lambda x, ids: ops.relative_attention(x, x.reshape(12, 16), BIAS, BIAS), "odd number"),
    (lambda x, ids: ops.lstm_cell(x, x[:3, :12]), "equal row counts"),
    (lambda x, ids: ops.linear(x, create_rotated_layer()), "multiple of 64"),
    (lambda x, ids: State(4, 47).assign(x), "cannot assign"),
    (lambda x, ids: State(4, 48).write(BIAS), "cannot write"),
    (lambda x, ids: [x], "must return a tensor"),
]


@pytest.mark.parametrize(("function", "message"), INVALID_CALLS)
def test_invalid_calls_raise(cpu_or_device, function, message):
    with pytest.raises(ValueError, match=message):
        cpu_or_device.compile(function)(np.ones((4, 48), np.float32), np.ones(1, np.int32))


def test_index_out_of_range_raises_index_error():
    with pytest.raises(IndexError, match="index 2"):
        Backend(1).compile(lambda x: x[2])(np.ones((2, 2), np.float32))


def test_tensor_of_another_trace_is_rejected():
    traced = []
    run = Backend(1).compile(lambda x: traced.append(x) or x + traced[0])
    run(np.ones(1, np.float32))

    with pytest.raises(ValueError, match="only in the trace"):
        run(np.ones(2, np.float32))
