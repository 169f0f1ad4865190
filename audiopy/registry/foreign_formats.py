"""Detects models saved for other runtimes, so that the error can name the format and an alternative."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from audiopy.errors import ModelError
from audiopy.formats.json_file import read_json
from audiopy.registry.spec import ModelSpec

_GGML_MAGIC = b"lmgg"
_ADAPTER_CONFIG = "adapter_config.json"


class _AdapterConfig(msgspec.Struct):
    base_model_name_or_path: str | None = None


def reject_foreign_path(path: Path, specs: Sequence[ModelSpec]) -> None:
    """Raise `ModelError` if the file or directory `path` is in a foreign format, and suggest a model from `specs`."""
    directory = path if path.is_dir() else path.parent
    with suppress(OSError):
        files = [file for file in directory.iterdir() if file.is_file()]
        for file in files if path.is_dir() else [path]:
            with file.open("rb") as stream:
                if stream.read(len(_GGML_MAGIC)) == _GGML_MAGIC:
                    raise _make_conversion_error(str(file), "a whisper.cpp model (ggml .bin)", specs)
        if path.is_dir() or path.name.startswith(("adapter_", "model.bin")):
            reject_foreign_files(str(path), [file.name for file in files], directory.joinpath, specs)


def reject_foreign_files(
    source: str, names: Collection[str], get_file: Callable[[str], Path], specs: Sequence[ModelSpec]
) -> None:
    """Raise `ModelError` if the file `names` of the directory or repository `source` indicate a foreign format.

    `get_file` returns the local path for a name. `specs` supplies the suggested model.
    """
    if _ADAPTER_CONFIG in names:
        base_model = read_json(get_file(_ADAPTER_CONFIG), _AdapterConfig).base_model_name_or_path
        ids = {package.repository: package.id for spec in specs for package in spec.packages}
        base_hint = f" The base model alone is --model {ids.get(base_model, base_model)!r:.200}" if base_model else ""
        raise ModelError(
            f"{source}: a LoRA adapter, not a whole model. Merge it into its base model (merge_and_unload in PEFT), "
            f"and give the saved directory.{base_hint}"
        )
    if "model.bin" in names and any("vocabulary." in name for name in names):
        raise _make_conversion_error(source, "a CTranslate2 model (faster-whisper's format)", specs)
    if any(re.fullmatch(r"ggml-.+\.bin", name) for name in names):
        raise _make_conversion_error(source, "a whisper.cpp model (ggml .bin)", specs)


def _make_conversion_error(source: str, description: str, specs: Sequence[ModelSpec]) -> ModelError:
    """Return an error that suggests the package whose size ("small" in "whisper-small") occurs last in `source`."""
    packages = [package for spec in specs for package in spec.packages if "-" in package.id]
    words = re.sub(r"[\W_]+", "-", f"-{source.lower()}-")
    package = max(
        packages,
        key=lambda package: (words.rfind(f"-{package.id.partition('-')[2]}-"), package.recommended),
        default=None,
    )
    example = f", such as --model {package.id}" if package else ""
    return ModelError(
        f"{source}: {description}, which audiopy does not read. Use the checkpoint that it was converted from{example}"
    )
