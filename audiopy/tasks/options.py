"""The options of the built-in families as keyword arguments, for editors and type checkers.

The specs define their defaults and limits. None selects the default.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from audiopy.audio import AudioSource


class TranscribeOptions(TypedDict, total=False):
    # All recognizers
    hotwords: str | Sequence[str] | None
    hotword_bias: float | None
    split_channels: bool | None
    audio_track: int | Literal["auto", "all"] | None
    start: float | None
    end: float | None
    loop_guard: bool | None
    audio_chunk_mode: Literal["auto", "none"] | None
    audio_chunk_seconds: float | None
    diarize: bool | None
    num_speakers: int | None
    diarization_model: str | os.PathLike[str] | None
    speaker_names: str | Mapping[str, str] | None
    speaker_voices: str | Mapping[str, AudioSource] | None
    # whisper, vibeasr and vibevoice
    max_tokens: int | None
    temperature: float | None
    seed: int | None
    # whisper and parakeet
    language: str | None
    word_timestamps: bool | None
    # whisper
    translate: bool | None
    initial_prompt: str | None
    beam_size: int | None
    # vibeasr and vibevoice
    context: str | None
    top_p: float | None
    output_format: Literal["text", "json"] | None
    sample_encoder: bool | None


class SpeakOptions(TypedDict, total=False):
    num_inference_steps: int | None
    guidance_scale: float | None
    solver: Literal["dpmsolver++", "sde-dpmsolver++"] | None
    seed: int | None
    max_tokens: int | None
