"""Runs a command in a new process, and measures its wall time and peak memory."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

type Measurements = dict[str, float]

# A child's peak RSS starts at its parent's, so a small intermediate process starts the command.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(f"\\n{os.waitstatus_to_exitcode(status)} {time.perf_counter() - start} {peak_bytes}")
"""
_INCOMPLETE_RESULT_ERROR = re.compile(
    r"audiopy: error: (.*: the (transcript|speech) is incomplete|\d+ of \d+ files failed)"
)


@dataclass(frozen=True)
class ProcessResult:
    stdout: str
    elapsed_seconds: float
    peak_bytes: int


def is_token_limit_warning(line: str) -> bool:
    return line.startswith("audiopy: warning: ") and "cut off" in line and "max_tokens" in line


def is_token_limit_exit(exit_status: int, stderr: str) -> bool:
    """Whether audiopy exited with 1 because of `max_tokens`, and reported no other warning or error."""
    lines = stderr.splitlines()
    messages = [line for line in lines if line.startswith("audiopy: ")]
    return (
        exit_status == 1
        and any(map(is_token_limit_warning, messages))
        and all(is_token_limit_warning(line) or _INCOMPLETE_RESULT_ERROR.fullmatch(line) for line in messages)
        and bool(_INCOMPLETE_RESULT_ERROR.fullmatch(lines[-1]))
    )


def run_process(
    command: Sequence[object], environment: Mapping[str, str] | None = None, *, allow_token_limit: bool = False
) -> ProcessResult:
    """Run `command` with the additional variables `environment`.

    A nonzero exit status raises `RuntimeError`, unless `allow_token_limit` is set and `max_tokens` is its only cause.
    """
    arguments = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    launcher = subprocess.run(
        arguments, env={**os.environ, **(environment or {})}, capture_output=True, encoding="utf-8"
    )
    if launcher.returncode:
        raise RuntimeError(f"{command[0]} did not start:\n{launcher.stderr[-2000:]}")
    stdout, _, usage = launcher.stdout.rstrip("\n").rpartition("\n")
    exit_status, elapsed_seconds, peak_bytes = usage.split()
    if int(exit_status) and not (allow_token_limit and is_token_limit_exit(int(exit_status), launcher.stderr)):
        raise RuntimeError(f"{command[0]} exited with status {exit_status}:\n{launcher.stderr[-2000:]}")
    return ProcessResult(stdout, float(elapsed_seconds), int(peak_bytes))


def get_audiopy_executable(python: str = sys.executable) -> Path:
    """The console script of the interpreter `python`. Unlike `-m`, it never imports from the working directory."""
    return Path(python).with_name("audiopy")


def run_audiopy(
    *flags: object,
    environment: Mapping[str, str] | None = None,
    python: str = sys.executable,
    allow_token_limit: bool = False,
) -> Measurements:
    """The metrics that a new audiopy process prints for `flags`, with its `elapsed_seconds` and `peak_gb`."""
    result = run_process([get_audiopy_executable(python), *flags], environment, allow_token_limit=allow_token_limit)
    lines = (line for line in result.stdout.split("\n") if line.startswith("metrics."))
    metrics = {key: float(value) for key, value in (line.removeprefix("metrics.").split("=") for line in lines)}
    return metrics | {"elapsed_seconds": result.elapsed_seconds, "peak_gb": result.peak_bytes / 1e9}


def to_option_flags(options: Mapping[str, object]) -> list[str]:
    return [f"--request-option={name}={value}" for name, value in options.items()]
