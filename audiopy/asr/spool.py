"""Keeps decoded audio for a second pass, since a pipe can be read only once."""

import struct
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np

from audiopy.audio import AudioBlock
from audiopy.errors import AudioError

_MAX_MEMORY_BYTES = 8 << 20
_HEADER = struct.Struct("qq")  # a block's offset and sample count


class BlockSpool:
    """The mono blocks of the recording `name`: in memory up to 8 MiB, and beyond that in an unnamed temporary file."""

    def __init__(self, name: str) -> None:
        self._name, self._file = name, SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def record_blocks(self, blocks: Iterable[AudioBlock]) -> Iterator[AudioBlock]:
        """Yield each of `blocks` after storing it."""
        for block in blocks:
            samples = np.asarray(block.channels[0], np.float32)
            try:
                self._file.write(_HEADER.pack(block.offset, len(samples)) + samples.tobytes())
                self._file.flush()
            except OSError as error:
                message = f"cannot keep the decoded audio in {gettempdir()} ({error.strerror}); set TMPDIR"
                raise AudioError(f"{self._name}: {message}") from error
            yield block

    def replay_blocks(self) -> Iterator[AudioBlock]:
        """Yield the stored blocks."""
        self._file.seek(0)
        while header := self._file.read(_HEADER.size):
            offset, sample_count = _HEADER.unpack(header)
            channels = np.empty((1, sample_count), np.float32)
            self._file.readinto(channels.data)
            yield AudioBlock(offset, channels)
