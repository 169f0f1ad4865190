import sys
import threading

import numpy as np
import pytest

from audiopy import OptionError
from audiopy.backend import Backend, list_instruction_sets, ops
from audiopy.formats.tensors import I8_S
from support import sample_normal


def test_a_shape_is_traced_once_and_graphs_share_the_arena(reference_backend, rng):
    traced_shapes = []

    def add_square(x):
        traced_shapes.append(x.shape)
        return x * x + x

    function = reference_backend.compile(add_square)
    for row_count in (2, 5000, 2, 90_000, 5000, 2):  # growth reallocates the arena of the earlier graphs
        x = sample_normal(rng, row_count, 8)
        np.testing.assert_allclose(function(x), x * x + x, rtol=1e-6, atol=1e-6)

    assert traced_shapes == [(2, 8), (5000, 8), (90_000, 8)]


def test_a_graph_may_have_any_number_of_nodes(reference_backend):
    def increment_repeatedly(x):
        for _ in range(3000):
            x += np.ones(1, np.float32)
        return x

    assert reference_backend.compile(increment_repeatedly)(np.zeros(1, np.float32)) == 3000


def test_set_rows_replaces_only_those_rows(backend, rng):
    x, rows = sample_normal(rng, 6, 4), sample_normal(rng, 2, 4)

    actual = backend.compile(ops.set_rows)(x, np.int32([4, 1]), rows)

    np.testing.assert_array_equal(actual, [x[0], rows[1], x[2], x[3], rows[0], x[5]])


@pytest.mark.parametrize(
    "invalid_op",
    [
        lambda x: x + np.ones(3, np.float32),
        lambda x: x.reshape(7, 2),
        lambda x: ops.take_rows(x, x),
        lambda x: ops.normalize(x, ops.Norm(np.ones(5, np.float32), 1e-6)),
    ],
)
def test_an_invalid_shape_raises_instead_of_aborting(reference_backend, rng, invalid_op):
    with pytest.raises(ValueError, match=r"broadcast|reshape|indices"):
        reference_backend.compile(invalid_op)(sample_normal(rng, 4, 4))


def test_other_threads_run_python_during_a_computation(make_weight, rng):
    layer = ops.LinearWeights(make_weight(rng.integers(-9, 9, (512, 512)), I8_S))
    function = Backend(1, instruction_set="plain").compile(lambda x: ops.linear(x, layer))
    x, start_event, wakeups = sample_normal(rng, 2000, 512), threading.Event(), []
    function(x)
    other_thread = threading.Thread(target=lambda: (start_event.wait(), wakeups.append(1)))
    other_thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the other thread now runs only if the GIL is released
    try:
        start_event.set()
        function(x)
        has_woken = bool(wakeups)
    finally:
        sys.setswitchinterval(interval)
    other_thread.join()

    assert has_woken


def test_the_environment_can_force_an_instruction_set(monkeypatch):
    monkeypatch.delenv("AUDIOPY_ISA", raising=False)
    assert Backend(1).instruction_set == list_instruction_sets()[0]
    monkeypatch.setenv("AUDIOPY_ISA", "plain")
    assert Backend(1).instruction_set == "plain"
    monkeypatch.setenv("AUDIOPY_ISA", "mmx")
    with pytest.raises(OptionError, match=r"'mmx'.*plain"):
        Backend(1)
