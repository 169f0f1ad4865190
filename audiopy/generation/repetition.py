"""Detects a decoder that only repeats itself."""

from collections.abc import Sequence

_MIN_TOKENS = 48  # more than a few seconds of speech hold, so real repetition passes once its chunk is that short
_MIN_OCCURRENCES = 4
_MAX_PERIOD = 128


def detect_repetition(tokens: Sequence[int]) -> bool:
    """Whether `tokens` end in a sequence that occurs 4 or more times in a row and spans at least 48 tokens."""
    if len(tokens) < _MIN_TOKENS:
        return False
    for period in range(1, min(_MAX_PERIOD, len(tokens) // _MIN_OCCURRENCES) + 1):
        if tokens[-1] == tokens[-1 - period]:
            tail = tokens[-max(_MIN_TOKENS, _MIN_OCCURRENCES * period) :]
            if tail[period:] == tail[:-period]:
                return True
    return False
