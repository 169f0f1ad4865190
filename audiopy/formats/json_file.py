"""Reads JSON files and validates them against a type."""

from pathlib import Path

import msgspec

from audiopy.errors import ModelError

_MAX_BYTES = 100 << 20


def parse_json[T](text: str | bytes, schema: type[T], source: Path) -> T:
    """Decode `text` as the type `schema`. Invalid input raises a `ModelError` that names the file `source`."""
    try:
        return msgspec.json.decode(text, type=schema)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ModelError(f"{source}: {error}") from error


def read_text(path: Path) -> str:
    """Return the UTF-8 text of `path`. An unreadable or oversized file raises `ModelError`."""
    try:
        if (byte_count := path.stat().st_size) > _MAX_BYTES:
            raise ModelError(f"{path}: too large for a model's text file: {byte_count:,} bytes, limit {_MAX_BYTES:,}")
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise ModelError(f"{path}: not UTF-8 text") from error


def read_json[T](path: Path, schema: type[T]) -> T:
    """Read the JSON file `path` as the type `schema`."""
    return parse_json(read_text(path), schema, path)
