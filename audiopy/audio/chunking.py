"""Splits an audio stream into speech chunks that fit a model's input limit, and drops long silences."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from audiopy.audio.chunk import AudioChunk, get_frame_index
from audiopy.audio.vad import FRAME_SECONDS, OFFSET_THRESHOLD, ONSET_THRESHOLD, VoiceActivityDetector, confirm_speech
from audiopy.formats.tensors import Floats

LONG_SILENCE_SECONDS = 3.0
_SPEECH_PADDING_SECONDS = 0.45
# A speech onset needs this many speech frames in that window; a change of musical note has fewer.
_MIN_ONSET_FRAMES, _ONSET_WINDOW_FRAMES = 4, 8
_HANGOVER_SECONDS = 1.0  # within this distance of speech, frames that reach OFFSET_THRESHOLD count as speech
# A frame of padding with this many times the power of the quietest one is a non-speech sound.
_NON_SPEECH_POWER_RATIO = 30.0
_MAX_DOUBTFUL_SPEECH_SECONDS = 3.0
_MIN_CHUNK_SECONDS = 0.1  # a shorter chunk cannot contain a word


@dataclass(frozen=True)
class ChunkingConfig:
    sample_rate: int
    max_samples: int  # the maximum length of a chunk
    frame_samples: int  # a split within speech makes the chunk's length a multiple of this
    # The non-speech duration that ends a chunk; must be at least _SPEECH_PADDING_SECONDS.
    silence_seconds: float = LONG_SILENCE_SECONDS
    split_only_when_full: bool = False  # if set, a silence ends a chunk only once it has reached max_samples
    prefers_long_chunks: bool = (
        True  # if not, the best pause is taken however early, which is more often a sentence end
    )

    @property
    def min_remainder_samples(self) -> int:
        """The minimum length of the audio after a split. A shorter final chunk would have too little context."""
        return self.max_samples // 6

    def split_first_chunk(self, audio: AudioChunk) -> tuple[AudioChunk, AudioChunk]:
        """Split `audio` into a chunk of at most `max_samples` and the remainder."""
        latest = min(self.max_samples, len(audio.samples) - self.min_remainder_samples)
        earliest, prefers_late = self.max_samples // 3, self.prefers_long_chunks
        return audio.split(audio.find_split_point(earliest, latest, self.frame_samples, prefers_late=prefers_late))


class LengthChunker:
    """Chunks one channel without a VAD. It drops nothing, and splits only audio that exceeds `config.max_samples`.

    `start_offset` is added to the offset of every chunk.
    """

    def __init__(self, config: ChunkingConfig, start_offset: int = 0) -> None:
        self._config, self._offset = config, start_offset
        self._blocks: list[Floats] = []
        self._sample_count = 0

    def push_block(self, block: Floats, *, is_final: bool = False) -> Iterator[AudioChunk]:
        """Append `block`, and yield the chunks that it completes. `is_final` marks the end of the stream."""
        config = self._config
        self._blocks.append(block)
        self._sample_count += len(block)
        while self._sample_count > config.max_samples + (0 if is_final else config.min_remainder_samples):
            chunk, remainder = config.split_first_chunk(self._get_buffered_chunk())
            self._offset, self._blocks, self._sample_count = (
                remainder.offset,
                [remainder.samples],
                len(remainder.samples),
            )
            yield chunk
        if is_final and self._sample_count:
            yield self._get_buffered_chunk()

    def _get_buffered_chunk(self) -> AudioChunk:
        return AudioChunk(self._offset, np.concatenate(self._blocks), self._config.sample_rate)


class VadChunker:
    """Chunks one channel incrementally, and buffers only the samples that the next chunk needs.

    `start_offset` is added to the offset of every chunk.
    """

    def __init__(self, config: ChunkingConfig, start_offset: int = 0) -> None:
        self._config = config
        self._start_offset = start_offset
        self._vad = VoiceActivityDetector(
            config.sample_rate, score_every_frame=config.silence_seconds < LONG_SILENCE_SECONDS
        )
        self._silence_samples = round(config.silence_seconds * config.sample_rate)
        self._padding_samples = round(_SPEECH_PADDING_SECONDS * config.sample_rate)
        self._hangover_samples = round(_HANGOVER_SECONDS * config.sample_rate)
        self._recent_speech_flags: deque[bool] = deque(maxlen=_ONSET_WINDOW_FRAMES)

        # Sample offsets, relative to the first sample passed to push_block().
        self._received_count = self._buffer_start = 0
        self._speech_end = self._sound_start = self._sound_end = self._hangover_end = 0
        self._chunk_start: int | None = None  # None while no chunk is open
        self._blocks: deque[Floats] = deque()
        self._probabilities: deque[float] = deque()
        self._frame_count = 0

    def push_block(self, block: Floats, *, is_final: bool = False) -> Iterator[AudioChunk]:
        """Append `block`, and yield the chunks that it completes. `is_final` marks the end of the stream."""
        self._blocks.append(block)
        self._received_count += len(block)
        for probability in self._vad.compute_speech_probabilities(block, is_final=is_final):
            yield from self._process_frame(probability)
        if is_final and self._chunk_start is not None:
            end = min(self._speech_end + self._padding_samples, self._received_count)
            if self._received_count - self._speech_end < self._silence_samples:
                end = min(self._received_count, max(end, self._chunk_start + self._config.max_samples))
            yield from self._finish_chunk(self._chunk_start, end)

    def _process_frame(self, probability: float) -> Iterator[AudioChunk]:
        config = self._config
        frame_start, frame_end = (
            round(frame * FRAME_SECONDS * config.sample_rate) for frame in (self._frame_count, self._frame_count + 1)
        )
        self._frame_count += 1
        self._probabilities.append(probability)
        self._recent_speech_flags.append(probability >= ONSET_THRESHOLD)
        if sum(self._recent_speech_flags) >= _MIN_ONSET_FRAMES:
            self._hangover_end = frame_end + self._hangover_samples
        if probability >= OFFSET_THRESHOLD:
            if frame_start - self._sound_end > self._padding_samples:
                self._sound_start = frame_start
            self._sound_end = frame_end
        if probability >= OFFSET_THRESHOLD and frame_end <= self._hangover_end:
            if self._chunk_start is None:
                onset = max(self._sound_start, frame_start - self._hangover_samples)
                self._chunk_start = (
                    self._find_padding_boundary(onset, onset - self._padding_samples)
                    if onset >= self._silence_samples
                    else self._buffer_start
                )
            self._speech_end = frame_end
            if frame_end - self._chunk_start > config.max_samples + config.min_remainder_samples:
                yield from self._split_chunk(self._chunk_start, min(frame_end, self._received_count))
        elif frame_end - self._speech_end >= self._silence_samples:
            if self._chunk_start is None:
                self._discard_samples(
                    frame_end - self._hangover_samples - self._padding_samples - self._silence_samples
                )
            elif not config.split_only_when_full or frame_end - self._chunk_start >= config.max_samples:
                end = self._find_padding_boundary(self._speech_end, self._speech_end + self._padding_samples)
                yield from self._finish_chunk(self._chunk_start, end)

    def _find_padding_boundary(self, speech_edge: int, padded_edge: int) -> int:
        """Return `padded_edge`, moved toward `speech_edge` if the padding would end inside a non-speech sound."""
        speech_edge, padded_edge = (
            min(max(offset, self._buffer_start), self._received_count) for offset in (speech_edge, padded_edge)
        )
        frame_length = round(FRAME_SECONDS * self._config.sample_rate)
        direction = 1 if padded_edge > speech_edge else -1
        start, stop = sorted((speech_edge - self._buffer_start, padded_edge - self._buffer_start))
        padding = self._concatenate_blocks()[start:stop][::direction]
        powers = padding[: len(padding) // frame_length * frame_length].reshape(-1, frame_length).var(axis=1)
        if len(powers) < 2:
            return padded_edge
        quiet_frames = np.flatnonzero(powers <= powers.min() * _NON_SPEECH_POWER_RATIO + 1e-9)
        frame_count = int(quiet_frames[-1]) + 1
        return padded_edge if frame_count == len(powers) else speech_edge + direction * frame_count * frame_length

    def _finish_chunk(self, start: int, end: int) -> Iterator[AudioChunk]:
        while end - start > self._config.max_samples:
            yield from self._split_chunk(start, end)
            start = self._buffer_start
        yield from self._emit_chunk(self._get_buffered_chunk(start, end))
        self._chunk_start = None

    def _split_chunk(self, start: int, end: int) -> Iterator[AudioChunk]:
        yield from self._emit_chunk(self._config.split_first_chunk(self._get_buffered_chunk(start, end))[0])
        self._chunk_start = self._buffer_start

    def _emit_chunk(self, chunk: AudioChunk) -> Iterator[AudioChunk]:
        self._discard_samples(chunk.offset + len(chunk.samples))
        if chunk.duration_seconds >= _MIN_CHUNK_SECONDS and _has_speech(chunk):
            # Copy the samples, because a view would keep the whole buffer alive.
            yield replace(chunk, offset=self._start_offset + chunk.offset, samples=chunk.samples.copy())

    def _get_buffered_chunk(self, start: int, end: int) -> AudioChunk:
        self._discard_samples(start)
        probabilities = np.array(self._probabilities, np.float32)
        return AudioChunk(start, self._concatenate_blocks(), self._config.sample_rate, probabilities).split(
            end - start
        )[0]

    def _concatenate_blocks(self) -> Floats:
        self._blocks = deque([np.concatenate(self._blocks)])
        return self._blocks[0]

    def _discard_samples(self, stop: int) -> None:
        """Drop the buffered samples and speech probabilities before the sample offset `stop`."""
        while self._buffer_start < stop:
            block, discard_count = self._blocks.popleft(), stop - self._buffer_start
            self._buffer_start += min(len(block), discard_count)
            if len(block) > discard_count:
                self._blocks.appendleft(block[discard_count:])
        while len(self._probabilities) > max(0, self._frame_count - get_frame_index(stop, self._config.sample_rate)):
            self._probabilities.popleft()


def _has_speech(chunk: AudioChunk) -> bool:
    if chunk.speech_probabilities is None or not chunk.speech_seconds:
        return False
    is_certain = chunk.speech_seconds > _MAX_DOUBTFUL_SPEECH_SECONDS
    return is_certain or confirm_speech(chunk.samples, chunk.sample_rate, chunk.speech_probabilities)
