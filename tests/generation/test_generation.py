from dataclasses import replace

import numpy as np
import pytest

from audiopy.backend import Backend
from audiopy.generation import (
    DecoderRunner,
    Finish,
    GenerationRequest,
    Prompt,
    RangeLogitsProcessor,
    create_hotword_processors,
    create_nucleus_sampler,
    run_steps,
)
from audiopy.generation.outputs import OutputKind
from audiopy.generation.selection import CandidateSelector, LogitsSelector, create_token_selector
from generation.runner_support import compute_logits, generate_sequence, record_calls, run_batched
from support import sample_normal


def create_byte_hotwords(bias):
    return create_hotword_processors("Ada, seven eight", bias, lambda text: list(text.encode()))


def generate_batch(runner, requests):
    return run_batched([generate_sequence(runner, request) for request in requests])


@pytest.mark.parametrize("prefill_length", [1, 20, 390])
def test_decoding_steps_give_the_same_logits_as_one_prefill(decoder, backend, rng, prefill_length):
    ids = rng.integers(0, 490, 400).tolist()

    logits = compute_logits(DecoderRunner(decoder, backend), Prompt(ids[:prefill_length]), ids[prefill_length:])

    np.testing.assert_array_equal(logits[-1:], compute_logits(DecoderRunner(decoder, backend), Prompt(ids)))


def test_embeddings_replace_their_placeholders_across_passes(decoder, backend, rng):
    ids = rng.integers(0, 490, 500)
    embeddings = backend.compile(decoder.embedding)(np.int32(ids[10:450]))
    with_placeholders = Prompt([*ids[:10], *[495] * 440, *ids[450:]], embeddings, range(10, 450))

    actual = compute_logits(DecoderRunner(decoder, backend), with_placeholders)

    np.testing.assert_array_equal(actual, compute_logits(DecoderRunner(decoder, backend), Prompt(ids)))


def test_an_earlier_prompt_does_not_affect_the_logits(decoder, backend, rng):
    reused, ids = DecoderRunner(decoder, backend), [5, 6, 7, 495, 495, 8]
    with_embeddings = [Prompt(ids, sample_normal(rng, 2, 256), [3, 4]) for _ in range(2)]

    for prompt in [Prompt(ids), *with_embeddings, Prompt(ids), Prompt(ids), Prompt([5, 9, 7]), Prompt([5])]:
        expected = compute_logits(DecoderRunner(decoder, backend), prompt, [3])
        np.testing.assert_array_equal(compute_logits(reused, prompt, [3]), expected)


def test_requests_in_a_batch_get_the_tokens_they_get_alone(decoder, backend, rng):
    runner = DecoderRunner(decoder, backend)
    requests = [GenerationRequest(Prompt(rng.integers(0, 490, 3 + 7 * index)), 4 + index, ()) for index in range(9)]
    expected = [run_steps(generate_sequence(runner, request)).tokens for request in requests]
    requests[8], expected[8] = replace(requests[8], stop_token_ids=expected[8][:1]), expected[8][:1]

    hypotheses = generate_batch(runner, requests)

    assert [hypothesis.tokens for hypothesis in hypotheses] == expected
    assert [hypothesis.finish for hypothesis in hypotheses] == [*[Finish.TOKEN_LIMIT] * 8, Finish.STOP]


def test_rows_with_different_output_kinds_share_a_step(decoder, cpu_or_device, rng, monkeypatch):
    runner, prompts = DecoderRunner(decoder, cpu_or_device), [Prompt(rng.integers(0, 490, 5)) for _ in range(6)]

    def create_requests():  # a sampler has state, so each run needs a new one
        def get_ranges(tokens):
            return range(len(tokens), 400), range(500 + len(tokens), 512)

        settings = [
            {},
            {"logits_processors": create_byte_hotwords(3)},
            {"sampler": create_nucleus_sampler(1.0, 1.0, seed=3)},
            {"logits_processors": [RangeLogitsProcessor(get_ranges)]},
            {"logits_processors": [RangeLogitsProcessor(get_ranges, tuple(range(0, 400, 2)))]},
            {"logits_processors": [RangeLogitsProcessor(lambda _: (range(50, 90), range(510, 512)))]},
        ]
        return [GenerationRequest(prompt, 8, (), **one) for prompt, one in zip(prompts, settings, strict=True)]

    expected = [run_steps(generate_sequence(runner, request)) for request in create_requests()]
    passes = record_calls(monkeypatch, runner, "forward")

    actual = generate_batch(runner, create_requests())

    (last_requests,), _ = passes[-1]
    range_kind = OutputKind.RANGES if runner.is_on_device else OutputKind.LOGITS
    expected_kinds = [OutputKind.ARGMAX, OutputKind.CANDIDATES, OutputKind.LOGITS, *[range_kind] * 3]
    assert [request.output.output_kind for request in last_requests] == expected_kinds
    assert actual == expected


def test_sampled_tokens_follow_the_distribution_of_the_full_logits(decoder):
    runner, prompt = DecoderRunner(decoder, Backend(1)), Prompt([5, 6, 7])
    weights = np.exp(np.float64(compute_logits(runner, prompt)[0]) / 0.8)
    request = GenerationRequest(prompt, 1, (), create_nucleus_sampler(0.8, 1.0, seed=3))

    tokens = [token for _ in range(4000) for token in run_steps(generate_sequence(runner, request)).tokens]

    expected = 4000 * weights / weights.sum()
    assert (np.abs(np.bincount(tokens, minlength=512) - expected) < 5 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize(
    ("top_p", "expected"), [(1, [0.2, 0.5, 0.05, 0.25]), (0.7, [0, 2 / 3, 0, 1 / 3]), (0, [0, 1, 0, 0])]
)
def test_the_nucleus_is_the_smallest_set_that_reaches_top_p(top_p, expected):
    sampler, logits = create_nucleus_sampler(2.0, top_p, seed=1), np.float32(2 * np.log([0.2, 0.5, 0.05, 0.25]))

    frequencies = np.bincount([sampler(logits) for _ in range(5000)], minlength=4) / 5000

    np.testing.assert_allclose(frequencies, expected, atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([512],), "outside vocab_size=512"),
        (([-1],), "outside vocab_size=512"),
        (([],), "needs ids"),
        (([1] * 65_537,), "cannot hold 65537 positions"),
        (([1, 2], np.zeros((1, 256), np.float32), [2]), "a placeholder for each embedding"),
        (([1, 2], np.zeros((1, 256), np.float32), [-1]), "a placeholder for each embedding"),
    ],
)
def test_ids_and_positions_out_of_range_are_rejected(decoder, reference_backend, arguments, message):
    with pytest.raises(ValueError, match=message):
        compute_logits(DecoderRunner(decoder, reference_backend), Prompt(*arguments))


@pytest.mark.parametrize("bias", [0, 1, 3, 100])
def test_hotwords_select_the_same_tokens_from_candidates_as_from_all_logits(decoder, backend, rng, bias):
    runner, processors = DecoderRunner(decoder, backend), create_byte_hotwords(bias)
    requests = [GenerationRequest(Prompt(rng.integers(0, 490, 5)), 40, (), None, processors) for _ in range(5)]
    # A second processor, which changes nothing, needs all logits.
    full_requests = [replace(request, logits_processors=[*processors, lambda *_: None]) for request in requests]

    actual, expected = ([one.tokens for one in generate_batch(runner, batch)] for batch in (requests, full_requests))

    assert isinstance(create_token_selector(runner, requests[0]), CandidateSelector)
    assert isinstance(create_token_selector(runner, full_requests[0]), LogitsSelector)
    assert actual == expected
