"""Decodes a track of any FFmpeg format into blocks on the container's clock."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from audiopy.audio.avi import AviClock
from audiopy.audio.byte_stream import ByteStream
from audiopy.audio.containers import get_duration, get_format_name, list_tracks, open_container
from audiopy.audio.demuxing import TrackDemuxer
from audiopy.audio.losses import LossLog
from audiopy.audio.ogg import OGG_SIGNATURE, OggLinkReader
from audiopy.audio.samples import SourceBlock
from audiopy.audio.seeking import find_seek_timestamp
from audiopy.audio.timeline import CORRUPTION_CAUSE, Timeline
from audiopy.audio.tracks import AudioTrack
from audiopy.audio.wav import WavReader, read_wav_header
from audiopy.errors import AudioError

type TrackSelector = Callable[[Sequence[AudioTrack]], int]

_TRUNCATION_CAUSE = "the file is cut off, so audio is missing"
_ESTIMATED_TIMES_CAUSE = "the format has no timestamps, so after a gap or corruption the times are estimates"


class FileDecoder:
    """Iterates once over a track of `file`, which messages call `name`, and adds lost intervals to `losses`.

    `select_track` returns the index of the track to decode. `stated_duration` is set from the first block on.
    Audio before `start_seconds` is omitted where that saves time.
    """

    def __init__(
        self, file: BinaryIO, name: str, select_track: TrackSelector, losses: LossLog, start_seconds: float
    ) -> None:
        self._file, self._name, self._select_track, self._losses = file, name, select_track, losses
        self._timeline, self._start_seconds = Timeline(losses), start_seconds
        self.stated_duration: float | None = None

    @property
    def position_seconds(self) -> float:
        """The end of the audio so far, including any that was omitted."""
        return self._timeline.position

    def __iter__(self) -> Iterator[SourceBlock]:
        file = self._file
        start = file.tell() if file.seekable() else None
        stream = ByteStream.from_file(file)
        if not (signature := stream.peek(len(OGG_SIGNATURE))):
            raise AudioError(f"{self._name}: the file is empty")
        if wav := read_wav_header(stream):
            while wav:
                yield from self._decode_wav(wav)
                wav = read_wav_header(stream)
            return
        if start is not None:
            file.seek(start)
        if signature != OGG_SIGNATURE:
            yield from self._decode_container(stream if start is None else file)
            return
        if start is not None:
            self.stated_duration = _read_stated_duration(file, self._name) or None
            file.seek(start)
            stream = ByteStream.from_file(file)
        while stream.peek(1):
            link = OggLinkReader(stream)
            yield from self._decode_container(ByteStream(link.iter_pages()), link)
            if link.is_truncated:
                self._add_truncation(0.0)

    def _decode_wav(self, wav: WavReader) -> Iterator[SourceBlock]:
        start = self._timeline.position
        self.stated_duration = wav.stated_duration and start + wav.stated_duration
        if not wav.stream.peek(1):
            if wav.stated_duration:
                self._add_truncation(wav.stated_duration)
            return
        self._timeline.position += wav.skip_audio(self._start_seconds - start)
        data = ByteStream(wav.iter_data())
        if data.peek(1):
            data.unread(wav.header)
            yield from self._decode_container(data, wav, ignore_length="1")
        if wav.is_truncated:
            self._add_truncation((self._timeline.position - start) * (wav.data_size / wav.received_size - 1))

    def _decode_container(
        self, file: BinaryIO | ByteStream, source: WavReader | OggLinkReader | None = None, **options: str
    ) -> Iterator[SourceBlock]:
        """Decode `file`, whose bytes come from `source`, if any."""
        timeline, wav = self._timeline, source if isinstance(source, WavReader) else None
        with open_container(file, self._name, **options) as container:
            if not wav:
                self.stated_duration = self.stated_duration or get_duration(container) or None
            demuxer = self._create_demuxer(container, source)
            for block in _gather_blocks(timeline.place_frames(demuxer.iter_frames())):
                if demuxer.estimates_start is not None:
                    self._losses.add_interval(demuxer.estimates_start, timeline.position, _ESTIMATED_TIMES_CAUSE)
                yield block
            if error := demuxer.error:
                cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
                raise AudioError(f"{self._name}: {cause}") from error
            if demuxer.has_corruption and not timeline.position:
                pipe_hint = "" if self._file.seekable() else ", or in a format that cannot be read from a pipe"
                raise AudioError(f"{self._name}: the audio is corrupt throughout{pipe_hint}")
            if not wav and (missing_seconds := demuxer.measure_missing_seconds()):
                self._add_truncation(missing_seconds)
            elif demuxer.has_corruption and not (wav and wav.is_truncated):
                self._losses.add_interval(timeline.position, timeline.position, CORRUPTION_CAUSE)

    def _create_demuxer(self, container: InputContainer, source: WavReader | OggLinkReader | None) -> TrackDemuxer:
        stream, seek_timestamp = self._find_stream(container), None
        if (start_seconds := self._start_seconds - self._timeline.position) > 0:
            if isinstance(source, OggLinkReader) and len(container.streams) == 1:
                source.start_granule = (stream.start_time or 0) + int(start_seconds / float(stream.time_base))
            elif not source and self._file.seekable():
                seek_timestamp = find_seek_timestamp(self._file, self._name, stream.index, start_seconds)
        is_avi = get_format_name(container) == "avi" and self._file.seekable()
        avi_clock = AviClock(self._file, stream) if is_avi else None
        return TrackDemuxer(container, stream, start_seconds, seek_timestamp, avi_clock)

    def _find_stream(self, container: InputContainer) -> av.AudioStream:
        tracks = list_tracks(container)
        if not tracks[index := self._select_track(tracks)].is_decodable:
            raise AudioError(f"{self._name}: FFmpeg has no decoder for audio track {index}")
        return container.streams.audio[index]

    def _add_truncation(self, missing_seconds: float) -> None:
        if not (position := self._timeline.position):
            amount = f"none of its {missing_seconds:.1f} s of" if missing_seconds else "no"
            raise AudioError(f"{self._name}: the file is cut off, and holds {amount} audio")
        self._losses.add_interval(position, position + missing_seconds, _TRUNCATION_CAUSE)


def sum_packet_durations(file: BinaryIO, name: str, max_seconds: float) -> float:
    """The duration of the first track of a seekable `file`, summed without decoding until it exceeds `max_seconds`."""
    start, duration = file.tell(), 0.0
    with suppress(AudioError, OSError), open_container(file, name) as container:  # `FileDecoder` reports errors
        for packet in container.demux(audio=0):
            if (duration := duration + (packet.duration or 0) * float(packet.time_base or 0)) > max_seconds:
                break
    file.seek(start)
    return duration


def probe_duration(path: Path) -> float | None:
    """The duration that the file at `path` states, which may be an estimate or 0. None if it is not an audio file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _read_stated_duration(file, str(path))
    return None


