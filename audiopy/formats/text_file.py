"""Reads the text files that users write."""

from pathlib import Path

from audiopy.errors import AudiopyError


def read_lines(path: Path) -> list[str]:
    """The lines of the UTF-8 file `path`, whatever their line endings, and without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise AudiopyError(f"{path}: cannot be read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        line_number = len(error.object[: error.start + 1].splitlines())
        raise AudiopyError(f"{path}:{line_number}: not UTF-8 text; save the file as UTF-8") from error
