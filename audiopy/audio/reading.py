"""Reads a path, a file object, bytes or an array as blocks at a model's sample rate."""

import io
import math
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from audiopy.audio.byte_stream import READ_BYTES, ByteStream, copy_to_temporary_file
from audiopy.audio.conversion import AudioBlock, convert_blocks
from audiopy.audio.losses import LossLog
from audiopy.audio.ranges import TimeRange
from audiopy.audio.samples import SampleScaler, SourceBlock
from audiopy.audio.sources import AudioSource, LiveAudio, split_array, validate_array, validate_sample_rate
from audiopy.audio.tracks import AudioTrack, rank_tracks
from audiopy.errors import AudioError
from audiopy.formats.tensors import Floats
from audiopy.problems import Problem

_MAX_CHANNELS = 64
_CODEC_PADDING_SECONDS = 1.0
_INVALID_SAMPLES_CAUSE = "some samples are NaN, infinite or out of range"


class AudioReader:
    """Iterates once over `source`, in mono at `sample_rate`, with long gaps shortened.

    A failure is an `AudioError` if nothing could be read, and otherwise one of `problems`. Audio beyond `max_duration`
    seconds is always an error. The attributes describe what has been read so far.

    `audio_track` is a track's index, "all", or "auto" for the order of `rank_tracks` with `language`.

    Only the range from `start_seconds` to `end_seconds` is read, and `max_duration` limits that range. Blocks, problems
    and attributes keep the times of `source`, so `duration_seconds` and `stated_duration` are at most `end_seconds`.
    """

    def __init__(
        self,
        source: AudioSource,
        sample_rate: int,
        max_duration: float | None = None,
        *,
        audio_track: str = "auto",
        language: str | None = None,
        start_seconds: float = 0.0,
        end_seconds: float | None = None,
    ) -> None:
        self._range = TimeRange(start_seconds, math.inf if end_seconds is None else end_seconds)
        self._source, self._sample_rate = source, sample_rate
        self._max_duration = math.inf if max_duration is None else max_duration
        self._audio_track, self._language = audio_track, language
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "the audio"))
        self.name = name if name.isprintable() else repr(name)  # it goes into messages, and so to terminals
        self._position = self._max_position = 0.0  # in seconds, in the current track and in the longest one
        self._stated_end: float | None = None
        self.tracks: Sequence[AudioTrack] = ()
        self.track = AudioTrack()  # the current one
        self.remaining_tracks: deque[AudioTrack] = deque()
        self._losses = LossLog()
        self._has_valid_samples = self._is_too_long = False

    @property
    def duration_seconds(self) -> float:
        """The end of what has been read of the longest track."""
        return min(self._max_position, self._range.end)

    @property
    def position_seconds(self) -> float:
        """The end of what has been read of the current track."""
        return min(max(self._position, self._range.start), self._range.end)

    @property
    def stated_duration(self) -> float | None:
        return self._stated_end and min(self._stated_end, self._range.end)

    @property
    def problems(self) -> list[Problem]:
        return self._losses.list_problems(self._range)

    def __iter__(self) -> Iterator[Floats]:
        for blocks in self.iter_tracks(split_channels=False):
            yield from (block.channels[0] for block in blocks)
            return

    def iter_tracks(self, *, split_channels: bool) -> Generator[Iterator[AudioBlock]]:
        """Yield the blocks of each candidate track in turn, with one channel unless `split_channels`."""
        with self._open_source() as source:
            start = source.tell() if not isinstance(source, tuple | LiveAudio) and source.seekable() else None
            while True:
                blocks = convert_blocks(
                    self._read_track(source, start),
                    self._sample_rate,
                    self._range.context_start,
                    split_channels=split_channels,
                )
                yield self._range.trim_blocks(blocks, self._sample_rate)
                if not self.remaining_tracks:
                    return
                self.track, self._position = self.remaining_tracks.popleft(), 0.0

    @contextmanager
    def _open_source(self) -> Iterator[BinaryIO | LiveAudio | tuple[object, object]]:
        source = self._source
        with ExitStack() as stack:
            try:
                if isinstance(source, str | os.PathLike):
                    source = stack.enter_context(Path(source).open("rb"))
                elif isinstance(source, bytes):
                    source = io.BytesIO(source)
                if isinstance(source, LiveAudio) or (isinstance(source, tuple) and len(source) == 2):
                    pass
                elif not hasattr(source, "read"):
                    type_name = type(source).__name__
                    raise AudioError(f"audio is a path, a binary file, bytes or (samples, rate), not {type_name}")
                elif not source.seekable():
                    stream = ByteStream.from_file(source)
                    needs_seeking = self._audio_track == "all" or _needs_seeking(stream)  # each track takes a pass
                    source = (
                        stack.enter_context(copy_to_temporary_file(stream)) if needs_seeking else cast(BinaryIO, stream)
                    )
            except (OSError, ValueError) as error:
                raise AudioError(f"{self.name}: {_describe_error(error)}") from error
            yield source

    def _read_track(
        self, source: BinaryIO | LiveAudio | tuple[object, object], start: int | None
    ) -> Iterator[SourceBlock]:
        """The validated float blocks of the current track of `source`, which is a file from `start` if it can seek."""
        scaler = SampleScaler()
        try:
            if isinstance(source, LiveAudio | tuple):
                self._select_track([AudioTrack()])
                blocks = self._iter_live(source) if isinstance(source, LiveAudio) else self._iter_array(*source, scaler)
            else:
                blocks = self._iter_file(source, start)
            with closing(blocks):
                yield from self._convert_blocks(blocks, scaler)
        except (AudioError, OSError) as error:
            cause = _describe_error(error).removeprefix(f"{self.name}: ")
            has_audio = self._has_valid_samples and self._max_position > self._range.start
            if self._is_too_long or not (has_audio or self.remaining_tracks):
                raise AudioError(f"{self.name}: {cause}") from error
            end = max(self.duration_seconds, self.stated_duration or 0)
            subject = f"track {self.track}" if len(self.tracks) > 1 else "audio"
            self._losses.add_interval(self._position, end, f"reading failed ({cause}), so {subject} is missing")
        is_last_track = not self.remaining_tracks or start is None
        if is_last_track and 0 < self._range.start >= self._max_position:
            cause = f"the start ({self._range.start:g} s) is past the end of the audio ({self._max_position:.2f} s)"
            raise AudioError(f"{self.name}: {cause}")
        if self.duration_seconds and not (self._has_valid_samples or self.remaining_tracks):
            raise AudioError(f"{self.name}: all samples are NaN, infinite or out of range")

    def _convert_blocks(self, blocks: Iterator[SourceBlock], scaler: SampleScaler) -> Iterator[SourceBlock]:
        """Validate `blocks`, and convert those of the range and its context to floats."""
        context_start = self._range.context_start
        for block in blocks:
            sample_rate, (channel_count, sample_count) = block.sample_rate, block.channels.shape
            validate_sample_rate(sample_rate, self.name)
            if channel_count > _MAX_CHANNELS:
                raise AudioError(f"{self.name}: {channel_count} channels are more than the {_MAX_CHANNELS} allowed")
            offset = round(max(self._position, block.run_start) * sample_rate)
            self._advance_position((offset + sample_count) / sample_rate)
            if (skipped_count := max(0, context_start * sample_rate - offset)) < sample_count:
                channels, invalid_indices = scaler.convert_samples(block.channels[:, skipped_count:])
                self._has_valid_samples |= len(invalid_indices) < channels.shape[1]
                if len(invalid_indices):
                    first, last = (offset + skipped_count + invalid_indices[[0, -1]]).tolist()
                    self._losses.add_interval(first / sample_rate, (last + 1) / sample_rate, _INVALID_SAMPLES_CAUSE)
                yield block._replace(channels=channels, run_start=max(block.run_start, context_start))
            if self._position >= self._range.context_end:
                return

    def _advance_position(self, position: float) -> None:
        self._position, self._max_position = position, max(self._max_position, position)
        self._check_duration(position)

    def _check_duration(self, end: float) -> None:
        """Raise an error if the range exceeds `max_duration` in audio that lasts until `end` seconds."""
        if min(end, self._range.end) > self._range.start + self._max_duration:
            self._is_too_long = True
            raise AudioError(f"{self.name}: the audio is longer than the {self._max_duration:g} s allowed")

    def _select_track(self, tracks: Sequence[AudioTrack]) -> int:
        """The index of the current track among `tracks`. The first call determines the candidates."""
        if not self.tracks:
            if self._audio_track == "auto":
                candidates = [track for track in rank_tracks(tracks, self._language) if track.is_decodable]
            elif not (candidates := [track for track in tracks if self._audio_track in ("all", str(track.index))]):
                available = ", ".join(map(str, tracks))
                raise AudioError(f"{self.name}: there is no audio track {self._audio_track}, only {available}")
            self.tracks, self.track, self.remaining_tracks = tracks, candidates[0], deque(candidates[1:])
        return min(self.track.index, len(tracks) - 1)  # a later link of a chained file may have fewer

    def _iter_live(self, source: LiveAudio) -> Generator[SourceBlock]:
        sample_rate, self._stated_end = validate_sample_rate(source.sample_rate, self.name), source.stated_duration
        for block in source.blocks:
            while source.dropout_times:
                time = source.dropout_times.pop(0)
                self._losses.add_interval(time, time, "the input device dropped samples")
            yield from split_array(validate_array(block, self.name), sample_rate)

    def _iter_array(self, samples: object, sample_rate: object, scaler: SampleScaler) -> Generator[SourceBlock]:
        sample_rate, channels = validate_sample_rate(sample_rate, self.name), validate_array(samples, self.name)
        self._stated_end = max(channels.shape) / sample_rate
        self._check_duration(self._stated_end)
        blocks = list(split_array(channels.T if len(channels) > channels.shape[1] else channels, sample_rate))
        for block in blocks:  # so that all blocks have the same scale
            scaler.update_scale(block.channels)
        yield from blocks

    def _iter_file(self, file: BinaryIO, start: int | None) -> Generator[SourceBlock]:
        # FFmpeg takes 70 ms to load, and arrays do not need it.
        from audiopy.audio.decoding import FileDecoder, sum_packet_durations

        if start is not None:
            file.seek(start)
            max_end = self._range.start + self._max_duration
            if max_end < self._range.end and not self.tracks:  # rejected before any work is spent on it
                allowed = max_end + _CODEC_PADDING_SECONDS
                self._check_duration(sum_packet_durations(file, self.name, allowed) - _CODEC_PADDING_SECONDS)
        elif self.tracks:
            raise AudioError(f"{self.name}: a pipe can be read only once; set audio_track")
        decoder = FileDecoder(file, self.name, self._select_track, self._losses, self._range.context_start)
        for block in decoder:
            self._stated_end = decoder.stated_duration
            yield block
        if self._position < self._range.context_start:  # the track ends in audio that was omitted
            self._advance_position(decoder.position_seconds)


def _needs_seeking(stream: ByteStream) -> bool:
    """Whether `stream` is an AVI file, or an MP4 file that is not fragmented. Their index may follow the audio."""
    head = stream.peek(12)
    return head[8:] == b"AVI " or (head[4:8] in (b"ftyp", b"mdat") and b"mvex" not in stream.peek(READ_BYTES))


def _describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
