"""Reads a recording as chunks that a session can take."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from audiopy.audio import AudioBlock, AudioChunk, ChunkingConfig, LengthChunker, VadChunker
from audiopy.tasks import Capabilities, Options

_LIVE_PAUSE_SECONDS = 0.5
_TURN_PAUSE_SECONDS = 1.0  # enough for a reply on another channel, which must come between the two chunks


class ChunkLimits(NamedTuple):
    """What chunking needs to know of a recognizer. The fields are those of `AutoregressiveRecognizer`."""

    sample_rate: int
    frame_samples: int
    max_samples: int
    capabilities: Capabilities
    has_linear_cost: bool


def split_at_pauses(
    blocks: Iterator[AudioBlock], limits: ChunkLimits, options: Options, *, is_live: bool
) -> Iterator[tuple[int, AudioChunk]]:
    """Yield the chunks of speech in `blocks`, each with its channel."""
    max_samples = int(min(options["audio_chunk_seconds"] * limits.sample_rate, limits.max_samples))
    config = ChunkingConfig(
        limits.sample_rate, max_samples, limits.frame_samples, prefers_long_chunks=not limits.has_linear_cost
    )
    chunker_type: type[VadChunker | LengthChunker] = VadChunker
    if options["audio_chunk_mode"] == "none":
        chunker_type, config = LengthChunker, replace(config, max_samples=limits.max_samples)
    elif is_live:
        config = replace(config, silence_seconds=_LIVE_PAUSE_SECONDS)
    elif limits.capabilities.speakers:
        config = replace(config, split_only_when_full=True)
    elif options["split_channels"]:
        config = replace(config, silence_seconds=_TURN_PAUSE_SECONDS)
    chunkers: list[VadChunker | LengthChunker] = []
    position = 0
    for offset, channels in blocks:
        if offset != position:  # a long gap
            yield from _finish_chunkers(chunkers)
            chunkers = []
        chunkers += [chunker_type(config, offset) for _ in channels[len(chunkers) :]]
        position = offset + channels.shape[1]
        for channel, samples in enumerate(channels):
            yield from ((channel, chunk) for chunk in chunkers[channel].push_block(samples))
    yield from _finish_chunkers(chunkers)


def _finish_chunkers(chunkers: list[VadChunker | LengthChunker]) -> Iterator[tuple[int, AudioChunk]]:
    for channel, chunker in enumerate(chunkers):
        yield from ((channel, chunk) for chunk in chunker.push_block(np.empty(0, np.float32), is_final=True))
