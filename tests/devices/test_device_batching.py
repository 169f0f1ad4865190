"""Batching on a device minimizes launches, traces and copies, and changes no result."""

from dataclasses import replace

import numpy as np
import pytest

from audiopy.backend import Backend
from audiopy.backend.compiled import CompiledFunction
from audiopy.generation import DecoderRunner, GenerationRequest, Prompt, create_gaussian_noise
from audiopy.modules import EncoderStreams
from audiopy_vibeasr.model import VibeAsr
from audiopy_vibevoice.diffusion_head import LatentSampler
from audiopy_vibevoice.model import load_model
from generation.runner_support import compute_logits, generate_sequence, record_calls, run_batched, run_decode_step
from support import GOLDEN, compute_relative_error, resolve_package, sample_normal
from whisper.runner_factory import create_runner, load_tiny_weights
from whisper.test_reference import FEATURES


@pytest.fixture(scope="module")
def vibeasr():
    return VibeAsr(resolve_package(GOLDEN / "model"))


@pytest.fixture
def traces(monkeypatch):
    return record_calls(monkeypatch, CompiledFunction, "_trace_function")


def count_launches_and_bytes(device, function):
    before, result = replace(device.counters), function()
    return (
        result,
        device.counters.launch_count - before.launch_count,
        device.counters.copied_bytes - before.copied_bytes,
    )


@pytest.mark.parametrize(
    ("sample_count", "expected_launches"),
    [(37 * 3200, 1), (9 * 3200 + 700, 1), pytest.param(243 * 3200, 2, marks=pytest.mark.slow)],
)
def test_both_encoders_take_32_seconds_in_one_launch(vibeasr, portable, device, rng, sample_count, expected_launches):
    samples, branches = 0.05 * sample_normal(rng, sample_count), list(vibeasr.branches.values())
    on_device, on_cpu = EncoderStreams(branches, portable), EncoderStreams(branches, Backend(2))
    list(on_device.encode(samples[:5000]))  # its convolution states must be reset

    passes, launch_count, _ = count_launches_and_bytes(device, lambda: list(on_device.encode(samples)))

    assert launch_count == expected_launches
    assert compute_relative_error(np.hstack(passes), np.hstack(list(on_cpu.encode(samples)))) < 0.05


def test_interleaved_recordings_do_not_affect_each_other_in_the_encoders(vibeasr, portable, rng, monkeypatch):
    monkeypatch.setattr("audiopy.modules.encoder_stream._DEVICE_FRAMES", 2)  # so that short clips take several passes
    monkeypatch.setattr("audiopy.modules.encoder_stream._DEVICE_FRAME_MULTIPLE", 2)
    streams = EncoderStreams([vibeasr.branches["acoustic"]], portable)
    recordings = [0.05 * sample_normal(rng, 4 * 3200) for _ in range(2)]
    expected = [list(streams.encode(samples)) for samples in recordings]

    interleaved = list(zip(*map(streams.encode, recordings), strict=True))

    assert len(interleaved) == 2
    np.testing.assert_array_equal(np.swapaxes(interleaved, 0, 1), expected)


def test_prompts_share_a_pass_and_finished_sequences_cause_no_trace(vibeasr, portable, device, rng, traces):
    hidden_size, runner = vibeasr.decoder.config.hidden_size, DecoderRunner(vibeasr.decoder, portable)
    prompts = [
        Prompt(rng.integers(0, 490, n).tolist(), sample_normal(rng, n // 2, hidden_size), range(n // 2))
        for n in (9, 1, 40)
    ]
    steps = [[0, 1, 2], [2, 0], [2], [1, 2]]
    prefills = [runner.prefill(runner.acquire_slot(), prompt) for prompt in prompts]
    runner.slots.reserve(2, 50)  # resizing the cache is not counted

    first, launch_count, _ = count_launches_and_bytes(device, lambda: run_batched(prefills))
    later = [
        dict(zip(slots, run_decode_step(runner, slots, [5 + slot for slot in slots]), strict=True)) for slots in steps
    ]

    assert (launch_count, len(traces)) == (1, 2)
    for slot, prompt in enumerate(prompts):
        actual = [step[slot] for step in later if slot in step]
        expected = compute_logits(DecoderRunner(vibeasr.decoder, portable), prompt, [5 + slot] * len(actual))
        assert compute_relative_error(np.stack([first[slot], *actual]), expected) < 0.02


@pytest.mark.slow
def test_whisper_timestamp_ranges_on_the_device_select_as_on_the_host_without_the_logits(portable, device):
    weights = load_tiny_weights("int8")
    runner = create_runner(weights, portable, [np.roll(FEATURES, 150 * slot, axis=0) for slot in range(3)])
    tokens, prompt = weights.tokens, Prompt(weights.tokens.build_prompt("en", False))
    requests = [
        GenerationRequest(prompt, max_new_tokens, [tokens.end], None, [tokens.create_timestamp_processor(frame_count)])
        for max_new_tokens, frame_count in ((30, 205), (30, 30), (5, 1500))
    ]
    # A second processor, which changes nothing, needs all logits on the host.
    host_requests = [replace(one, logits_processors=[*one.logits_processors, lambda *_: None]) for one in requests]

    def generate_batch(batch):
        return run_batched([generate_sequence(runner, request, slot) for slot, request in enumerate(batch)])

    on_host, _, host_bytes = count_launches_and_bytes(device, lambda: generate_batch(host_requests))
    on_device, _, device_bytes = count_launches_and_bytes(device, lambda: generate_batch(requests))

    assert device_bytes < host_bytes / 1000
    assert tokens.text.decode(on_host[0].tokens).strip() == "3, 1, 4, 1, 5, 9."
    for actual, expected in zip(on_device, on_host, strict=True):
        assert actual.tokens == expected.tokens
        np.testing.assert_allclose(actual.logprobs, expected.logprobs, atol=1e-3)


@pytest.mark.parametrize("solver", ["dpmsolver++", "sde-dpmsolver++"])
@pytest.mark.parametrize("step_count", [1, 5])
def test_all_diffusion_steps_take_one_launch(vibevoice, portable, device, rng, solver, step_count):
    head = load_model(resolve_package(vibevoice / "realtime")).acoustic_decoder.head
    conditions, samplers = (
        sample_normal(rng, 2, head.hidden_size),
        [LatentSampler(head, one) for one in (portable, Backend(1))],
    )
    for sampler in samplers:
        sampler.configure_sampling(
            {"num_inference_steps": 2, "solver": solver, "guidance_scale": 9}, create_gaussian_noise(0)
        )
        sampler.sample(conditions)
        sampler.configure_sampling(
            {"num_inference_steps": step_count, "solver": solver, "guidance_scale": 1.5}, create_gaussian_noise(1)
        )

    actual, launch_count, _ = count_launches_and_bytes(device, lambda: samplers[0].sample(conditions))

    assert launch_count == 1
    assert compute_relative_error(actual, samplers[1].sample(conditions)) < 0.02
