"""The weights of a Hugging Face checkpoint, as safetensors or in PyTorch's format."""

from pathlib import Path

import msgspec

from audiopy.formats.json_file import read_json
from audiopy.formats.safetensors import SAFETENSORS_FILE, read_safetensors
from audiopy.formats.shards import INDEX_SUFFIX, list_weight_files
from audiopy.formats.tensors import StoredTensor
from audiopy.formats.torch_pickle import read_state_dict

_PYTORCH_FILE = "pytorch_model.bin"
WEIGHT_FILES = tuple(name + suffix for name in (SAFETENSORS_FILE, _PYTORCH_FILE) for suffix in (INDEX_SUFFIX, ""))
"""The supported weight and index file names, in order of preference."""


class _PartialConfig(msgspec.Struct):
    model_type: str | None = None


def is_weight_file(path: Path) -> bool:
    """Return whether the name of `path` is that of a weight file. The file is not opened."""
    return ".safetensors" in path.suffixes or path.name.startswith("pytorch_model")


def probe_checkpoint_file(path: Path, model_type: str) -> str | None:
    """Return "config" or "weights" if `path` is that file of a checkpoint whose config.json has `model_type`."""
    config_path = path.with_name("config.json")
    role = "config" if path == config_path else "weights" if is_weight_file(path) else None
    is_match = role and config_path.is_file() and read_json(config_path, _PartialConfig).model_type == model_type
    return role if is_match else None


def list_checkpoint_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that contain tensors."""
    return list_weight_files(directory / _find_weight_file(directory))


def read_checkpoint(directory: Path) -> dict[str, StoredTensor]:
    """Return the memory-mapped tensors of the checkpoint in `directory`. Scalars have shape (1,)."""
    if _find_weight_file(directory) == SAFETENSORS_FILE:
        return read_safetensors(directory)
    return {name: tensor for path in list_checkpoint_files(directory) for name, tensor in read_state_dict(path).items()}


def _find_weight_file(directory: Path) -> str:
    file_name = next((name for name in WEIGHT_FILES if (directory / name).exists()), SAFETENSORS_FILE)
    return file_name.removesuffix(INDEX_SUFFIX)
