"""Records which recording each transcript file came from.

The record is an extended attribute of the transcript, so it adds no file and moves with it. Where those are not
supported, and for each row of a JSON Lines file, it is an entry in the cache directory. A record may be absent, so
failures to read or write one are ignored.
"""

import dbm.sqlite3
import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from audiopy.formats.tensor_cache import get_cache_directory

_ATTRIBUTE_NAME = "user.audiopy.source"
_SAMPLE_BYTES = 1 << 16


class SourceRecord(msgspec.Struct, frozen=True):
    """Identifies a recording. It holds only hashes, so a transcript that is shared reveals no path."""

    path_hash: str
    content_hash: str  # of the size, and of samples from the start, middle and end

    def is_same_recording(self, other: SourceRecord) -> bool:
        """Whether `other` is this recording, which may have been either moved or edited."""
        return self.path_hash == other.path_hash or self.content_hash == other.content_hash


def create_source_record(source: Path) -> SourceRecord | None:
    """The record of the recording `source` as it is now, or None unless it is a readable regular file."""
    if not source.is_file():
        return None
    try:
        with source.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            offsets = (0, size // 2, max(0, size - _SAMPLE_BYTES))
            samples = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, offset) for offset in offsets)
    except OSError:
        return None
    return SourceRecord(_hash_path(source), _hash_bytes(size.to_bytes(8) + samples))


def read_source_record(transcript_path: Path, row_key: str = "") -> SourceRecord | None:
    """The record of the file `transcript_path`, or of its row `row_key`, or None if it has none."""
    if not (row_key or transcript_path.is_file()):
        return None
    if sys.platform == "linux" and not row_key:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(os.getxattr(transcript_path, _ATTRIBUTE_NAME), type=SourceRecord)
    with suppress(OSError, KeyError, msgspec.DecodeError), dbm.sqlite3.open(_get_database_path()) as database:
        return msgspec.json.decode(database[_hash_path(transcript_path, row_key)], type=SourceRecord)
    return None


def write_source_record(transcript_path: Path, record: SourceRecord, row_key: str = "") -> None:
    """Store `record` for the file `transcript_path`, or for its row `row_key`."""
    data = msgspec.json.encode(record)
    if sys.platform == "linux" and not row_key:  # Python has no setxattr on macOS
        with suppress(OSError):
            os.setxattr(transcript_path, _ATTRIBUTE_NAME, data)
            return
    with suppress(OSError):
        (database_path := _get_database_path()).parent.mkdir(parents=True, exist_ok=True)
        with dbm.sqlite3.open(database_path, "c") as database:
            database[_hash_path(transcript_path, row_key)] = data


def _get_database_path() -> Path:
    return get_cache_directory() / "transcript-sources.sqlite"


def _hash_path(path: Path, row_key: str = "") -> str:
    return _hash_bytes(os.fsencode(f"{path.resolve()}\0{row_key}" if row_key else path.resolve()))


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
