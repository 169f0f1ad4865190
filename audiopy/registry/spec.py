"""Model specs: where a family declares its tasks, files, options and downloads."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml

from audiopy.errors import ModelError, OptionError, SpecError
from audiopy.generation.hotwords import parse_hotwords
from audiopy.registry.options import PIPELINE_OPTIONS, OptionSpec

Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9_.-]*\Z")]
Task = Literal["asr", "tts", "diarization"]
# No control characters, no part longer than file systems allow, and no ** or * in an absolute name.
FileName = Annotated[str, msgspec.Meta(pattern=r"^(?!.*\*\*|/.*\*|.*[^/]{256})[^\x00-\x1f]{1,1000}\Z")]
FileNames = Annotated[tuple[FileName, ...], msgspec.Meta(min_length=1)]

_MAX_SPEC_BYTES = 1 << 20
_TASK_DESCRIPTIONS = {"asr": "transcribes speech", "tts": "speaks text", "diarization": "labels speakers"}


class _StrictStruct(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class HubFiles(_StrictStruct, frozen=True):
    """Files on Hugging Face."""

    repository: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]{1,96}/[\w.-]{1,96}\Z")]
    revision: Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x20]{1,200}\Z")]
    files: FileNames
    sha256: tuple[Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")], ...] = ()  # of the first `files`


class PackageSpec(HubFiles, frozen=True, kw_only=True):
    """A model to download. Its id is what `--model` takes."""

    id: Name
    variant: Name | None = None
    megabytes: Annotated[int, msgspec.Meta(ge=1, le=10**7)] | None = None  # of the download
    default: bool = False  # for its task, within its family
    recommended: bool = False  # for its task, when no family is named
    companions: tuple[HubFiles, ...] = ()  # its files in other repositories

    @property
    def sources(self) -> tuple[HubFiles, ...]:
        return self, *self.companions


class OptionalFile(_StrictStruct, frozen=True):
    names: tuple[FileName, ...]
    otherwise: HubFiles  # fetched if the model needs the file and its directory has none


class Presets(_StrictStruct, frozen=True):
    """Voices that are fetched on first use."""

    url: Annotated[str, msgspec.Meta(pattern=r"^https?://")]  # with {name} in it
    default: str
    git_hashes: dict[str, str]  # by name
    variant: Name | None = None  # the one that uses them, if not all do


class VariantSpec(_StrictStruct, frozen=True):
    """One of the architectures within a family."""

    task: Task
    options: tuple[Name, ...]
    defaults: dict[Name, bool | int | float | str] = {}


class ModelSpec(_StrictStruct, frozen=True):
    schema_version: Literal[1]
    family: Name
    description: str
    tasks: Annotated[tuple[Task, ...], msgspec.Meta(min_length=1)]
    files: Annotated[dict[Name, FileName | FileNames], msgspec.Meta(min_length=1)]  # by role
    options: dict[Name, OptionSpec]
    optional_files: dict[Name, OptionalFile] = {}
    variants: dict[Name, VariantSpec] = {}
    packages: tuple[PackageSpec, ...] = ()
    voices: Presets | None = None

    def __post_init__(self) -> None:
        for name, variant in self.variants.items():
            if not variant.defaults.keys() <= set(variant.options) <= self.options.keys():
                raise ValueError(f"the variant {name} names an option that is not declared")
            self.for_variant(name)
        if any(package.variant not in (self.variants or [None]) for package in self.packages):
            raise ValueError("each package must name one of the variants, if there are any")

    def get_file_names(self, role: str) -> tuple[str, ...]:
        """The names to try for `role` in the model's directory, in order. A * matches any file that fits the role."""
        names = self.files[role] if role in self.files else self.optional_files[role].names
        return (names,) if isinstance(names, str) else names

    def for_variant(self, name: str | None) -> ModelSpec:
        """The spec with only the task and options of the variant `name`."""
        if name is None:
            return self
        variant = self.variants[name]
        options = {
            key: msgspec.structs.replace(
                self.options[key],
                default=self.options[key].convert_value(variant.defaults.get(key, self.options[key].default)),
            )
            for key in variant.options
        }
        return msgspec.structs.replace(self, tasks=(variant.task,), options=options, variants={}, packages=())

    def get_default_package(self, task: str | None) -> PackageSpec | None:
        """The default download for `task`, or for any task if it is None."""
        defaults = (package for package in self.packages if package.default)
        return next((package for package in defaults if task in (None, *self.for_variant(package.variant).tasks)), None)

    def require_task(self, task: str) -> None:
        """Raise `ModelError` unless the model does `task`."""
        if task not in self.tasks:
            raise ModelError(f"this {self.family} model {_TASK_DESCRIPTIONS[self.tasks[0]]}, and cannot do {task}")

    def replace_defaults(self, overrides: Mapping[str, object]) -> ModelSpec:
        """The spec with the validated `overrides` as the defaults of their options."""
        resolved = self.resolve_options(overrides)
        changed = {name: msgspec.structs.replace(self.options[name], default=resolved[name]) for name in overrides}
        return msgspec.structs.replace(self, options=self.options | changed)

    def require_loaded_values(self, options: Mapping[str, object]) -> None:
        """Raise `OptionError` if the resolved `options` change a load option."""
        for name, option in self.options.items():
            if option.scope == "load" and options[name] != option.default:
                raise OptionError(
                    f"the model was loaded with {name}={option.default}; set {name}={options[name]} when loading it",
                    name,
                )

    def resolve_options(self, overrides: Mapping[str, object]) -> dict[str, Any]:
        """All options: the validated `overrides`, and the default where one is absent or None."""
        if unknown := [name for name in overrides if name not in self.options]:
            raise OptionError(
                f"{self.family} has no option {unknown[0]!r}; it has {', '.join(self.options)}", unknown[0]
            )
        resolved = {}
        for name, option in self.options.items():
            value = overrides.get(name)
            if name == "hotwords" and isinstance(value, Sequence) and not isinstance(value, str | bytes):
                value = ",".join(map(str, value))
            try:
                resolved[name] = option.convert_value(option.default if value is None else value)
            except UnicodeError as error:
                raise OptionError(f"the option {name} is not valid Unicode text", name) from error
            except ValueError as error:
                raise OptionError(f"the option {name} {error}", name) from error
        if "asr" in self.tasks:
            parse_hotwords(str(resolved.get("hotwords", "")))
            resolved["diarize"] |= bool(resolved["num_speakers"] or resolved["speaker_voices"])
            if resolved["diarize"] and resolved["split_channels"]:
                raise OptionError("diarize and split_channels both label speakers, so set only one", "diarize")
            if 0 < resolved["end"] <= resolved["start"]:
                raise OptionError(f"end={resolved['end']:g} must be after start={resolved['start']:g}", "end")
        return resolved


