"""Writes media files with exact timestamps, and reads them back."""

import io
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
import soxr

from asr_support import SAMPLE_RATE, create_silence
from audiopy.audio import AudioReader

BEEP = np.float32(0.5 * np.sin(2 * np.pi * 440 * np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE))
BEEP_AND_PAUSE = np.concatenate([create_silence(0.5), BEEP, create_silence(1)])  # 2 s, with the onset at 0.5 s


@dataclass
class Track:
    """`runs` are pairs of a start time in seconds and samples at SAMPLE_RATE, as (samples,) or (samples, channels)."""

    runs: list
    codec: str = "flac"
    sample_rate: int = SAMPLE_RATE
    layout: str = "mono"
    language: str = "und"
    is_default: bool = False


class Pipe(io.RawIOBase):
    """Reads `data` without seeking, and then raises `error` if there is one."""

    def __init__(self, data, error=None):
        self._file, self._error = io.BytesIO(data), error

    def readable(self):
        return True

    def readinto(self, buffer):
        if not (size := self._file.readinto(buffer)) and self._error:
            raise self._error
        return size


def encode_media(path, *tracks, video_seconds=0, retime=None, **muxer_options):
    """Write `tracks` to `path` and return its bytes. `retime` maps the time of each audio packet to another."""
    with av.open(path, "w", options=muxer_options) as container:
        streams = [_add_audio_stream(container, track) for track in tracks]
        packets = _encode_video(container, video_seconds) if video_seconds else []
        for stream, track in zip(streams, tracks, strict=True):
            for packet in _encode_track(stream, track):
                if retime and packet.pts is not None:
                    packet.pts = packet.dts = round(
                        retime(packet.pts * float(packet.time_base)) / float(packet.time_base)
                    )
                packets.append(packet)
        container.mux(sorted(packets, key=lambda p: np.inf if p.dts is None else p.dts * float(p.time_base)))
    return path.read_bytes()


def _add_audio_stream(container, track):
    stream = container.add_stream(track.codec, track.sample_rate, options={"strict": "-2"}, layout=track.layout)
    stream.metadata["language"] = track.language
    stream.disposition = av.stream.Disposition.default if track.is_default else av.stream.Disposition(0)
    return stream


def _encode_video(container, duration_seconds):
    stream, packets = container.add_stream("mpeg4", 2, width=16, height=16), []
    for index in range(round(2 * duration_seconds)):
        frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
        frame.pts, frame.time_base = index, Fraction(1, 2)
        packets += stream.encode(frame)
    return packets + stream.encode(None)


def _encode_track(stream, track):
    """Encode the runs without gaps, since encoders join their input, and then move each run's packets to its time."""
    runs = [soxr.resample(np.float32(samples), SAMPLE_RATE, track.sample_rate) for _, samples in track.runs]
    samples, packets = np.concatenate(runs), []
    for start in range(0, len(samples), 320):
        frame = av.AudioFrame.from_ndarray(samples[start : start + 320].reshape(1, -1), "flt", track.layout)
        frame.sample_rate, frame.pts, frame.time_base = track.sample_rate, start, Fraction(1, track.sample_rate)
        packets += stream.encode(frame)
    packets += stream.encode(None)
    boundaries = np.cumsum([0, *map(len, runs[:-1])]) / track.sample_rate
    for packet in packets:
        if packet.pts is not None:
            time_base = float(packet.time_base)
            index = max(0, np.searchsorted(boundaries, packet.pts * time_base + 1e-6) - 1)
            packet.pts = packet.dts = packet.pts + round((track.runs[index][0] - boundaries[index]) / time_base)
    return packets


def read_timeline(source, **options):
    """The mono samples of `source` at SAMPLE_RATE with all gaps as silence, and its problems."""
    reader = AudioReader(source, SAMPLE_RATE, **options)
    tracks = reader.iter_tracks(split_channels=False)
    blocks = list(next(tracks))
    samples = np.zeros(blocks[-1].offset + blocks[-1].channels.shape[1], np.float32)
    for offset, (channel,) in blocks:
        samples[offset : offset + len(channel)] = channel
    return samples, reader.problems


def find_onsets(samples):
    """The times at which a sound follows at least 0.2 s of silence."""
    indices = np.flatnonzero(np.abs(samples) > 0.2)
    return list(indices[np.diff(indices, prepend=-SAMPLE_RATE) > 0.2 * SAMPLE_RATE] / SAMPLE_RATE)
