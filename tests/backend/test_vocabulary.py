import numpy as np
import pytest

from argmax_cases import create_hidden_states
from audiopy.backend import Backend, ops
from audiopy.formats.tensors import F16, F32, I8_S
from support import sample_normal


def create_ill_conditioned_table(rng, row_count, column_count):
    """Return rows with varied norms, including rows with outliers, near duplicates, exact duplicates and zero rows."""
    table = sample_normal(rng, row_count, column_count) * np.exp(sample_normal(rng, row_count, 1) / 4) * 0.03
    table[::7, :3] *= 30
    table[1::16] = table[0::16] + 1e-3 * sample_normal(rng, row_count // 16, column_count)
    table[-32:-16], table[-16:] = table[5], 0
    return np.float32(np.float16(table))


def test_fast_argmax_matches_the_full_lm_head_on_ten_thousand_states(backend, make_weight, rng):
    table = create_ill_conditioned_table(rng, 1040, 256)
    weight, states = make_weight(table, F16), create_hidden_states(rng, table, 10_000)
    run_argmax = backend.compile(lambda x: ops.argmax_linear(x, weight))
    compute_logits = backend.compile(lambda x: ops.linear(x, ops.LinearWeights(weight)))

    for batch in np.array_split(states, 1300):
        np.testing.assert_array_equal(run_argmax(batch), compute_logits(batch).argmax(axis=1))


@pytest.mark.parametrize("column_count", [128, 384, 1536])
@pytest.mark.parametrize("shared_magnitude", [0, 300], ids=["independent", "correlated"])
def test_fast_argmax_is_correct_for_any_batch_size_and_thread_count(
    isa, make_weight, rng, column_count, shared_magnitude
):
    table = np.float16(sample_normal(rng, 4400, column_count) + shared_magnitude * sample_normal(rng, column_count))
    weight, states = make_weight(table, F16), create_hidden_states(rng, table, 91)
    expected = (
        Backend(2, instruction_set=isa)
        .compile(lambda x: ops.linear(x, ops.LinearWeights(weight)))(states)
        .argmax(axis=1)
    )

    for thread_count in (1, 5):
        run_argmax = Backend(thread_count, instruction_set=isa).compile(lambda x: ops.argmax_linear(x, weight))
        batches = np.split(states, np.cumsum([1, 2, 3, 4, 5, 6, 7, 8, 9, 13]))
        np.testing.assert_array_equal(np.concatenate([run_argmax(batch) for batch in batches]), expected)


def test_fast_argmax_is_correct_with_an_outlier_channel_in_inputs_and_weights(backend, make_weight, rng):
    table = sample_normal(rng, 2048, 256)
    table[:, 5] = rng.choice([-12, 12], 2048) + table[:, 5] / 4
    weight, states = make_weight(table, F16), sample_normal(rng, 400, 256)
    states[:, 5] *= 200

    actual = backend.compile(lambda x: ops.argmax_linear(x, weight))(states)

    np.testing.assert_array_equal(actual, (np.float64(states) @ np.float16(table).T).argmax(axis=1))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_row_does_not_affect_other_rows(backend, make_weight, rng, value):
    table = sample_normal(rng, 64, 128)
    table[:, 0] = -1  # the plain kernels read such a value as a large number
    weight, states = make_weight(table, F16), table[1:]
    with weight.stored.storage.path.open("r+b") as file:
        file.write(np.float16(value).tobytes())

    np.testing.assert_array_equal(backend.compile(lambda x: ops.argmax_linear(x, weight))(states), range(1, 64))


@pytest.mark.parametrize(("weight_type", "row_count"), [(F16, 64), (F16, 50), (F32, 64)])
def test_argmax_linear_matches_numpy(backend, make_weight, rng, weight_type, row_count):
    table, x = np.float16(sample_normal(rng, row_count, 128)), sample_normal(rng, 9, 128)
    weight = make_weight(table, weight_type)

    actual = backend.compile(lambda x: ops.argmax_linear(x, weight))(x)

    np.testing.assert_array_equal(actual, (x @ np.float32(table).T).argmax(axis=1))


def test_extreme_rows_and_states_do_not_overflow_the_quantized_lm_head(backend, make_weight, rng):
    table = rng.choice(np.float32([-1, 1]), (64, 256))
    weight, expected = make_weight(table, F16), rng.integers(0, 64, 8)

    np.testing.assert_array_equal(backend.compile(lambda x: ops.argmax_linear(x, weight))(table[expected]), expected)


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_a_degenerate_state_still_gives_a_token(backend, make_weight, rng, value):
    weight = make_weight(sample_normal(rng, 64, 128), F16)

    assert 0 <= backend.compile(lambda x: ops.argmax_linear(x, weight))(np.full((1, 128), value, np.float32))[0] < 64


@pytest.mark.parametrize("weight_type", [F16, F32, I8_S], ids=lambda weight_type: weight_type.name)
def test_embedding_returns_table_rows(backend, reference_backend, make_weight, rng, weight_type):
    table, ids = rng.integers(-99, 99, (20, 32)), np.int32([3, 3, 19, 0, 3])
    weight = make_weight(table, weight_type)

    for test_backend in (backend, reference_backend):
        np.testing.assert_array_equal(test_backend.compile(lambda ids: ops.embedding(weight, ids))(ids), table[ids])


def test_a_table_truncated_while_in_use_raises_runtime_error(backend, make_weight, rng):
    weight = make_weight(sample_normal(rng, 20, 32), F32)
    weight.stored.storage.path.write_bytes(b"")

    with pytest.raises(RuntimeError, match="changed while in use"):
        backend.compile(lambda ids: ops.embedding(weight, ids))(np.int32([4]))
