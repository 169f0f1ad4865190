"""The input and the result of decoding one sequence."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from audiopy.generation.batch_layout import Prompt
from audiopy.generation.sampling import LogitsProcessor, Sampler


class Finish(StrEnum):
    """Why a sequence ended."""

    STOP = "stop"
    TOKEN_LIMIT = "token_limit"
    LOOP = "loop"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class GenerationRequest:
    prompt: Prompt
    max_new_tokens: int
    stop_token_ids: Collection[int]
    sampler: Sampler | None = None  # None decodes greedily
    logits_processors: Sequence[LogitsProcessor] = ()
    stops_on_repetition: bool = False


@dataclass(frozen=True)
class Hypothesis:
    """The generated `tokens`, including a stop token. `logprobs` is empty if no softmax was computed."""

    tokens: Sequence[int]
    logprobs: Sequence[float]
    finish: Finish = Finish.STOP

    @property
    def avg_logprob(self) -> float:
        return sum(self.logprobs) / max(len(self.logprobs), 1)
