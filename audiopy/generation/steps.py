"""Computation as coroutines. A coroutine yields each unit of work, so that a scheduler can batch and order them."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple


class Stage(StrEnum):
    """The stages of recognition. The scheduler runs earlier stages first, so that decoding batches are full."""

    ENCODER = "encoder"
    PREFILL = "prefill"
    DECODE = "decode"
    WHOLE_CHUNK = "whole_chunk"  # all stages in one call, for a recognizer that has no steps


@dataclass(frozen=True)
class Operation[Argument, Result]:
    """A function from rows of arguments to one result each. Calls of equal operations can share a batch.

    A row's result must not depend on the other rows, and `run` must leave no partial state behind if it raises.
    """

    stage: Stage
    run: Callable[[Sequence[Argument]], Sequence[Result]]
    max_rows: int = 1

    def call(self, *arguments: Argument) -> Steps[Sequence[Result]]:
        """Wait, with `yield from`, for the results of `arguments`, which stay together in one batch."""
        results: Sequence[Result] = yield Call(self, arguments)
        return results


class Call(NamedTuple):
    operation: Operation[Any, Any]
    arguments: Sequence[Any]


type Steps[Result] = Generator[Call, Any, Result]
"""A coroutine that yields calls, receives their results, and returns a `Result`."""


class Cancelled(Exception):
    """Thrown into a coroutine in place of the results of its call. It may catch this to return a partial result."""


def run_unbatched[Result](stage: Stage, function: Callable[[], Result]) -> Steps[Result]:
    """Run `function` as one step of `stage`."""
    operation = Operation[None, Result](stage, lambda _: [function()])
    (result,) = yield from operation.call(None)
    return result


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run the coroutine `steps` to its end on this thread, without batching, and return its result."""
    results = None
    try:
        while True:
            operation, arguments = steps.send(results)
            results = operation.run(arguments)
    except StopIteration as stop:
        result: Result = stop.value
        return result
    finally:
        steps.close()
