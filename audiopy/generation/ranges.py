"""A logits processor that restricts each token to two ranges of ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from audiopy.formats.tensors import Floats
from audiopy.generation.sampling import logsumexp


@dataclass(frozen=True)
class RangeLogitsProcessor:
    """`get_ranges` maps the tokens so far to an ordinary range of ids, and a pooled range of higher ids.

    The pooled ids share their probability, as neighboring timestamps do. If its sum exceeds the probability of every
    ordinary id, the ordinary range is masked too. `suppressed_ids` are never allowed.
    """

    get_ranges: Callable[[Sequence[int]], tuple[range, range]]
    suppressed_ids: tuple[int, ...] = ()

    def __call__(self, tokens: Sequence[int], logits: Floats) -> None:
        ordinary, pooled = self.get_ranges(tokens)
        logits[list(self.suppressed_ids)] = -np.inf
        logits[: ordinary.start] = logits[ordinary.stop : pooled.start] = logits[pooled.stop :] = -np.inf
        if pooled and logsumexp(logits[pooled.start : pooled.stop]) > logits[: ordinary.stop].max(initial=-np.inf):
            logits[: ordinary.stop] = -np.inf
