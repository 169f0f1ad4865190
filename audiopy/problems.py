"""Diagnostics as data: the intervals of a result in which words may be missing or wrong."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

logger = logging.getLogger(__name__)


class Reason(StrEnum):
    """The cause of a `Problem`."""

    LOOP = "loop"
    TOKEN_LIMIT = "token_limit"
    CANCELLED = "cancelled"
    NO_TEXT = "no_text"
    MALFORMED_OUTPUT = "malformed_output"
    UNRELIABLE_TEXT = "unreliable_text"
    CORRUPT_AUDIO = "corrupt_audio"
    MODEL_FAILURE = "model_failure"


@dataclass(frozen=True)
class Problem:
    """An interval from `start` to `end`, in seconds, in which words may be missing or wrong.

    `reason` is the value of a `Reason`, and `message` is one line for people.
    """

    start: float
    end: float
    reason: str
    message: str = ""


def is_incomplete(reasons: Iterable[str]) -> bool:
    """Whether a result whose problems have `reasons` may lack words. Unreliable text covers all of its audio."""
    return any(reason != Reason.UNRELIABLE_TEXT for reason in reasons)


def log_problem(source_name: str, problem: Problem) -> None:
    """Log `problem` as a warning about `source_name`. A cancellation is not logged, since the caller requested it."""
    if problem.reason != Reason.CANCELLED:
        logger.warning("%s: %s", source_name, problem.message)
