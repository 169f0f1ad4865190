"""Decodes a track packet by packet, so that corruption loses only the corrupt interval."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import av
from av.container import InputContainer

from audiopy.audio.avi import AviClock
from audiopy.audio.containers import get_duration, get_format_name
from audiopy.audio.skipping import PacketSkipper
from audiopy.errors import AudioError

JITTER_SECONDS = 0.05  # timestamps may differ from the count of samples by this much

# FFmpeg counts the frames of these formats, so lost frames leave no gap in the timestamps.
_UNTIMED_FORMATS = ("mp3", "aac", "ac3", "eac3")
_MAX_CONSECUTIVE_FAILURES = 10_000
# These formats can state a gap. Their demuxers skip corrupt data silently, which shows in the packets' positions.
_RESYNCHRONIZING_FORMATS, _MAX_FRAMING_BYTES = ("matroska", "flv"), 100
_CHECKSUMMED_CODECS = ("flac", "wavpack", "tta")
_UNSIZED_FORMATS = ("wav", "caf")  # if their size is unknown, FFmpeg marks the short last packet as corrupt
_ZERO_BASED_FORMATS = ("matroska", "ogg", "flac")
_MIN_LOST_START_SECONDS, _MIN_BYTE_RATE, _MAX_HEADER_BYTES = 0.2, 750, 2000
_AUDIO_END_TOLERANCE_SECONDS, _VIDEO_END_TOLERANCE_SECONDS = 0.1, 1.0
_AVI_PLACEHOLDER_LENGTH = 1 << 30


@dataclass(slots=True)
class TimedFrame:
    frame: av.AudioFrame | None  # None for audio that was skipped
    time: float | None  # in seconds from the start of the container
    duration: float
    follows_corruption: bool = False
    is_gap_a_loss: bool = False  # whether a gap before this frame would be lost audio, and not a stated pause


class TrackDemuxer:
    """Decodes `stream` of `container` once. The attributes describe the end of the track after the last frame.

    Audio before `start_seconds` may be skipped. After the first frame, `container` seeks to `seek_timestamp`, if any.
    `avi_clock` corrects the timestamps of an AVI file.
    """

    def __init__(
        self,
        container: InputContainer,
        stream: av.AudioStream,
        start_seconds: float,
        seek_timestamp: int | None,
        avi_clock: AviClock | None,
    ) -> None:
        self._container, self._stream, self._format = container, stream, get_format_name(container)
        self._is_indexed = self._format == "mov" and stream.frames > 0  # which a fragmented MP4 file is not
        self._is_pcm_caf = self._format == "caf" and stream.cctx.name.startswith("pcm_")
        start_time = (container.start_time or 0) / av.time_base
        # A finished Matroska or MP4 file starts at 0. Elsewhere, as in a capture, the first timestamp is arbitrary.
        starts_at_zero = self._is_indexed or (self._format == "matroska" and get_duration(container) > start_time)
        self._origin = min(0.0, start_time) if starts_at_zero else start_time
        self._track_end = self._file_end = self._origin  # timestamps, in seconds
        self._skipper = PacketSkipper(stream, start_seconds, checks_sync_word=self._format in _UNTIMED_FORMATS)
        self._seek_timestamp, self._avi_clock = seek_timestamp, avi_clock
        self._end_position: int | None = None  # of the last packet of any stream, in bytes
        self._tag_end = 0
        self._has_skipped_bytes = False
        self.has_corruption = False  # since the last frame
        self.estimates_start: float | None = None  # the time in seconds from which the times may be wrong
        self.error: Exception | None = None  # what ended the reading early

    def iter_frames(self) -> Iterator[TimedFrame]:
        decoded = self._decode_packets()
        if self._format in _UNTIMED_FORMATS:
            return self._estimate_times(decoded)
        return _retime_ogg_pages(decoded) if self._format == "ogg" else (frame for _, frame in decoded)

    def measure_missing_seconds(self) -> float:
        """How far the end that the header states lies beyond the last frame, or 0."""
        container, stream = self._container, self._stream
        if self._format in ("avi", "caf"):  # FFmpeg derives their duration from the size of the file
            length = stream.frames if stream.frames < _AVI_PLACEHOLDER_LENGTH else 0
        elif container.duration_estimation_method != "stream":
            return 0.0
        elif stream.duration and self._format != "asf":
            length = stream.duration
        else:  # the duration is that of the longest stream
            tolerance = _VIDEO_END_TOLERANCE_SECONDS if len(container.streams) > 1 else _AUDIO_END_TOLERANCE_SECONDS
            is_truncated = self._file_end < get_duration(container) - tolerance
            return get_duration(container) - self._track_end if is_truncated else 0.0
        missing_seconds = ((stream.start_time or 0) + length) * float(stream.time_base) - self._track_end
        return missing_seconds if missing_seconds > _AUDIO_END_TOLERANCE_SECONDS else 0.0

    def _decode_packets(self) -> Iterator[tuple[av.Packet[Any], TimedFrame]]:
        stream, is_first, follows_seek = self._stream, True, False
        if stream.cctx.name in _CHECKSUMMED_CODECS:
            stream.cctx.options = {"err_detect": "crccheck+explode"}
        can_state_gaps = self._is_indexed or self._avi_clock or self._format in _RESYNCHRONIZING_FORMATS
        for packet in self._demux_packets():
            frames = self._decode_packet(packet)
            if is_first and frames and self._has_lost_start(packet):
                self._origin, self.has_corruption = 0.0, True
            for frame, timestamp, duration in frames:
                if follows_seek and timestamp is not None:
                    yield packet, self._create_seek_interval(timestamp, duration)
                is_gap_a_loss = not is_first and (self._has_skipped_bytes or not can_state_gaps)
                time = None if timestamp is None else timestamp - self._origin
                timed = TimedFrame(frame, time, duration, self.has_corruption, is_gap_a_loss)
                self._track_end = (self._track_end if timestamp is None else timestamp) + duration
                self.has_corruption = self._has_skipped_bytes = is_first = follows_seek = False
                yield packet, timed
            self.has_corruption |= packet.is_corrupt and self._format not in _UNSIZED_FORMATS
            if frames and self._seek_timestamp is not None:
                self._container.seek(self._seek_timestamp)
                self._seek_timestamp, self._end_position, follows_seek = None, None, True

    def _decode_packet(self, packet: av.Packet[Any]) -> list[tuple[av.AudioFrame | None, float | None, float]]:
        """Each frame of `packet`, or None if it is skipped, with its timestamp and duration in seconds."""
        skipper = self._skipper
        if skipper.is_active and (interval := skipper.skip_packet(packet, self._origin)):
            return [(None, *interval)]
        if self._format in _UNTIMED_FORMATS and packet.size:  # concatenated files have tags between their frames
            self._tag_end = max(self._tag_end, _find_tag_end(packet))
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            self.has_corruption |= packet.pos is None or packet.pos >= self._tag_end
            return []
        if self._is_pcm_caf and frames and not packet.is_corrupt and (packet.duration or 0) > frames[0].samples:
            raise AudioError("the header is corrupt: it states more than one frame for each packet of PCM")
        if skipper.is_active:
            skipper.record_frames(packet, frames)
        return [(frame, frame.time, frame.samples / frame.rate) for frame in frames]

    def _create_seek_interval(self, timestamp: float, frame_seconds: float) -> TimedFrame:
        """The audio that the seek skipped, up to a frame of `frame_seconds` at `timestamp`."""
        duration, time_base = timestamp - self._track_end, float(self._stream.time_base or 0)
        rounding_error = math.remainder(duration, frame_seconds)
        if time_base * self._stream.cctx.sample_rate > 1 and abs(rounding_error) < 2 * time_base:
            duration -= rounding_error  # Matroska rounds timestamps to 1 ms, but whole frames were skipped
        return TimedFrame(None, self._track_end - self._origin, duration)

    def _estimate_times(self, decoded: Iterator[tuple[av.Packet[Any], TimedFrame]]) -> Iterator[TimedFrame]:
        """Time frames by counting them, and corrupt bytes by the mean byte rate so far."""
        valid_seconds = lost_seconds = 0.0
        valid_bytes = end_position = 0
        for packet, timed in decoded:
            size = len(bytes(packet).lstrip(b"\0"))  # decoders skip zeros without an error
            position = (packet.pos or 0) + packet.size - size
            lost_bytes = position - end_position if timed.follows_corruption else packet.size - size
            if valid_bytes and lost_bytes > 0:
                seconds = lost_bytes * valid_seconds / valid_bytes
                lost_seconds += seconds
                self._skipper.add_lost_seconds(seconds)
                timed.follows_corruption |= seconds > timed.duration
            timed.time = valid_seconds + lost_seconds
            if self.estimates_start is None and lost_seconds > JITTER_SECONDS:
                self.estimates_start = timed.time
            valid_seconds, valid_bytes, end_position = (
                valid_seconds + timed.duration,
                valid_bytes + size,
                position + size,
            )
            self._track_end = self._origin + valid_seconds + lost_seconds
            yield timed

    def _has_lost_start(self, first_packet: av.Packet[Any]) -> bool:
        """Whether the container starts late, and the bytes before `first_packet` could hold the missing audio."""
        start_time = (self._container.start_time or 0) / av.time_base
        if self._format not in _ZERO_BASED_FORMATS or start_time < _MIN_LOST_START_SECONDS:
            return False
        lost_bytes = (first_packet.pos or 0) - self._stream.cctx.extradata_size
        return lost_bytes > max(_MAX_HEADER_BYTES, start_time * _MIN_BYTE_RATE)

    def _demux_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the packets of the track. A failed demuxer is called again, since most resynchronize."""
        failure_count = 0
        checks_positions = self._format in _RESYNCHRONIZING_FORMATS
        while failure_count < _MAX_CONSECUTIVE_FAILURES:
            try:
                for packet in self._container.demux():
                    failure_count = 0 if packet.size else failure_count
                    if checks_positions and (position := packet.pos) is not None:
                        end_position = self._end_position or position
                        self._has_skipped_bytes |= position - end_position > _MAX_FRAMING_BYTES
                        self._end_position = max(position, end_position) + packet.size  # laced packets share a position
                    if self._avi_clock and packet.stream is self._stream:
                        self._has_skipped_bytes |= self._avi_clock.retime_packet(packet)
                        self.estimates_start = self._avi_clock.estimates_start
                    if packet.pts is not None:
                        end = packet.pts * float(packet.time_base) + _get_packet_seconds(packet)
                        self._file_end = max(self._file_end, end)
                    if packet.stream is self._stream:
                        yield packet
                return
            except av.FFmpegError as error:
                failure_count, self.has_corruption = failure_count + 1, True
                if failure_count == _MAX_CONSECUTIVE_FAILURES:
                    self.error = error.with_traceback(None)
            except Exception as error:  # PyAV forwards whatever the file object raises
                self.error = error.with_traceback(None)
                return


