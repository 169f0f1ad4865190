"""Prints results to stdout and messages to stderr."""

import logging
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from audiopy.errors import AudiopyError

if TYPE_CHECKING:
    from audiopy.tasks import Metrics, Problem, SpeechMetrics

# Control characters, line separators, bidirectional overrides, and the undecodable bytes of a file name
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _EscapingFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        return escape_text(f"audiopy: {label}{record.message}")


def configure_streams() -> None:
    """Send log records to stderr, and occupy any closed standard descriptor so that no file is opened in its place.

    Reading a closed stdin and writing to a closed stdout still fail, because each is opened in the opposite direction.
    """
    for name, mode, flags in (("stdin", "r", os.O_WRONLY), ("stdout", "w", os.O_RDONLY), ("stderr", "w", os.O_WRONLY)):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("audiopy").setLevel(logging.INFO)


def escape_text(text: str) -> str:
    """`text` with Python's backslash escapes in place of the characters that a terminal would interpret."""
    return _UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def is_stdout(output_path: Path) -> bool:
    """Whether `output_path` is "-", or a name of descriptor 1 without an extension, such as /dev/stdout."""
    from audiopy.formats.atomic import find_descriptor

    return output_path == Path("-") or (not output_path.suffix and find_descriptor(output_path) == 1)


def print_values(values: Mapping[str, object], prefix: str = "", *, to_stderr: bool = False) -> None:
    """Print `values` as key=value lines with `prefix` before each key, to stdout unless `to_stderr` is set."""
    from audiopy.tasks import to_single_line

    for key, value in values.items():
        # Each value is one line, so that a transcript cannot inject another key. It is written as bytes, so that the
        # locale's encoding cannot reject it.
        text = f"{value:.6g}" if isinstance(value, float) else to_single_line(str(value))
        line = f"{prefix}{key}={text}\n".encode(errors="surrogateescape")
        if to_stderr:
            click.echo(line, nl=False, err=True)
        else:
            write_stdout(line)


def print_problems(problems: Sequence[Problem]) -> None:
    """Print `problems`, if there are any, to stdout as one key=value line of JSON."""
    from audiopy.output import render_problems

    if problems:
        print_values({"problems": render_problems(problems)})


def print_metrics(metrics: Metrics | SpeechMetrics, load_ms: float, threads: int, *, to_stderr: bool = False) -> None:
    """Print `metrics`, `load_ms` and `threads` as key=value lines, to stdout unless `to_stderr` is set."""
    values, rtf = asdict(metrics), metrics.rtf
    values |= {f"{stage}_ms": ms for stage, ms in values.pop("stages_ms", {}).items()}
    values |= {"rtf": rtf, "x_realtime": 1 / rtf if rtf else 0.0, "load_ms": load_ms, "threads": threads}
    print_values(values, "metrics.", to_stderr=to_stderr)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows` to stdout in left-aligned columns."""
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_text(escape_text("  ".join(map(str.ljust, row, column_widths, strict=True)).rstrip()) + "\n")


def print_text(text: str) -> None:
    """Write `text` to stdout as UTF-8, without appending a newline."""
    write_stdout(text.encode(errors="surrogateescape"))


def write_stdout(data: bytes) -> None:
    """Write all of `data` to stdout, or raise `AudiopyError`."""
    try:
        # sys.stdout would keep the data of a failed write and fail again at exit, or drop it if it is unbuffered.
        with _suspend_progress_bar(), os.fdopen(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            stdout.write(data)
    except OSError as error:
        raise AudiopyError(f"stdout: cannot be written ({error.strerror})") from error


def print_message(message: str) -> None:
    """Print `message` to stderr on one line, after the program's name. A broken stderr does not stop the work."""
    with _suspend_progress_bar(), suppress(OSError):
        click.echo(f"audiopy: {escape_text(message)}", err=True)


def _suspend_progress_bar() -> AbstractContextManager[object]:
    """Hide any progress bar for the duration of the block. None can exist unless tqdm has been imported."""
    tqdm_module = sys.modules.get("tqdm")
    return tqdm_module.tqdm.external_write_mode() if tqdm_module else nullcontext()
