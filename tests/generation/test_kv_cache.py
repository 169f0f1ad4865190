"""Resizing the KV cache and copying between its slots change no result."""

import numpy as np
import pytest

from audiopy.backend import Backend
from audiopy.generation import DecoderRunner, Finish, GenerationRequest, Prompt, run_steps
from generation.runner_support import append_tokens, compute_logits, generate_sequence, record_calls, run_prefill


def create_prompt(rng, length):
    return Prompt(rng.integers(0, 490, length).tolist())


def test_adding_slots_in_mid_sequence_changes_no_logit(decoder, cpu_or_device, rng):
    runner, prompt, tokens = DecoderRunner(decoder, cpu_or_device), create_prompt(rng, 37), [3, 4, 5, 6]
    slot = runner.acquire_slot()
    actual, slot_counts = [run_prefill(runner, slot, prompt)], []

    for token in tokens:
        run_prefill(runner, runner.acquire_slot(), create_prompt(rng, 5))
        slot_counts.append(runner.slots.cache.slot_count)
        actual += append_tokens(runner, slot, [token])

    assert slot_counts == [2, 4, 4, 8]
    np.testing.assert_array_equal(actual, compute_logits(DecoderRunner(decoder, cpu_or_device), prompt, tokens))


def test_growing_in_mid_sequence_and_shrinking_afterwards_change_no_logit(decoder, cpu_or_device, rng):
    runner, preallocated = (DecoderRunner(decoder, cpu_or_device, min_capacity=capacity) for capacity in (0, 2048))
    long_prompt, tokens = create_prompt(rng, 992), list(range(40))
    short_prompt = Prompt([*long_prompt.ids[:40], 7, 8])

    with runner.open_sequence() as slot:
        actual = [run_prefill(runner, slot, long_prompt)]
        assert runner.slots.cache.capacity == 1024
        actual += append_tokens(runner, slot, tokens)
        assert runner.slots.cache.capacity == 2048

    assert runner.slots.cache.capacity == 1024
    np.testing.assert_array_equal(actual, compute_logits(preallocated, long_prompt, tokens))
    # Both runners take the first 40 positions from their caches.
    np.testing.assert_array_equal(*(compute_logits(one, short_prompt, tokens) for one in (runner, preallocated)))


def test_a_huge_token_limit_reserves_only_what_the_sequence_uses(decoder, rng, monkeypatch):
    runner, prompt = DecoderRunner(decoder, Backend(1)), create_prompt(rng, 20)
    expected, cache = run_steps(generate_sequence(runner, GenerationRequest(prompt, 5, ()))).tokens, runner.slots.cache
    reservations = record_calls(monkeypatch, runner.slots, "reserve")

    hypothesis = run_steps(generate_sequence(runner, GenerationRequest(prompt, 10**15, expected[-1:])))

    assert (hypothesis.tokens, hypothesis.finish) == (expected[: expected.index(expected[-1]) + 1], Finish.STOP)
    assert max(length for (_, length), _ in reservations) == len(prompt.ids) + len(hypothesis.tokens) - 1
    assert runner.slots.cache is cache


def test_a_prefix_copied_from_another_slot_gives_the_same_logits(decoder, cpu_or_device, rng, monkeypatch):
    runner, same_slot_runner = (DecoderRunner(decoder, cpu_or_device) for _ in range(2))
    first_prompt, tokens = create_prompt(rng, 90), [3, 4]
    prompt = Prompt([*first_prompt.ids[:70], *range(490, 510)])
    first_slot = runner.acquire_slot()
    run_prefill(runner, first_slot, first_prompt)
    first_logits = compute_logits(same_slot_runner, first_prompt, tokens)
    passes = record_calls(monkeypatch, runner, "forward")

    actual = compute_logits(runner, prompt, tokens)

    assert [len(request.prompt.ids) for ((request,),), _ in passes] == [20, 1, 1]
    np.testing.assert_array_equal(actual, compute_logits(same_slot_runner, prompt, tokens))
    np.testing.assert_array_equal(append_tokens(runner, first_slot, tokens), first_logits[1:])
    if not runner.is_on_device:  # where the length of a pass does not affect rounding
        np.testing.assert_array_equal(actual, compute_logits(DecoderRunner(decoder, cpu_or_device), prompt, tokens))


def test_a_sequence_can_fill_the_context_and_no_more(decoder, cpu_or_device, rng, monkeypatch):
    monkeypatch.setattr(decoder, "context_length", 250)
    runner = DecoderRunner(decoder, cpu_or_device)

    with runner.open_sequence() as slot:
        run_prefill(runner, slot, create_prompt(rng, 249))
        append_tokens(runner, slot, [1])
        with pytest.raises(ValueError, match="cannot hold 251 positions: context_length=250"):
            append_tokens(runner, slot, [1])
