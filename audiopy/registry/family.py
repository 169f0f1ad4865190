"""The plugin interface. Built-in families use the same entry point and hook as any other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

from audiopy.registry.downloads import download_snapshot

if TYPE_CHECKING:
    from audiopy.registry.spec import ModelSpec
    from audiopy.tasks import DiarizationModel, FamilyModel, Options

PLUGIN_GROUP = "audiopy"
hookimpl = pluggy.HookimplMarker(PLUGIN_GROUP)
_hookspec = pluggy.HookspecMarker(PLUGIN_GROUP)


@dataclass(frozen=True)
class ModelPackage:
    """A model's `files`, by the roles in `spec`. Load options have their chosen values as defaults there."""

    spec: ModelSpec
    files: Mapping[str, Path]

    def apply_load_options(self, options: Options) -> ModelPackage:
        """This package with the load options among `options` as their defaults. Other options are ignored."""
        names = [name for name, option in self.spec.options.items() if option.scope == "load" and name in options]
        return replace(self, spec=self.spec.replace_defaults({name: options[name] for name in names}))

    def get_optional_file(self, role: str) -> Path:
        """The file for `role` from the model's directory, or else downloaded."""
        source = self.spec.optional_files[role].otherwise
        return self.files.get(role) or download_snapshot(source, "put it in the model's directory") / source.files[0]


@dataclass(frozen=True)
class Family:
    spec: Path
    load: Callable[[ModelPackage], FamilyModel | DiarizationModel]
    probe: Callable[[Path], str | None]
    """The role of a file in the family's models, or None. Raises `ModelError` for a corrupt file."""
    convert: Callable[[Path, Path, str | None], None] | None = None
    """Converts the model at the first path to the second, in a tensor type if one is given."""
    check_options: Callable[[Options], None] | None = None
    """Raises `OptionError`, before any download, for values that the spec allows but none of its packages takes."""
    languages: tuple[str, ...] = ()
    """The codes of the languages that its packages know."""


class Hooks:
    @_hookspec
    def audiopy_families(self) -> Sequence[Family]:  # type: ignore[empty-body]
        """The families that this plugin adds."""
