from contextlib import contextmanager
from itertools import count, product

import numpy as np
import pytest

from audiopy.generation import (
    Cancelled,
    Finish,
    GenerationRequest,
    Prompt,
    Stage,
    run_steps,
    run_unbatched,
    search_beams,
)
from audiopy.generation.alignment import align_tokens, compute_dtw_path


class FakeSlots:
    """Holds each slot's tokens in place of keys and values."""

    def __init__(self):
        self.sequences = {}

    @property
    def lengths(self):
        return {slot: len(sequence) for slot, sequence in self.sequences.items()}

    def copy(self, source, destination, length):
        self.sequences[destination] = self.sequences[source][:length]


class FakeRunner:
    """A model over a few tokens whose probabilities depend on the whole sequence so far. Token 0 stops."""

    def __init__(self, get_probabilities):
        self.get_probabilities, self.slots, self.acquired_slots = get_probabilities, FakeSlots(), {0}

    def get_encoder_slot(self, slot):
        return 0

    @contextmanager
    def open_sequence(self, encoder_slot):
        self.acquired_slots.add(slot := next(index for index in count() if index not in self.acquired_slots))
        yield slot
        self.acquired_slots.remove(slot)

    def prefill(self, slot, prompt):
        self.slots.sequences[slot] = ()
        return run_unbatched(Stage.PREFILL, lambda: self.compute_logits(slot))

    def decode_step(self, slots, tokens):
        for slot, token in zip(slots, tokens, strict=True):
            self.slots.sequences[slot] += (token,)
        return run_unbatched(Stage.DECODE, lambda: [self.compute_logits(slot) for slot in slots])

    def compute_logits(self, slot):
        return np.log(np.float32(self.get_probabilities(self.slots.sequences[slot])))


def run_search(get_probabilities, beam_size, max_new_tokens=20):
    request = GenerationRequest(Prompt([0]), max_new_tokens, [0])
    return run_steps(search_beams(FakeRunner(get_probabilities), 0, request, beam_size))


def test_a_beam_finds_what_greedy_decoding_misses():
    def get_probabilities(sequence):
        return {(): [0.01, 0.55, 0.44], (1,): [0.36, 0.32, 0.32]}.get(sequence, [0.98, 0.01, 0.01])

    assert (run_search(get_probabilities, 1).tokens, run_search(get_probabilities, 2).tokens) == ((1, 0), (2, 0))


@pytest.mark.parametrize("beam_size", [1, 2, 5, 9])
def test_each_beam_is_scored_on_its_own_sequence(beam_size):
    for seed in range(20):

        def get_probabilities(sequence, seed=seed):
            return np.random.default_rng([seed, len(sequence), *sequence]).dirichlet([0.2, 1, 1, 1]) + 1e-9

        best = run_search(get_probabilities, beam_size)

        expected = [np.log(get_probabilities(best.tokens[:index])[token]) for index, token in enumerate(best.tokens)]
        np.testing.assert_allclose(best.logprobs, expected, atol=1e-4)


def test_a_search_reports_the_token_limit():
    assert run_search(lambda _: [1e-6, 0.6, 0.3, 0.1], 2, max_new_tokens=4).finish is Finish.TOKEN_LIMIT


@pytest.mark.parametrize("step_count", [0, 2])
def test_a_cancelled_search_returns_its_best_beam_and_releases_its_slots(step_count):
    runner = FakeRunner(lambda _: [1e-6, 0.6, 0.3, 0.1])
    steps = search_beams(runner, 0, GenerationRequest(Prompt([0]), 20, [0]), 2)
    call = next(steps)
    for _ in range(step_count):
        call = steps.send(call.operation.run(call.arguments))

    with pytest.raises(StopIteration) as stop:
        steps.throw(Cancelled())

    hypothesis = stop.value.value
    assert (hypothesis.finish, hypothesis.tokens, runner.acquired_slots) == (Finish.CANCELLED, (1,) * step_count, {0})


def compute_reference_dtw_path(similarity):
    sums = np.full(np.add(similarity.shape, 1), -np.inf)
    sums[0, 0] = 0
    for i, j in product(*map(range, similarity.shape)):
        sums[i + 1, j + 1] = similarity[i, j] + max(sums[i, j], sums[i, j + 1], sums[i + 1, j])
    start_columns, (row, column) = {}, similarity.shape
    while (row, column) != (0, 0):
        start_columns[row - 1] = column - 1
        row, column = max([(row - 1, column - 1), (row - 1, column), (row, column - 1)], key=sums.__getitem__)
    return [start_columns[row] for row in range(len(similarity))]


def test_the_path_is_that_of_reference_dynamic_time_warping(rng):
    for _ in range(200):
        similarity = rng.standard_normal(rng.integers(1, 12, 2))

        assert compute_dtw_path(similarity).tolist() == compute_reference_dtw_path(similarity)


def test_tokens_begin_where_attention_moves_to_them_despite_short_outliers():
    scores = np.float32(8 * (np.arange(3)[:, None] == np.repeat([0, 1, 2], [20, 10, 30])))[None]
    scores[0, 2, 10:12] = 9

    assert align_tokens(scores).tolist() == [0, 20, 30]
