"""Captures audio from a pipe or a microphone until `stop_event` is set."""

import os
import re
import select
from collections.abc import Iterable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from audiopy.audio.byte_stream import READ_BYTES, ByteStream
from audiopy.audio.containers import PROBE_BYTES, has_container_format
from audiopy.audio.sources import AudioSource, LiveAudio
from audiopy.audio.wav import WavReader, read_wav_header
from audiopy.errors import AudioError

_POLL_SECONDS = 0.05
# FFmpeg cannot open the first bytes of these formats if their header is long or, as in MP4, may come last.
_FILE_SIGNATURE = re.compile(
    rb"RIFF|RF64|FORM|ID3[\x02-\x04]|fLaC|OggS|caff|....(ftyp|moov|mdat)|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75", re.DOTALL
)


def open_pipe(descriptor: int, name: str, sample_rate: int, channel_count: int, stop_event: Event) -> AudioSource:
    """Open the file descriptor `descriptor` as an audio source, called `name` in error messages.

    16-bit WAV is returned as live audio, and any other format that FFmpeg recognizes as a file object to decode. The
    rest is live audio in raw 16-bit little-endian PCM, which `sample_rate` and `channel_count` describe. Reading ends
    when `stop_event` is set.
    """
    stream = ByteStream(_iter_pipe_chunks(descriptor, name, stop_event), name)
    if not (head := stream.peek(PROBE_BYTES)) and not stop_event.is_set():
        raise AudioError(f"{name}: no audio arrived before the end of the input")
    if wav := read_wav_header(stream):
        if wav.is_pcm16 and wav.channel_count in (1, 2):
            return LiveAudio(_iter_wav_blocks(wav, stop_event), wav.sample_rate, name, wav.stated_duration)
        stream.unread(wav.header)
    elif not (_FILE_SIGNATURE.match(head) or has_container_format(head)):
        return LiveAudio(_iter_pcm_blocks(iter(stream.read, b""), channel_count), sample_rate, name)
    return cast(BinaryIO, stream)


def _iter_pipe_chunks(descriptor: int, name: str, stop_event: Event) -> Iterator[bytes]:
    try:
        while not stop_event.is_set():
            if select.select([descriptor], [], [], _POLL_SECONDS)[0]:
                if not (chunk := os.read(descriptor, READ_BYTES)):
                    return
                yield chunk
    except OSError as error:
        raise AudioError(f"{name}: {error.strerror}") from error


def _iter_wav_blocks(first: WavReader, stop_event: Event) -> Iterator[NDArray[np.int16]]:
    """Yield the samples of `first`, and of the WAV files that follow it in its stream."""
    wav: WavReader | None = first
    while wav:
        if not wav.is_pcm16 or wav.sample_rate != first.sample_rate or not wav.channel_count:
            raise AudioError(f"{wav.stream.name}: a WAV file in another format follows")
        yield from _iter_pcm_blocks(wav.iter_data(), wav.channel_count)
        if wav.is_truncated and not stop_event.is_set():
            raise AudioError(f"{wav.stream.name}: the WAV file is cut off")
        wav = read_wav_header(wav.stream)


def _iter_pcm_blocks(chunks: Iterable[bytes], channel_count: int) -> Iterator[NDArray[np.int16]]:
    pending = b""
    for received in chunks:
        pending += received
        aligned_length = len(pending) - len(pending) % (2 * channel_count)
        yield np.frombuffer(pending[:aligned_length], "<i2").reshape(-1, channel_count)
        pending = pending[aligned_length:]


def open_microphone(channel_count: int, stop_event: Event) -> LiveAudio:
    """Capture `channel_count` channels from the default input device at its default rate until `stop_event` is set."""
    try:
        import sounddevice
    except (ImportError, OSError) as error:
        raise AudioError(f"the microphone needs audiopy[microphone] and the PortAudio library ({error})") from error
    try:
        sample_rate = round(sounddevice.query_devices(kind="input")["default_samplerate"])
    except (sounddevice.PortAudioError, ValueError) as error:
        raise AudioError(f"no microphone was found ({error})") from error

    block_queue: SimpleQueue[NDArray[np.float32]] = SimpleQueue()  # buffers audio during inference
    dropout_times: list[float] = []
    sample_count = 0

    def enqueue_block(block: NDArray[np.float32], _frame_count: int, _time: object, error_flags: object) -> None:
        nonlocal sample_count
        if error_flags:  # an overflow or underflow of the device's buffer
            dropout_times.append(sample_count / sample_rate)
        sample_count += len(block)
        block_queue.put(block.copy())

    def iter_blocks() -> Iterator[NDArray[np.float32]]:
        try:
            with sounddevice.InputStream(
                sample_rate, sample_rate // 20, channels=channel_count, callback=enqueue_block
            ) as stream:
                while not (stop_event.is_set() and block_queue.empty()):
                    if stop_event.is_set():
                        stream.stop()
                    elif not stream.active and block_queue.empty():
                        raise AudioError("the microphone stopped delivering audio")
                    with suppress(Empty):
                        yield block_queue.get(timeout=_POLL_SECONDS)
        except sounddevice.PortAudioError as error:
            raise AudioError(f"the microphone cannot be read ({error})") from error

    return LiveAudio(iter_blocks(), sample_rate, "the microphone", dropout_times=dropout_times)
