"""Beam search."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from audiopy.formats.tensors import Floats
from audiopy.generation.request import Finish, GenerationRequest, Hypothesis
from audiopy.generation.runner import DecoderRunner, LanguageModel
from audiopy.generation.sampling import logsumexp
from audiopy.generation.steps import Cancelled, Steps


class _Beam(NamedTuple):
    slot: int
    hypothesis: Hypothesis


def search_beams(
    runner: DecoderRunner[LanguageModel], slot: int, request: GenerationRequest, beam_size: int
) -> Steps[Hypothesis]:
    """Of the first `beam_size` sequences to stop, the one with the highest mean log probability.

    The search starts in the acquired `slot` of `runner`, and acquires the other slots itself.
    """
    beams, finish = [_Beam(slot, Hypothesis((), ()))], Finish.TOKEN_LIMIT
    stopped: list[Hypothesis] = []
    with ExitStack() as stack:
        encoder_slot = runner.get_encoder_slot(slot)
        slots = [slot, *(stack.enter_context(runner.open_sequence(encoder_slot)) for _ in range(beam_size - 1))]
        try:
            logits: Sequence[Floats] = [(yield from runner.prefill(slot, request.prompt))]
            while True:
                beams = _extend_beams(beams, logits, request, beam_size, stopped)
                if len(stopped) >= beam_size or not beams or len(beams[0].hypothesis.tokens) >= request.max_new_tokens:
                    break
                beams = _assign_slots(runner, beams, slots)
                last_tokens = [beam.hypothesis.tokens[-1] for beam in beams]
                logits = yield from runner.decode_step([beam.slot for beam in beams], last_tokens)
        except Cancelled:
            finish = Finish.CANCELLED
    if len(stopped) < beam_size:  # the few that stopped early must compete with the longer ones
        stopped += [replace(beam.hypothesis, finish=finish) for beam in beams]
    return max(stopped, key=lambda hypothesis: hypothesis.avg_logprob)


def _extend_beams(
    beams: list[_Beam], logits: Sequence[Floats], request: GenerationRequest, beam_size: int, stopped: list[Hypothesis]
) -> list[_Beam]:
    """The best `beam_size` continuations, in their parents' slots. Better ones that stop are added to `stopped`."""
    candidates = []
    for index, ((_, hypothesis), row) in enumerate(zip(beams, logits, strict=True)):
        for process_logits in request.logits_processors:
            process_logits(hypothesis.tokens, row)
        normalizer, cumulative_logprob = logsumexp(row), sum(hypothesis.logprobs)
        for _ in range(beam_size + 1):  # one more, since one of them may be a stop token
            token = int(row.argmax())
            if (logprob := float(row[token]) - normalizer) > -np.inf:
                candidates.append((cumulative_logprob + logprob, index, token, logprob))
            row[token] = -np.inf

    children: list[_Beam] = []
    for _, index, token, logprob in sorted(candidates, reverse=True):
        slot, parent = beams[index]
        child = Hypothesis((*parent.tokens, token), (*parent.logprobs, logprob))
        if token in request.stop_token_ids:
            stopped.append(child)
        else:
            children.append(_Beam(slot, child))
        if len(children) == beam_size:
            break
    return children


def _assign_slots(runner: DecoderRunner[LanguageModel], children: list[_Beam], slots: list[int]) -> list[_Beam]:
    """A beam's first child keeps its slot. The others get copies of it in the slots of beams without children."""
    free_slots = sorted(set(slots) - {child.slot for child in children})
    assigned: dict[int, Hypothesis] = {}
    for parent_slot, hypothesis in children:
        slot = free_slots.pop() if parent_slot in assigned else parent_slot
        runner.slots.copy(parent_slot, slot, runner.slots.lengths[parent_slot])
        assigned[slot] = hypothesis
    return [_Beam(*item) for item in assigned.items()]
