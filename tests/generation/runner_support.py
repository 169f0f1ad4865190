"""Synchronous drivers for a `DecoderRunner`."""

from itertools import islice

import numpy as np

from audiopy.generation import LOGITS, generate_tokens, run_steps


def run_prefill(runner, slot, prompt, output=LOGITS):
    return run_steps(runner.prefill(slot, prompt, output))


def run_decode_step(runner, slots, tokens, output=LOGITS):
    return run_steps(runner.decode_step(slots, tokens, output))


def append_tokens(runner, slot, tokens):
    """The logits after each of `tokens`, with one decoding step for each."""
    return [run_decode_step(runner, [slot], [token])[0] for token in tokens]


def compute_logits(runner, prompt, tokens=(), encoder_slot=0):
    """The logits after `prompt` and after each of `tokens`, in a new sequence."""
    with runner.open_sequence(encoder_slot) as slot:
        return np.stack([run_prefill(runner, slot, prompt), *append_tokens(runner, slot, tokens)])


def generate_sequence(runner, request, encoder_slot=0):
    """A coroutine that decodes `request` in a slot of its own."""
    with runner.open_sequence(encoder_slot) as slot:
        return (yield from generate_tokens(runner, slot, request))


def run_batched(coroutines):
    """The results of `coroutines`. As in the scheduler, each step batches the calls of the earliest stage."""
    calls, results = {index: next(coroutine) for index, coroutine in enumerate(coroutines)}, {}
    while calls:
        operation = min((call.operation for call in calls.values()), key=lambda operation: operation.stage == "decode")
        indices = [index for index, call in calls.items() if call.operation == operation][: operation.max_rows]
        outputs = iter(operation.run([argument for index in indices for argument in calls[index].arguments]))
        for index in indices:
            try:
                calls[index] = coroutines[index].send(list(islice(outputs, len(calls[index].arguments))))
            except StopIteration as stop:
                results[index] = stop.value
                del calls[index]
    return [results[index] for index in range(len(coroutines))]


def record_calls(monkeypatch, owner, name):
    """Patch the attribute `name` of `owner`, and return a list that collects (arguments, result) of each call."""
    calls, original = [], getattr(owner, name)

    def record_call(*arguments):
        copies = [np.copy(value) if isinstance(value, np.ndarray) else value for value in arguments]
        calls.append((copies, result := original(*arguments)))
        return result

    monkeypatch.setattr(owner, name, record_call)
    return calls
