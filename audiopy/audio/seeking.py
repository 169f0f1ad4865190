"""Finds a timestamp to which FFmpeg can seek without changing the times of the audio."""

from contextlib import suppress
from itertools import pairwise
from typing import BinaryIO

import av
from av.container import InputContainer

from audiopy.audio.containers import get_duration, get_format_name, open_container
from audiopy.errors import AudioError

# In other formats a seek is an estimate, as in MP3, or may cross a timestamp reset, as in MPEG-TS.
_SEEKABLE_FORMATS = ("mov", "matroska", "flac", "aiff", "caf", "w64", "au")
_PREROLL_SECONDS = 2.0
_MIN_SEEK_SECONDS = 5.0  # longer than any packet
_PROBE_COUNT = 16


def find_seek_timestamp(file: BinaryIO, name: str, stream_index: int, start_seconds: float) -> int | None:
    """A target for `InputContainer.seek` after which the stream resumes before `start_seconds`, if there is one.

    The seek is tested on another container, which starts at byte 0 of `file`. The position of `file` is preserved.
    """
    position, timestamp = file.tell(), None
    file.seek(0)
    with suppress(AudioError, OSError, StopIteration), open_container(file, name) as container:
        target = min(start_seconds, get_duration(container)) - _PREROLL_SECONDS
        if get_format_name(container) in _SEEKABLE_FORMATS and _is_seek_exact(container, stream_index, target):
            timestamp = round(target * av.time_base)
    file.seek(position)
    return timestamp


def _is_seek_exact(container: InputContainer, stream_index: int, target: float) -> bool:
    _, earliest_time = _read_packet_location(container, stream_index)
    if target < (earliest_time := earliest_time + _MIN_SEEK_SECONDS):
        return False
    container.seek(round(target * av.time_base))
    _, time = location = _read_packet_location(container, stream_index)
    if not earliest_time <= time <= target + _PREROLL_SECONDS / 2:
        return False
    if get_format_name(container) != "flac":
        return True
    # FLAC has no index. FFmpeg searches its timestamps, which do not increase throughout concatenated files.
    locations = [location]
    for index in range(1, _PROBE_COUNT):
        container.seek((container.size or 0) * index // _PROBE_COUNT, unsupported_byte_offset=True)
        locations.append(_read_packet_location(container, stream_index))
    times = [time for _, time in sorted(locations)]
    return all(earlier <= later for earlier, later in pairwise([*times, get_duration(container)]))


def _read_packet_location(container: InputContainer, stream_index: int) -> tuple[int, float]:
    """The byte position and the time of the stream's next packet. Raises StopIteration if there is none."""
    return next(
        (packet.pos or 0, packet.pts * float(packet.time_base))
        for packet in container.demux(stream_index)
        if packet.pts is not None
    )
