"""Selects each token from the cheapest output that gives the same choice as the full logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from audiopy.formats.tensors import Floats
from audiopy.generation.hotwords import HotwordLogitsProcessor
from audiopy.generation.outputs import ARGMAX, CANDIDATES, LOGITS, GreedyCandidate, Output, OutputKind
from audiopy.generation.ranges import RangeLogitsProcessor
from audiopy.generation.request import GenerationRequest
from audiopy.generation.runner import DecoderRunner, LanguageModel
from audiopy.generation.sampling import LogitsProcessor, Sampler, logsumexp

_MAX_CANDIDATE_FRACTION = 1 / 16  # of the vocabulary; beyond it the whole LM head is no slower


class TokenSelector(Protocol):
    def get_output(self, tokens: Sequence[int]) -> Output:
        """The output needed for the token after `tokens`."""
        ...

    def select_token(self, tokens: Sequence[int], output: Any, /) -> tuple[int, float | None]:
        """The token after `tokens`, and its log probability if `output` tells it."""
        ...


def create_token_selector(runner: DecoderRunner[LanguageModel], request: GenerationRequest) -> TokenSelector:
    """The cheapest selector on `runner` for the sampler and the logits processors of `request`."""
    head = runner.head
    match request.sampler, request.logits_processors:
        case None, []:
            return ArgmaxSelector()
        case None, [HotwordLogitsProcessor() as hotwords] if (
            head.has_fast_argmax and len(hotwords.token_ids) <= _MAX_CANDIDATE_FRACTION * head.vocab_size
        ):
            return CandidateSelector(hotwords, head.get_rows(hotwords.token_ids), head.vocab_size)
        case None, [RangeLogitsProcessor() as ranges] if runner.is_on_device:
            return RangeSelector(ranges)
    return LogitsSelector(request.logits_processors, request.sampler)


class ArgmaxSelector:
    def get_output(self, tokens: Sequence[int]) -> Output:
        return ARGMAX

    def select_token(self, tokens: Sequence[int], token: int) -> tuple[int, None]:
        return token, None


@dataclass(frozen=True)
class LogitsSelector:
    logits_processors: Sequence[LogitsProcessor]
    sampler: Sampler | None

    def get_output(self, tokens: Sequence[int]) -> Output:
        return LOGITS

    def select_token(self, tokens: Sequence[int], logits: Floats) -> tuple[int, float]:
        for process_logits in self.logits_processors:
            process_logits(tokens, logits)
        token = self.sampler(logits) if self.sampler else int(logits.argmax())
        return token, float(logits[token]) - logsumexp(logits)


@dataclass(frozen=True)
class CandidateSelector:
    """Hotwords only raise logits, so the greedy token is one of theirs or the greedy token without them."""

    hotwords: HotwordLogitsProcessor
    hotword_weights: Floats  # the LM head's rows for `hotwords.token_ids`
    vocab_size: int

    def get_output(self, tokens: Sequence[int]) -> Output:
        return CANDIDATES

    def select_token(self, tokens: Sequence[int], candidate: GreedyCandidate) -> tuple[int, None]:
        logits = np.full(self.vocab_size, -np.inf, np.float32)
        logits[candidate.token] = candidate.logit
        logits[self.hotwords.token_ids] = np.einsum("vd,d->v", self.hotword_weights, candidate.hidden)  # no BLAS
        self.hotwords(tokens, logits)
        return int(logits.argmax()), None


@dataclass(frozen=True)
class RangeSelector:
    """Applies `processor` on a device, which then returns six numbers for each token in place of the logits."""

    processor: RangeLogitsProcessor

    def get_output(self, tokens: Sequence[int]) -> Output:
        return Output(OutputKind.RANGES, self.processor.suppressed_ids, self.processor.get_ranges(tokens))

    def select_token(self, tokens: Sequence[int], summary: Floats) -> tuple[int, float]:
        (token, probability, _), (pooled_token, pooled_probability, pooled_total) = summary.tolist()
        if pooled_total > probability:
            token, probability = pooled_token, pooled_probability / pooled_total
        return int(token), math.log(probability)
