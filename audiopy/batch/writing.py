"""Writes output files, with errors that name them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from audiopy.errors import AudiopyError
from audiopy.formats.atomic import open_output


def write_output(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, creating its directory if needed, or raise `AudiopyError`."""
    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_output(path) as file:
            file.write(text.encode())


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` of the block to an `AudiopyError` that names the output `path`."""
    try:
        yield
    except OSError as error:
        raise AudiopyError(f"{path}: cannot be written ({error.strerror})") from error
