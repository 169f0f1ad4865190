"""A binary stream that cannot seek, but can look ahead."""

import os
from collections.abc import Iterable, Iterator
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import BinaryIO

READ_BYTES = 1 << 16


class ByteStream:
    """Reads the concatenation of `chunks`. Messages call it `name`."""

    def __init__(self, chunks: Iterable[bytes], name: str = "") -> None:
        self._chunks, self._buffer = iter(chunks), bytearray()
        self._seekable_file: BinaryIO | None = None
        self.name = name

    @classmethod
    def from_file(cls, file: BinaryIO) -> ByteStream:
        """The rest of `file`. A read returns the bytes that have arrived, without waiting for more."""
        read = getattr(file, "read1", file.read)
        stream = cls(iter(lambda: read(READ_BYTES), b""))
        stream._seekable_file = file if file.seekable() else None
        return stream

    def seekable(self) -> bool:
        return False

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, without consuming them. There are fewer only at the end."""
        while len(self._buffer) < size and (chunk := next(self._chunks, None)) is not None:
            self._buffer += chunk
        return bytes(self._buffer[:size])

    def read(self, size: int = READ_BYTES) -> bytes:
        """From 1 to `size` bytes, or none at the end."""
        self.peek(1)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def unread(self, data: bytes) -> None:
        self._buffer[:0] = data

    def iter_chunks(self, size: int) -> Iterator[bytes]:
        """Consume the next `size` bytes, or all if there are fewer."""
        while size > 0 and (chunk := self.read(size)):
            size -= len(chunk)
            yield chunk

    def skip_bytes(self, size: int) -> int:
        """Discard the next `size` bytes, by seeking if the source can. Returns how many there were."""
        if not (file := self._seekable_file) or size <= len(self._buffer):
            return sum(map(len, self.iter_chunks(size)))
        position = file.tell() - len(self._buffer)
        self._buffer.clear()
        return file.seek(min(position + size, file.seek(0, os.SEEK_END))) - position


def copy_to_temporary_file(stream: BinaryIO | ByteStream) -> BinaryIO:
    """The rest of `stream` as a file that can seek, and is deleted when it is closed."""
    file = TemporaryFile()  # noqa: SIM115
    copyfileobj(stream, file)
    file.seek(0)
    return file
