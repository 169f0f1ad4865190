"""Greedy decoding for connectionist temporal classification (CTC)."""

import numpy as np

from audiopy.formats.tensors import Floats
from audiopy.generation.timed_token import TimedToken


def decode_ctc(logits: Floats, blank_id: int) -> list[TimedToken]:
    """Return the tokens of the best path through the (frames, vocab_size) `logits`.

    Each run of one token other than `blank_id` gives one token, with the highest probability among its frames.
    """
    if logits.ndim != 2 or not 0 <= blank_id < logits.shape[1]:
        raise ValueError(f"logits must be (frames, vocab_size) and include {blank_id=}, not of shape {logits.shape}")
    ids = logits.argmax(axis=1)
    probabilities = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    starts = np.flatnonzero(np.diff(ids, prepend=-1)).tolist()
    return [
        TimedToken(int(ids[start]), start, stop, float(probabilities[start:stop].max()))
        for start, stop in zip(starts, [*starts[1:], len(ids)], strict=False)
        if ids[start] != blank_id
    ]
