"""Skips the packets before a start time. They are timed without being decoded, so later frames keep their times."""

from collections import deque
from contextlib import suppress
from typing import Any

import av

_PREROLL_PACKETS = 16  # enough to restore MP3's bit reservoir and the overlap of any transform
_SYNC_BYTES = 2
_MAX_OVERLAP_SECONDS = 0.5


class PacketSkipper:
    """Selects the packets of `stream` that end before `start_seconds`, and whose duration is known from an earlier one.

    With `checks_sync_word`, a packet must also begin like that earlier one. Otherwise corruption would go unnoticed in
    a format without timestamps.
    """

    def __init__(self, stream: av.AudioStream, start_seconds: float, *, checks_sync_word: bool) -> None:
        self._stream, self._start_seconds, self._checks_sync_word = stream, start_seconds, checks_sync_word
        self._time_base = float(stream.time_base or 0)
        self._durations: dict[tuple[int, bytes], float] = {}
        self._preroll: deque[av.Packet[Any]] = deque(maxlen=_PREROLL_PACKETS)
        self._position = 0.0  # an upper bound of the end of the packets so far
        self._offset = 0.0  # maps a timestamp to a position
        self.is_active = start_seconds > 0

    def add_lost_seconds(self, seconds: float) -> None:
        """Account for missing audio that the timestamps do not show."""
        self._position += seconds

    def skip_packet(self, packet: av.Packet[Any], origin: float) -> tuple[float | None, float] | None:
        """The timestamp and duration of `packet` in seconds, or None if it must be decoded. Times start at `origin`."""
        time = None if (pts := packet.pts) is None else pts * self._time_base
        if time is not None:
            if (drift := time - origin + self._offset - self._position) > 0:
                self._position += drift
            elif drift < -_MAX_OVERLAP_SECONDS:  # a timestamp reset
                self._offset -= drift
        key = self._get_key(packet)
        duration = self._durations.get(key)
        self._position += duration or key[0] * self._time_base
        self.is_active = self._position < self._start_seconds
        if duration and self.is_active:
            self._preroll.append(packet)
            return time, duration
        while self._preroll:
            with suppress(av.FFmpegError):
                self._stream.decode(self._preroll.popleft())
        return None

    def record_frames(self, packet: av.Packet[Any], frames: list[av.AudioFrame]) -> None:
        """Store the duration of the `frames` of `packet`, if the packet states it to within the time base."""
        key, duration = self._get_key(packet), sum(frame.samples / frame.rate for frame in frames)
        if key[0] and abs(key[0] * self._time_base - duration) < self._time_base:
            self._durations[key] = duration

    def _get_key(self, packet: av.Packet[Any]) -> tuple[int, bytes]:
        return packet.duration or 0, bytes(packet)[:_SYNC_BYTES] if self._checks_sync_word else b""
