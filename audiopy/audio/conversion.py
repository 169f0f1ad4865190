"""Converts a source's blocks to a model's sample rate and channels."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import soxr

from audiopy.audio.channels import CrosstalkGate, mix_down
from audiopy.audio.chunking import LONG_SILENCE_SECONDS
from audiopy.audio.declipping import declip_samples
from audiopy.audio.samples import SourceBlock
from audiopy.formats.tensors import Floats

_GAP_PADDING_SECONDS = 0.5


class AudioBlock(NamedTuple):
    """`channels` of shape (channels, samples), from the sample index `offset`, which jumps over a long gap."""

    offset: int
    channels: Floats


def convert_blocks(
    blocks: Iterator[SourceBlock], sample_rate: int, start_seconds: int, *, split_channels: bool
) -> Iterator[AudioBlock]:
    """Convert float `blocks` to `sample_rate`, and to mono unless `split_channels`. A channel that ends turns silent.

    The result begins at `start_seconds`. A short gap becomes silence. Of a long one only the start does, so its length
    costs neither memory nor time.
    """
    offset, channel_count, gate = start_seconds * sample_rate, 1, None
    runs = groupby(blocks, lambda block: (block.run_start, block.sample_rate, len(block.channels)))
    for (run_start, source_rate, source_channel_count), run in runs:
        if split_channels and source_channel_count > channel_count:
            channel_count, gate = source_channel_count, CrosstalkGate(source_channel_count, sample_rate)
        if (gap := round(run_start * sample_rate) - offset) > 0:
            silence_length = gap if gap <= LONG_SILENCE_SECONDS * sample_rate else _GAP_PADDING_SECONDS * sample_rate
            yield AudioBlock(offset, np.zeros((channel_count, round(silence_length)), np.float32))
            offset += gap
        selected = (_select_channels(block, channel_count, split_channels=split_channels) for block in run)
        resampled = _resample_blocks(selected, source_rate, sample_rate, channel_count)
        for channels in gate.gate_blocks(resampled) if gate else resampled:
            yield AudioBlock(offset, channels)
            offset += channels.shape[1]


def _select_channels(block: SourceBlock, channel_count: int, *, split_channels: bool) -> Floats:
    channels = np.stack([declip_samples(channel, block.sample_rate) for channel in block.channels])
    if split_channels:
        return np.pad(channels, ((0, channel_count - len(channels)), (0, 0)))
    return mix_down(channels, block.center_index)[None]


def _resample_blocks(
    blocks: Iterator[Floats], source_rate: int, sample_rate: int, channel_count: int
) -> Iterator[Floats]:
    if source_rate == sample_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(source_rate, sample_rate, channel_count)
    for block in blocks:
        yield np.ascontiguousarray(resampler.resample_chunk(block.T).T)
    yield np.ascontiguousarray(resampler.resample_chunk(np.empty((0, channel_count), np.float32), last=True).T)