def _read_stated_duration(file: BinaryIO, name: str) -> float | None:
    with suppress(AudioError), open_container(file, name) as container:
        return get_duration(container)
    return None


def _gather_blocks(frames: Iterator[tuple[float, av.AudioFrame]]) -> Iterator[SourceBlock]:
    """Blocks of one second. PyAV's resampler could form them, but it leaves large buffers in a reference cycle."""
    runs = groupby(frames, lambda item: (item[0], item[1].rate, item[1].layout.name, item[1].format.name))
    for (run_start, sample_rate, *_), run in runs:
        fifo = av.AudioFifo()
        for _, frame in run:
            frame.pts = None  # the FIFO would reject irregular timestamps
            fifo.write(frame)
            yield from (_to_block(block, run_start) for block in fifo.read_many(sample_rate))
        if remainder := fifo.read():
            yield _to_block(remainder, run_start)


def _to_block(frame: av.AudioFrame, run_start: float) -> SourceBlock:
    samples: NDArray[Any]
    if frame.format.name == "s64":  # to_ndarray() does not support it
        samples = np.frombuffer(frame.planes[0], np.int64, frame.samples * frame.layout.nb_channels)
    else:
        samples = frame.to_ndarray()
    names = [channel.name for channel in frame.layout.channels]
    center_index = names.index("FC") if "FC" in names else None
    channels = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
    return SourceBlock(channels, frame.rate, run_start, center_index)