def _get_packet_seconds(packet: av.Packet[Any]) -> float:
    return (packet.duration or 0) * float(packet.time_base)


def _find_tag_end(packet: av.Packet[Any]) -> int:
    """The position in the file at which the ID3 tags at the start of `packet` end, or 0."""
    data = bytes(packet)
    offset = 128 if data.startswith(b"TAG") else 0
    if data.startswith(b"ID3", offset):
        offset += 10 + sum(byte << 7 * index for index, byte in enumerate(data[offset + 9 : offset + 5 : -1]))
    return (packet.pos or 0) + offset if offset else 0


def _retime_ogg_pages(decoded: Iterator[tuple[av.Packet[Any], TimedFrame]]) -> Iterator[TimedFrame]:
    """Move a page that follows lost ones to where the next page starts. FFmpeg places it before the gap."""
    previous: list[TimedFrame] = []
    for _, group in groupby(decoded, lambda item: item[0].pos):
        page = [timed for _, timed in group]
        if previous and page[0].time is not None and previous[-1].time is not None:
            gap = page[0].time - previous[-1].time - previous[-1].duration
            for timed in previous if gap > _AUDIO_END_TOLERANCE_SECONDS else ():
                timed.time = None if timed.time is None else timed.time + gap
        yield from previous
        previous = page
    yield from previous
