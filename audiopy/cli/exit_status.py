"""Maps a result's problems to the exit status."""

from collections.abc import Sequence

from audiopy.problems import Problem, is_incomplete


def describe_failure(source_name: object, result_name: str, problems: Sequence[Problem]) -> str | None:
    """The error with which a command exits after delivering a result with `problems`, or None if it succeeds.

    `result_name` is "transcript" or "speech", and `source_name` is the file that it is about.
    """
    if not problems:
        return None
    state = "is incomplete" if is_incomplete(problem.reason for problem in problems) else "may have wrong words"
    return f"{source_name}: the {result_name} {state}"
