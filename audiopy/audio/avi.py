"""Times the audio of an AVI file. It has no timestamps, and FFmpeg counts only the intact, non-empty chunks."""

import re
import struct
from functools import cached_property
from typing import Any, BinaryIO

import av
import numpy as np

_CHUNK_ID = re.compile(rb"\d\d[a-z]{2}|ix\d\d|LIST|RIFF|JUNK|idx1")
_HEADER_BYTES, _LIST_HEADER_BYTES, _BUFFER_BYTES = 8, 12, 1 << 18
_MAX_DATA_START = 1 << 22
_INDEX_ENTRY = np.dtype([("id", "S4"), ("flags", "<u4"), ("offset", "<u4"), ("size", "<u4")])
_STREAM_HEADER = struct.Struct("<28xI12xI")  # dwStart and dwSampleSize
_MAX_INTERLEAVING_JUMP_SECONDS = 1.0


class AviClock:
    """Corrects the timestamps of the packets of `stream` by reading the chunk headers of the seekable `file`.

    Timestamps are in ticks of the stream's time base. A tick is one chunk, unless the stream has a fixed sample size.
    """

    def __init__(self, file: BinaryIO, stream: av.AudioStream) -> None:
        self._file, self._time_base = file, float(stream.time_base or 0)
        self._buffer, self._buffer_start = b"", 0
        self._audio_id = b"%02dwb" % stream.index
        video = next(iter(stream.container.streams.video), None)
        self._video_ids = [b"%02d%s" % (video.index, code) for code in (b"dc", b"db")] if video else []
        self._video_time_base = float(video.time_base or 0) if video else 0.0
        self._start_ticks = self._sample_size = self._data_start = self._data_end = 0
        self.estimates_start: float | None = None  # the time in seconds from which the timestamps may be wrong
        self._read_headers(stream.index)
        self._position = self._data_start  # of the next chunk
        self._offset_ticks = self._video_chunk_count = 0
        self._lag_seconds = self._lag_time = 0.0  # by how much the video led the audio, and when that was measured

    def retime_packet(self, packet: av.Packet[Any]) -> bool:
        """Correct the timestamp of the stream's next `packet`. Returns whether corrupt data precedes it."""
        if packet.pts is None or not self._data_start:
            return False
        position, video_chunk_count = (packet.pos or 0) - _HEADER_BYTES, self._video_chunk_count
        follows_corruption = not self._walk_chunks(position)
        if follows_corruption and self._read_chunk_header(position)[0] == self._audio_id:
            self._resynchronize(position, packet.pts)
        elif follows_corruption:  # FFmpeg located the packet by the index
            packet.is_corrupt = True
        packet.pts = packet.dts = packet.pts + self._offset_ticks
        if self._sample_size and self._video_chunk_count > video_chunk_count:
            self._check_interleaving(packet.pts * self._time_base, video_chunk_count * self._video_time_base)
        return follows_corruption

    def _read_headers(self, stream_index: int) -> None:
        """Read the header of the stream, and find the "movi" list, which holds the data."""
        position = 0
        while position < _MAX_DATA_START:
            chunk_id, size = self._read_chunk_header(position)
            if chunk_id == b"strh" and (stream_index := stream_index - 1) == -1:
                fields = self._read_bytes(position + _HEADER_BYTES, _STREAM_HEADER.size)
                self._start_ticks, self._sample_size = _STREAM_HEADER.unpack(fields.ljust(_STREAM_HEADER.size, b"\0"))
            elif chunk_id == b"LIST" and self._read_bytes(position + _HEADER_BYTES, 4) == b"movi":
                self._data_start, self._data_end = position + _LIST_HEADER_BYTES, position + _HEADER_BYTES + size
                return
            position += _get_chunk_stride(chunk_id, size)
        self._mark_estimates(0.0)  # the header is corrupt

    def _walk_chunks(self, stop: int) -> bool:
        """Count the chunks before the byte position `stop`. Returns False at the first corrupt header."""
        while self._position < stop:
            chunk_id, size = self._read_chunk_header(self._position)
            end = self._position + _get_chunk_stride(chunk_id, size)
            if not _CHUNK_ID.match(chunk_id) or (end > stop and chunk_id != self._audio_id):
                return False
            self._position = end
            self._video_chunk_count += chunk_id in self._video_ids
            self._offset_ticks += chunk_id == self._audio_id and not size and not self._sample_size  # a pause
        return True

    def _resynchronize(self, position: int, timestamp: int) -> None:
        """Continue after corrupt data with the chunk at `position`, to which FFmpeg gave `timestamp`."""
        positions, ticks = self._index
        if len(indices := np.flatnonzero(positions == position)):
            self._offset_ticks = int(ticks[indices[0]]) - timestamp
        else:
            ticks_per_byte = (timestamp - self._start_ticks) / max(1, self._position - self._data_start)
            self._mark_estimates((timestamp + self._offset_ticks) * self._time_base)
            self._offset_ticks += round((position - self._position) * ticks_per_byte)
        self._position = position

    def _check_interleaving(self, audio_time: float, video_time: float) -> None:
        """A stream with a fixed sample size cannot state a pause, which shows only as video stored without audio."""
        lag_seconds = video_time - audio_time
        if lag_seconds > max(0, self._lag_seconds) + _MAX_INTERLEAVING_JUMP_SECONDS:
            self._mark_estimates(self._lag_time)
        self._lag_seconds, self._lag_time = lag_seconds, audio_time

    def _mark_estimates(self, time: float) -> None:
        if self.estimates_start is None:
            self.estimates_start = time

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The byte position and the timestamp of each of the stream's chunks that the "idx1" chunk lists."""
        chunk_id, size = self._read_chunk_header(self._data_end)
        data = (
            self._read_bytes(self._data_end + _HEADER_BYTES, min(size, self._data_end)) if chunk_id == b"idx1" else b""
        )
        entries = np.frombuffer(data, _INDEX_ENTRY, len(data) // _INDEX_ENTRY.itemsize)
        is_absolute = len(entries) and entries["offset"][0] >= self._data_start
        entries = entries[entries["id"] == self._audio_id]
        positions = entries["offset"].astype(np.int64) + (0 if is_absolute else self._data_start - len(b"movi"))
        lengths = entries["size"] / self._sample_size if self._sample_size else np.ones(len(entries))
        return positions, self._start_ticks + np.cumsum(lengths) - lengths

    def _read_chunk_header(self, position: int) -> tuple[bytes, int]:
        header = self._read_bytes(position, _HEADER_BYTES)
        return header[:4], int.from_bytes(header[4:], "little")

    def _read_bytes(self, position: int, size: int) -> bytes:
        """Up to `size` bytes from `position`. The position of the file, which FFmpeg is reading, is preserved."""
        if not self._buffer_start <= position <= self._buffer_start + len(self._buffer) - size:
            previous_position = self._file.tell()
            self._buffer_start = self._file.seek(position)
            self._buffer = self._file.read(max(size, _BUFFER_BYTES))
            self._file.seek(previous_position)
        return self._buffer[position - self._buffer_start : position - self._buffer_start + size]


def _get_chunk_stride(chunk_id: bytes, size: int) -> int:
    """The distance to the next chunk header, which for a list is that of its first item."""
    return _LIST_HEADER_BYTES if chunk_id in (b"RIFF", b"LIST") else _HEADER_BYTES + size + size % 2
