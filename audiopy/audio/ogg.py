"""Splits a chained Ogg file into its links. FFmpeg stops at a link with another codec, sample rate or layout."""

import zlib
from collections import deque
from collections.abc import Iterator

from audiopy.audio.byte_stream import ByteStream

OGG_SIGNATURE = b"OggS\0"

_HEADER_BYTES, _MAX_PAGE_BYTES = 27, 65_307
_FIRST_PAGE_FLAG, _LAST_PAGE_FLAG = 2, 4
_PREROLL_PAGES = 4  # FFmpeg needs a page to recover its timestamps, and the decoder another
_REVERSED_BITS = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))


class OggLinkReader:
    """Reads the link at the start of `stream`: the logical streams that begin together."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self.is_truncated = False  # whether corrupt or partial pages follow the last valid one
        self.start_granule: int | None = None  # while set, the pages before this granule position are omitted

    def iter_pages(self) -> Iterator[bytes]:
        """Yield the valid pages, and zeros in place of other data. `stream` is left at the next link, if any."""
        preroll: deque[bytes] = deque(maxlen=_PREROLL_PAGES)
        for page in self._iter_all_pages():
            if self.start_granule is not None and page.startswith(OGG_SIGNATURE):
                preroll.append(page)
                if int.from_bytes(page[6:14], "little", signed=True) >= self.start_granule:
                    self.start_granule = None
            elif self.start_granule is None:
                yield from preroll
                preroll.clear()
                yield page
        yield from preroll

    def _iter_all_pages(self) -> Iterator[bytes]:
        stream, has_data_pages, has_ended = self._stream, False, False
        while stream.peek(1):
            if not (page := _peek_page(stream)):
                self.is_truncated = not has_ended  # a tag may follow the last page
                index = (data := stream.peek(_MAX_PAGE_BYTES)).find(OGG_SIGNATURE, 1)
                size = index if index > 0 else max(1, len(data) - len(OGG_SIGNATURE))
                yield bytes(stream.skip_bytes(size))
                continue
            if page[5] & _FIRST_PAGE_FLAG and has_data_pages:
                return
            has_data_pages, has_ended = not page[5] & _FIRST_PAGE_FLAG, bool(page[5] & _LAST_PAGE_FLAG)
            self.is_truncated = False
            stream.skip_bytes(len(page))
            yield page


def _peek_page(stream: ByteStream) -> bytes | None:
    """The page at the start of `stream`, if it is complete and its checksum is valid."""
    header = stream.peek(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or not header.startswith(OGG_SIGNATURE):
        return None
    segment_sizes = stream.peek(_HEADER_BYTES + header[-1])[_HEADER_BYTES:]
    page = stream.peek(_HEADER_BYTES + header[-1] + sum(segment_sizes))
    # Ogg's CRC is zlib's with the opposite bit order and without the inversions.
    checksum = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return page if checksum.to_bytes(4, "big").translate(_REVERSED_BITS) == page[22:26] else None