def read_spec(path: Path) -> ModelSpec:
    """The validated spec at `path`, with the pipeline's options added for a recognizer."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SPEC_BYTES + 1)
        if len(data) > _MAX_SPEC_BYTES:
            raise SpecError(f"{path}: too large to be a model spec")
        return _add_pipeline_options(msgspec.convert(_parse_yaml(data), ModelSpec))
    except OSError as error:
        raise SpecError(f"{path}: {error.strerror}") from error
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError, ValueError, OverflowError) as error:
        raise SpecError(f"{path}: invalid model spec: {' '.join(str(error).split())}") from error


def _parse_yaml(data: bytes) -> object:
    try:
        # libyaml saves 25 ms at each start, but rejects some of spec 1, such as JSON's escaped surrogate pairs.
        with suppress(yaml.YAMLError):
            return yaml.load(data, yaml.CSafeLoader)
        return yaml.safe_load(data)
    except RecursionError as error:
        raise ValueError("the nesting depth exceeds the recursion limit") from error
    except (LookupError, AttributeError, TypeError) as error:  # PyYAML trusts tags, as in `!!bool maybe`
        raise ValueError("a value does not fit its tag") from error


def _add_pipeline_options(spec: ModelSpec) -> ModelSpec:
    if "asr" not in spec.tasks:
        return spec
    added = {name: option for name, option in PIPELINE_OPTIONS.items() if name not in spec.options}
    variants = {
        name: msgspec.structs.replace(variant, options=tuple(dict.fromkeys([*variant.options, *PIPELINE_OPTIONS])))
        for name, variant in spec.variants.items()
        if variant.task == "asr"
    }
    return msgspec.structs.replace(spec, options=spec.options | added, variants=spec.variants | variants)


def read_override(path: Path, built_in: ModelSpec) -> ModelSpec:
    """The spec at `path`, a file or a directory, which replaces `built_in`.

    It may change names, defaults and limits, but must declare the same files and no other options, since the same code
    reads it. An option that it lacks, such as one from a later release, is taken from `built_in`.
    """
    path = path / f"{built_in.family}.yaml" if path.is_dir() else path
    spec = read_spec(path)
    if spec.family != built_in.family:
        raise SpecError(f"{path}: the spec is for the family {spec.family}, not {built_in.family}")
    if different := sorted(spec.files.keys() ^ built_in.files.keys()):
        raise SpecError(f"{path}: the files must be {', '.join(built_in.files)}; check {different[0]}")
    if different := sorted(spec.options.keys() - built_in.options.keys()):
        raise SpecError(f"{path}: the options must be {', '.join(built_in.options)}; check {different[0]}")
    variants = [
        {name: (variant.task, set(variant.options)) for name, variant in source.variants.items()}
        for source in (spec, built_in)
    ]
    if (
        variants[0] != variants[1]
        or spec.tasks != built_in.tasks
        or spec.optional_files.keys() != built_in.optional_files.keys()
    ):
        raise SpecError(f"{path}: the tasks, variants and optional files must be those of the built-in spec")
    for name, option in spec.options.items():
        original = built_in.options[name]
        is_within = (
            original.min <= option.min and option.max <= original.max and set(option.values) <= set(original.values)
        )
        if option.type != original.type or not is_within:
            raise SpecError(f"{path}: the option {name} may narrow its built-in type and limits, but not widen them")
    scoped = {
        name: msgspec.structs.replace(option, scope=built_in.options[name].scope)
        for name, option in spec.options.items()
    }
    return msgspec.structs.replace(spec, options=built_in.options | scoped)
