"""Recordings as streams of mono float32 blocks."""

from audiopy.audio.chunk import AudioChunk
from audiopy.audio.chunking import ChunkingConfig, LengthChunker, VadChunker
from audiopy.audio.conversion import AudioBlock
from audiopy.audio.loudness import normalize_loudness, remove_dc_offset
from audiopy.audio.reading import AudioReader
from audiopy.audio.sources import AudioSource, LiveAudio
from audiopy.audio.writing import check_destination, encode_pcm16, write_speech

__all__ = [
    "AudioBlock",
    "AudioChunk",
    "AudioReader",
    "AudioSource",
    "ChunkingConfig",
    "LengthChunker",
    "LiveAudio",
    "VadChunker",
    "check_destination",
    "encode_pcm16",
    "normalize_loudness",
    "remove_dc_offset",
    "write_speech",
]
