"""Resolves a checkpoint's weight file to the shards that its index file lists."""

from pathlib import Path
from typing import Annotated

import msgspec

from audiopy.errors import ModelError
from audiopy.formats.json_file import read_json

INDEX_SUFFIX = ".index.json"


class _Index(msgspec.Struct):
    weight_map: dict[str, Annotated[str, msgspec.Meta(pattern=r"^[^/\\\x00-\x1f]{1,255}\Z")]]


def list_shards(path: Path) -> list[str]:
    """Return the shard names if `path` is an index file, and an empty list otherwise."""
    return sorted(set(read_json(path, _Index).weight_map.values())) if path.name.endswith(INDEX_SUFFIX) else []


def list_weight_files(path: Path) -> list[Path]:
    """Return the shards of the weight file `path` if it has an index file, and `[path]` otherwise."""
    index_path = path.with_name(path.name + INDEX_SUFFIX)
    paths = [path.parent / name for name in list_shards(index_path)] if index_path.exists() else [path]
    for file in paths:
        if not file.is_file():
            raise ModelError(
                f"{file}: missing, and the model needs it" + (" as a shard" if index_path.exists() else "")
            )
    return paths
