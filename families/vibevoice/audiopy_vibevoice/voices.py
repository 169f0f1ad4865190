"""The realtime model's voices: KV caches that Microsoft computed from a speaker's recording."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from audiopy.errors import ModelError, OptionError
from audiopy.formats.gguf_file import GgufFile, architecture_of
from audiopy.formats.tensors import Floats, MappedFile
from audiopy.formats.torch_pickle import read_torch_pickle
from audiopy.modules import QwenConfig
from audiopy.registry import ModelPackage, download_preset

_STREAMS = ("lm", "tts_lm", "neg_tts_lm")
_MAX_LAYERS = 256


class KvPrefix(NamedTuple):
    keys: Floats  # (layers, positions, kv_heads, head_dim), with RoPE applied
    values: Floats


@dataclass(frozen=True, eq=False)
class Voice:
    lower: KvPrefix
    upper: KvPrefix
    negative: KvPrefix
    negative_hidden: Floats


def find_voice(voice: object, package: ModelPackage) -> Path:
    """Return the path of `voice`, which is a file, a preset's full or short name, or None for the default preset.

    A preset is taken from the model directory of `package` if it is there, and downloaded otherwise.
    """
    presets = package.spec.voices
    voice = presets.default if voice is None and presets else voice
    if not isinstance(voice, str | os.PathLike):
        raise OptionError("the realtime model cannot clone a recording: give a preset's name or a voice file")
    if os.path.isfile(voice):  # noqa: PTH113 (Path.is_file raises on some names)
        return Path(voice)
    requested = os.fspath(voice).lower()

    def is_match(name: str) -> bool:
        speaker = re.sub(r"_(wo)?man$", "", name.lower())
        return requested in (name.lower(), speaker, speaker.rpartition("-")[2])

    directory = package.files["model"].parent
    local_files = [
        file
        for search_directory in (directory, directory / "voices")
        for suffix in ("pt", "gguf")
        for file in sorted(search_directory.glob(f"*.{suffix}"))
    ]
    if matching_files := [file for file in local_files if is_match(file.stem)]:
        return matching_files[0]
    names = list(presets.git_hashes) if presets else []
    if presets and len(matching_names := [name for name in names if is_match(name)]) == 1:
        return download_preset(presets, matching_names[0])
    raise OptionError(f"{os.fspath(voice)}: no such voice file, and not one of the presets {', '.join(names)}")


def read_voice(path: Path, lower_config: QwenConfig, upper_config: QwenConfig) -> Voice:
    """Read the voice file `path`, and validate it against the two stacks' `lower_config` and `upper_config`."""
    is_archive = MappedFile(path).bytes[:2] == b"PK"  # zipfile.is_zipfile raises on some corrupt files
    if not (is_archive or path.suffix == ".pt" or architecture_of(path) == "vibevoice-voice"):
        raise ModelError(f"{path}: not a voice file (.pt or .gguf). The realtime model cannot clone a recording")
    try:
        streams, hidden = (
            _read_gguf_voice(path) if architecture_of(path) else _parse_pickled_voice(read_torch_pickle(path))
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{path}: not a voice of the realtime model") from error

    caches = []
    for (keys, values), config in zip(streams, (lower_config, upper_config, upper_config), strict=True):
        position_count = len(keys[0]) if keys else 0
        expected_shape = (position_count, config.attention.kv_head_count, config.attention.head_dim)
        shapes_match = len(keys) == len(values) == config.layer_count and all(
            layer.shape == expected_shape for layer in keys + values
        )
        if not shapes_match or hidden.shape != (config.hidden_size,) or position_count > config.context_length // 2:
            raise ModelError(
                f"{path}: this voice was made for another model: expected {config.layer_count} layers of shape "
                f"{expected_shape}, hidden_size={config.hidden_size} and at most {config.context_length // 2} positions"
            )
        caches.append(KvPrefix(np.stack(keys), np.stack(values)))
    if not all(
        (np.abs(array) < np.finfo(np.float16).max).all()
        for array in (hidden, *(cached_array for cache in caches for cached_array in cache))
    ):
        raise ModelError(f"{path}: the voice is corrupt: it contains NaN or values outside the float16 range")
    return Voice(caches[0], caches[1], caches[2], np.array(hidden))


_KvLayers = tuple[list[Floats], list[Floats]]


def _parse_pickled_voice(saved: Any) -> tuple[list[_KvLayers], Floats]:
    def read_layers(stream: str, cache_name: str) -> list[Floats]:
        return [layer[0].transpose(1, 0, 2) for layer in saved[stream]["past_key_values"][cache_name][:_MAX_LAYERS]]

    streams = [(read_layers(stream, "key_cache"), read_layers(stream, "value_cache")) for stream in _STREAMS]
    return streams, saved[_STREAMS[-1]]["last_hidden_state"][0, -1]


def _read_gguf_voice(path: Path) -> tuple[list[_KvLayers], Floats]:
    tensors = GgufFile(path).tensors()

    def read_layers(stream: str, cache_name: str) -> list[Floats]:
        names = (f"voice.{stream}.{cache_name}.{index}" for index in range(_MAX_LAYERS))
        return [tensors[name].to_floats() for name in names if name in tensors]

    streams = [(read_layers(stream, "k"), read_layers(stream, "v")) for stream in _STREAMS]
    return streams, tensors[f"voice.{_STREAMS[-1]}.last_hidden"].to_floats()[-1]
