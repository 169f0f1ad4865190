"""Installs and removes downloaded models, and measures their disk usage."""

from collections.abc import Sequence
from pathlib import Path

from audiopy.errors import ModelError
from audiopy.formats.tensor_cache import find_cache_entries
from audiopy.registry.auto import AUTO_ID
from audiopy.registry.downloads import download_preset, list_snapshot_files
from audiopy.registry.registry import ModelLoadRequest, Registry, is_repository_name
from audiopy.registry.resolver import find_cached_repository
from audiopy.registry.spec import HubFiles


def list_stored_files(*sources: HubFiles) -> list[Path]:
    """Return the downloaded files of `sources`, and audiopy's quantized copies of them."""
    downloaded = [path for source in sources for path in list_snapshot_files(source) if path.is_file()]
    return downloaded + find_cache_entries(downloaded)


def count_bytes(paths: Sequence[Path]) -> int:
    """Return the total size of the files `paths`."""
    return sum(path.stat().st_size for path in paths)


def install_model(registry: Registry, name: str) -> Path:
    """Download every file that the id or repository `name` in `registry` needs offline, and return the directory."""
    match = registry.find_package(ModelLoadRequest(name))
    if not match and not is_repository_name(name):
        raise _make_unknown_model_error(registry, name)
    package = registry.resolve(ModelLoadRequest(name))
    for role in package.spec.optional_files:
        package.get_optional_file(role)
    if match and (presets := package.spec.voices) and presets.variant in (None, match[1].variant):
        download_preset(presets, presets.default)
    return next(iter(package.files.values())).parent


def remove_model(registry: Registry, name: str) -> int:
    """Delete the files of the id or repository `name`, and return their size in bytes.

    The Hugging Face cache is shared with other programs, so files that audiopy does not use are kept.
    """
    from huggingface_hub import scan_cache_dir

    if name != AUTO_ID and (match := registry.find_package(ModelLoadRequest(name))):
        sources = match[1].sources
    elif is_repository_name(name):
        source = find_cached_repository(registry.list_families(registry.specs.values()), name)
        sources = (source,) if source else ()
    else:
        raise _make_unknown_model_error(registry, name)
    if not (stored_files := list_stored_files(*sources)):
        raise ModelError(f"{name}: not installed")

    byte_count = count_bytes(stored_files)
    downloaded = {path for source in sources for path in list_snapshot_files(source)}
    for path in set(stored_files) - downloaded:
        path.unlink()
    cache, resolved = scan_cache_dir(), {path.parent.resolve() / path.name for path in downloaded}
    for revision in (revision for repository in cache.repos for revision in repository.revisions):
        if files := [file for file in revision.files if file.file_path in resolved]:
            is_whole_revision = len(files) == len(revision.files)
            (
                cache.delete_revisions(revision.commit_hash) if is_whole_revision else cache.delete_files(*files)
            ).execute()
    if remaining := [path for path in downloaded if path.exists()]:
        raise ModelError(f"{remaining[0]}: cannot be removed from Hugging Face's cache")
    return byte_count


def _make_unknown_model_error(registry: Registry, name: str) -> ModelError:
    ids = ", ".join(package.id for spec in registry.specs.values() for package in spec.packages)
    return ModelError(f"{name}: neither a Hugging Face repository nor the id of a download ({ids})")
