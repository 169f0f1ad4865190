"""Opens containers with FFmpeg, and reads what their headers state."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition

from audiopy.audio.byte_stream import ByteStream
from audiopy.audio.tracks import AudioTrack
from audiopy.errors import AudioError

PROBE_BYTES = 1 << 14  # 0.5 s of raw PCM at 16 kHz, and enough frames of MP3 at any bit rate

_TELEPHONY_FORMATS = {".ul": "mulaw", ".ulaw": "mulaw", ".mulaw": "mulaw", ".al": "alaw", ".alaw": "alaw"}
_TELEPHONY_SAMPLE_RATE = 8000
_CONFIDENT_PROBE_SCORE = 50
# These streams may be joined anywhere, which gives this score. Other formats reach it on raw PCM by chance.
_STREAM_FORMATS, _STREAM_PROBE_SCORE = ("mp3", "aac", "ac3", "eac3", "mpeg", "mpegts"), 25
_FORMATS_LIKE_SILENCE = ("gsm", "cdg")  # constant samples get a confident score as these
_COMMENTARY = Disposition.comment | Disposition.visual_impaired


@contextmanager
def open_container(file: BinaryIO | ByteStream, name: str, **options: str) -> Iterator[InputContainer]:
    """Open `file`, which messages call `name`, with the demuxer's `options`. It has at least one audio track."""
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open other files or addresses.
        with _open_with_ffmpeg(file, name, options | {"protocol_whitelist": "none"}) as container:
            if not any(track.is_decodable for track in list_tracks(container)):
                raise AudioError(f"{name}: there is no audio track that can be decoded")
            yield container
    except av.FFmpegError as error:
        raise AudioError(f"{name}: not a readable audio or video file ({error.strerror})") from error


def _open_with_ffmpeg(file: BinaryIO | ByteStream, name: str, options: dict[str, str]) -> InputContainer:
    raw_format = _TELEPHONY_FORMATS.get(PurePath(name).suffix.lower())
    if raw_format and not isinstance(file, ByteStream) and file.seekable():
        start, is_raw = file.tell(), not has_container_format(file.read(PROBE_BYTES))
        file.seek(start)
        if is_raw:  # FFmpeg would assume 44.1 kHz
            return av.open(file, "r", raw_format, options | {"sample_rate": str(_TELEPHONY_SAMPLE_RATE)})
    return av.open(file, "r", options=options)


def has_container_format(head: bytes) -> bool:
    """Whether FFmpeg recognizes `head`, the first bytes of a file, with enough confidence to rule out raw samples."""
    with suppress(av.FFmpegError), av.open(ByteStream([head]), "r", options={"protocol_whitelist": "none"}) as probed:
        if probed.format.name in _FORMATS_LIKE_SILENCE:
            return False
        is_stream = probed.format.name in _STREAM_FORMATS
        return probed.probe_score >= (_STREAM_PROBE_SCORE if is_stream else _CONFIDENT_PROBE_SCORE)
    return False


def list_tracks(container: InputContainer) -> list[AudioTrack]:
    return [
        AudioTrack(
            index,
            stream.language,
            is_default=Disposition.default in stream.disposition,
            is_commentary=bool(stream.disposition & _COMMENTARY),
            is_decodable=stream.cctx is not None,
        )
        for index, stream in enumerate(container.streams.audio)
    ]


def get_duration(container: InputContainer) -> float:
    """The duration that `container` states in seconds, which may be an estimate or 0."""
    return max(0, container.duration or 0) / av.time_base


def get_format_name(container: InputContainer) -> str:
    """The first of the demuxer's names, such as "mov" for MP4 and "matroska" for WebM."""
    return container.format.name.partition(",")[0]
