"""Resolves a model's files, on disk or in a repository that no spec lists."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from audiopy.errors import ModelError
from audiopy.formats.checkpoint import WEIGHT_FILES
from audiopy.registry.downloads import (
    MODEL_HINT,
    download_snapshot,
    find_cached_snapshot,
    get_snapshot_directory,
    list_repository_files,
)
from audiopy.registry.family import Family, ModelPackage
from audiopy.registry.foreign_formats import reject_foreign_files
from audiopy.registry.spec import HubFiles, ModelSpec


def is_family_model(family: Family, spec: ModelSpec, path: Path) -> bool:
    """Return whether `family` probes `path` as a file that `spec` requires.

    If `path` is a directory, the files in it that `spec` names are probed.
    """
    names = [name for role in spec.files for name in spec.get_file_names(role)]
    files = (file for name in names for file in _match_files(path, name)) if path.is_dir() else [path]
    return any(family.probe(file) in spec.files for file in files)


def resolve_model_files(family: Family, spec: ModelSpec, path: Path, *other_directories: Path) -> ModelPackage:
    """Resolve each file role of `spec` from `path`, a model's directory or one of its files.

    A file fills the role that `family` probes for it, regardless of its name. The other roles are looked up in the same
    directory, and then in `other_directories`, under the names in `spec`.
    """
    directory, files = path, {}
    if not path.is_dir():
        if (probed_role := family.probe(path)) is None:
            raise ModelError(f"{path}: not a file of a {spec.family} model")
        directory, files = path.parent, {probed_role: path}
    for role in (*spec.files, *spec.optional_files):
        directories = directory, *other_directories
        found = (_find_role_file(family, role, parent, spec.get_file_names(role)) for parent in directories)
        if role not in files and (file := next(filter(None, found), None)):
            files[role] = file
        elif role not in files and role in spec.files:
            names = " or ".join(spec.get_file_names(role))
            raise ModelError(f"{directory / names}: missing, and a {spec.family} model needs it as its {role}")
    return ModelPackage(spec, files)


def find_cached_repository(families: Sequence[tuple[Family, ModelSpec]], repository: str) -> HubFiles | None:
    """Return the files that one of `families` needs from `repository`, if all are in the Hugging Face cache."""
    available_names = [file.name for file in get_snapshot_directory(repository, "main").glob("*")]
    match = _match_repository(families, repository, available_names, find_cached_snapshot)
    return match[2] if match and find_cached_snapshot(match[2]) else None


def fetch_repository(
    families: Sequence[tuple[Family, ModelSpec]], repository: str, validate: Callable[[ModelSpec], object]
) -> ModelPackage:
    """Download only the files of `repository` that one of `families` needs.

    The first file is probed, and `validate` is called with the family's spec, before the other files are downloaded.
    """

    def download_files(source: HubFiles) -> Path:
        return download_snapshot(source, MODEL_HINT)

    cached = find_cached_repository(families, repository)
    available_names = list(cached.files) if cached else list_repository_files(repository)
    if match := _match_repository(
        families, repository, available_names, find_cached_snapshot if cached else download_files
    ):
        family, spec, source = match
        validate(spec)
        return resolve_model_files(family, spec, download_files(source))
    specs = [spec for _, spec in families]
    reject_foreign_files(
        repository, available_names, lambda name: download_files(HubFiles(repository, "main", (name,))) / name, specs
    )
    family_names = ", ".join(spec.family for spec in specs)
    raise ModelError(f"{repository}: it contains no model of a known family ({family_names})")


def _match_repository(
    families: Sequence[tuple[Family, ModelSpec]],
    repository: str,
    available_names: list[str],
    get_snapshot: Callable[[HubFiles], Path | None],
) -> tuple[Family, ModelSpec, HubFiles] | None:
    """Return the first family whose files are all in `available_names` and whose probe accepts the first file."""
    for family, spec in families:
        names = _select_files(spec, available_names)
        directory = get_snapshot(HubFiles(repository, "main", names[:1])) if names else None
        if directory and family.probe(directory / names[0]):
            return family, spec, HubFiles(repository, "main", names)
    return None


def _select_files(spec: ModelSpec, available_names: list[str]) -> tuple[str, ...]:
    """Select a name for each role of `spec` from `available_names`, plus a weight file unless the model is a GGUF.

    Return an empty tuple if a required file is unavailable.
    """

    def find_first(names: Iterable[str]) -> str:
        return next((name for name in names if name in available_names), "")

    required = [find_first(spec.get_file_names(role)) for role in spec.files]
    if not any(name.endswith(".gguf") for name in required):
        required.append(find_first(WEIGHT_FILES))
    optional = [find_first(spec.get_file_names(role)) for role in spec.optional_files]
    if "vocab.json" in required + optional:
        optional += [find_first(["merges.txt"]), find_first(["added_tokens.json", "tokenizer_config.json"])]
    # The weights are downloaded last, so a cache that contains them contains the other files too.
    return tuple(dict.fromkeys(filter(None, [*required[:-1], *optional, required[-1]]))) if all(required) else ()


def _find_role_file(family: Family, role: str, directory: Path, names: tuple[str, ...]) -> Path | None:
    for name in names:
        matches = [file for file in _match_files(directory, name) if "*" not in name or family.probe(file) == role]
        if len(matches) > 1:
            raise ModelError(
                f"{directory}: several files could be the {role} ({', '.join(file.name for file in matches)})"
            )
        if matches:
            return matches[0]
    return None


def _match_files(directory: Path, name: str) -> list[Path]:
    return [file for file in (sorted(directory.glob(name)) if "*" in name else [directory / name]) if file.is_file()]
