"""Sampling a token from logits."""

from collections.abc import Callable, Sequence

import numpy as np

from audiopy.formats.tensors import Floats

Sampler = Callable[[Floats], int]
LogitsProcessor = Callable[[Sequence[int], Floats], None]
"""Takes the tokens generated so far, and changes the next logits in place."""


def create_nucleus_sampler(temperature: float, top_p: float, seed: int) -> Sampler | None:
    """A sampler over the smallest set of tokens whose probability reaches `top_p`, or None if `temperature` is 0."""
    if not temperature:
        return None
    rng = np.random.default_rng(seed)

    def sample_token(logits: Floats) -> int:
        with np.errstate(over="ignore"):  # at a tiny temperature all but the maximum overflow to -inf, correctly
            weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
        total = weights.sum()
        # Tokens below this weight cannot sum to 1 - top_p, so they need no sorting.
        tokens = np.flatnonzero(weights >= min(1.0, (1 - top_p) * total / len(weights)))
        if top_p < 1:
            tokens = tokens[np.argsort(-weights[tokens], kind="stable")]
            tokens = tokens[: np.searchsorted(np.cumsum(weights[tokens]), top_p * total) + 1]
        return int(rng.choice(tokens, p=weights[tokens] / weights[tokens].sum()))

    return sample_token


def logsumexp(logits: Floats) -> float:
    """The value to subtract from `logits` to get log probabilities."""
    maximum = logits.max()
    return float(maximum + np.log(np.exp(logits - maximum).sum())) if maximum > -np.inf else -np.inf
