"""Atomic file replacement, and writes to outputs that cannot be replaced."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

_MAX_SYMLINK_DEPTH = 40


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds and is deleted otherwise.

    A replaced file's mode is kept, and so are its owner and group where the process may set them.
    """
    path = path.resolve()  # if path is a symlink, replace its target
    temporary_path = path.with_name(f".audiopy-{secrets.token_hex(8)}.partial")
    previous_status = path.stat() if path.exists() else None
    try:
        if previous_status:
            temporary_path.touch(0o600)  # the previous file may be private
        yield temporary_path
        with temporary_path.open("rb") as file:
            if previous_status:
                _copy_permissions(previous_status, file.fileno())
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Yield a seekable file whose content reaches `path` if the block succeeds.

    A regular file is replaced atomically. A stream, as in `is_stream`, is written to.
    """
    if not is_stream(path):
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            yield file
        return
    with TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        # Opening a descriptor's path again would truncate a redirected file, and fails for a socket.
        descriptor = find_descriptor(path)
        with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream:
            shutil.copyfileobj(spool, stream)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor such as /dev/stdout, which must not be replaced."""
    return find_descriptor(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


def find_descriptor(path: Path) -> int | None:
    """The file descriptor of this process that `path` names, such as 1 for /dev/stdout, or None."""
    descriptor_directory = Path("/dev/fd").resolve()
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == descriptor_directory:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _copy_permissions(status: os.stat_result, descriptor: int) -> None:
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # only root may give a file away
            os.fchown(descriptor, owner, group)
    with suppress(OSError):  # a file system without modes, such as FAT
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
