"""Finds the extent of a WAV file's audio. FFmpeg stops at a stale length, and does not report a short file."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from audiopy.audio.byte_stream import ByteStream

WAV_SIGNATURE = re.compile(rb"(RIFF|RF64|BW64)....WAVE", re.DOTALL)

_MAX_HEADER_BYTES = 1 << 24
# Programs that write to a pipe state a size near the limit of a 32-bit integer.
_PLACEHOLDER_SIZES = range(0x7F00_0000, 0x8001_0000), range(0xFFFF_0000, 1 << 32)
_METADATA_SIGNATURE = re.compile(rb"LIST|id3 |ID3|TAG|APETAGEX")
_FORMAT = struct.Struct("<HHIIHH")
_CHUNK_ID = re.compile(rb"\w[\w ]{3}")
_PCM_FORMAT_TAG, _EXTENSIBLE_FORMAT_TAG = 1, 0xFFFE
_FIXED_WIDTH_FORMAT_TAGS = (_PCM_FORMAT_TAG, 3, 6, 7)  # also float, A-law and µ-law


@dataclass
class WavReader:
    """Reads one WAV file from `stream`, where `header` was just consumed. The sizes are those that it states."""

    stream: ByteStream
    header: bytes
    file_size: int
    data_size: int
    channel_count: int
    sample_rate: int
    byte_rate: int
    is_pcm16: bool
    frame_size: int  # the bytes of one sample of all channels, or 0 if the audio is compressed
    received_size: int = 0

    @property
    def has_stated_size(self) -> bool:
        return self.data_size > 0 and not any(self.data_size in sizes for sizes in _PLACEHOLDER_SIZES)

    @property
    def stated_duration(self) -> float | None:
        """An estimate for compressed audio, whose byte rate may be nominal."""
        return self.data_size / self.byte_rate if self.has_stated_size and self.byte_rate else None

    @property
    def is_truncated(self) -> bool:
        """Valid once `iter_data` is exhausted."""
        return self.has_stated_size and self.received_size < self.data_size

    def skip_audio(self, seconds: float) -> float:
        """Discard the first `seconds` of uncompressed audio. Returns the duration that was discarded."""
        if (size := math.floor(seconds * self.sample_rate) * self.frame_size) <= 0:
            return 0.0
        self.received_size = self.stream.skip_bytes(min(size, self.data_size))
        if size > self.data_size and self._has_unstated_audio():
            self.received_size += self.stream.skip_bytes(size - self.data_size)
        return self.received_size // self.frame_size / self.sample_rate

    def iter_data(self) -> Iterator[bytes]:
        """Yield the audio's bytes, including any after the stated size. `stream` is left at the next file, if any."""
        stream = self.stream
        for chunk in stream.iter_chunks(self.data_size - self.received_size):
            self.received_size += len(chunk)
            yield chunk
        if self.received_size > self.data_size or self._has_unstated_audio():
            yield from iter(stream.read, b"")
        elif not WAV_SIGNATURE.match(stream.peek(12)):
            stream.skip_bytes(self._trailer_size)

    @property
    def _trailer_size(self) -> int:
        return self.file_size - len(self.header) - self.data_size

    def _has_unstated_audio(self) -> bool:
        """Whether `stream`, which is at the stated end of the audio, continues with more."""
        if len(following := self.stream.peek(13)) <= 1 or WAV_SIGNATURE.match(following):
            return False
        # Some writers omit the padding byte after an odd size.
        return not any(_is_trailer(following[pad:], self._trailer_size) for pad in {0, self.data_size % 2})


def read_wav_header(stream: ByteStream) -> WavReader | None:
    """Consume the WAV header at the start of `stream`. If there is no complete one, consume nothing and return None."""
    if not WAV_SIGNATURE.match(stream.peek(12)):
        return None
    offset, chunks = 12, dict[bytes, bytes]()
    while offset < _MAX_HEADER_BYTES and len(header := stream.peek(offset + 8)) == offset + 8:
        chunk_id, size = struct.unpack_from("<4sI", header, offset)
        if chunk_id == b"data":
            if len(format_chunk := chunks.get(b"fmt ", b"")) < 16:
                break
            format_tag, channel_count, sample_rate, byte_rate, block_size, bits = _FORMAT.unpack_from(format_chunk)
            if format_tag == _EXTENSIBLE_FORMAT_TAG:
                format_tag = int.from_bytes(format_chunk[24:26], "little")
            (riff_size,) = struct.unpack_from("<I", header, 4)
            if len(chunks.get(b"ds64", b"")) >= 16:
                riff_size, size = struct.unpack_from("<QQ", chunks[b"ds64"])
            stream.skip_bytes(len(header))
            is_pcm16 = format_tag == _PCM_FORMAT_TAG and bits == 16
            is_fixed_width = format_tag in _FIXED_WIDTH_FORMAT_TAGS and 8 * block_size == bits * channel_count
            frame_size = block_size if is_fixed_width else 0
            return WavReader(
                stream, header, riff_size + 8, size, channel_count, sample_rate, byte_rate, is_pcm16, frame_size
            )
        if chunk_id in (b"fmt ", b"ds64"):
            chunks[chunk_id] = stream.peek(offset + 8 + min(size, 40))[offset + 8 :]
        elif not _CHUNK_ID.match(chunk_id):
            break
        offset += 8 + size + size % 2
    return None


def _is_trailer(data: bytes, trailer_size: int) -> bool:
    """Whether `data` starts a tag, or a chunk within the `trailer_size` bytes that the header leaves for chunks."""
    is_chunk = _CHUNK_ID.match(data) and 8 + int.from_bytes(data[4:8], "little") <= trailer_size
    return bool(is_chunk or _METADATA_SIGNATURE.match(data))
