"""Resolves a request to a family, its spec and its files."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import distribution, entry_points
from pathlib import Path
from typing import cast

import pluggy

from audiopy.backend import Backend, Device, FileGuard, choose_device, get_cpu_count
from audiopy.errors import ModelError, OptionError, SpecError
from audiopy.model import Model
from audiopy.registry.auto import AUTO_ID, MEMBER_IDS, AutoModel, MemberPackages, create_auto_spec
from audiopy.registry.downloads import MODEL_HINT, download_package, download_snapshot
from audiopy.registry.family import PLUGIN_GROUP, Family, Hooks, ModelPackage
from audiopy.registry.foreign_formats import reject_foreign_path
from audiopy.registry.resolver import fetch_repository, is_family_model, resolve_model_files
from audiopy.registry.spec import ModelSpec, PackageSpec, read_override, read_spec
from audiopy.tasks import Diarizer, FamilyModel, Options

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.gguf)")


@dataclass(frozen=True)
class ModelLoadRequest:
    model_path: PathLike  # a file, a directory, "auto", the id of a package in a spec, or a Hugging Face repository
    family_hint: str | None = None
    model_spec_override: PathLike | None = None  # a spec, or a directory with <family>.yaml
    backend: str = "cpu"  # or cuda, metal, auto or portable
    threads: int | None = None  # at most, and by default, the usable cores
    device: int = 0  # among those of the backend
    precision: str | None = None  # for a family with that load option


def is_repository_name(name: str) -> bool:
    """Whether `name` has the form OWNER/NAME, and there is no directory OWNER that would make it a path."""
    return bool(_REPOSITORY.fullmatch(name)) and not os.path.exists(name.partition("/")[0])  # noqa: PTH110


class Registry:
    """The installed `families` and their specs, by name."""

    def __init__(self, families: Iterable[Family]) -> None:
        self.families: dict[str, Family] = {}
        self.specs: dict[str, ModelSpec] = {}
        self.add_families(families)

    def add_families(self, families: Iterable[Family]) -> None:
        """Register `families`, whose names must be new."""
        for family in sorted(families, key=lambda family: family.spec.name):
            spec = read_spec(family.spec)
            if other := self.families.get(spec.family):
                raise SpecError(f"{family.spec}: the family {spec.family} is already declared by {other.spec}")
            self.families[spec.family], self.specs[spec.family] = family, spec

    @classmethod
    def default(cls) -> Registry:
        """The families of all installed plugins. A broken plugin is reported and left out."""
        registry = cls(())
        # Register the built-in families first, so that no plugin can shadow them.
        built_in, entries = distribution("audiopy").entry_points, entry_points(group=PLUGIN_GROUP)
        for entry in sorted(entries, key=lambda entry: (entry not in built_in, entry.name)):
            try:
                plugins = pluggy.PluginManager(PLUGIN_GROUP)
                plugins.add_hookspecs(Hooks)
                plugins.register(entry.load())
                registry.add_families(family for families in plugins.hook.audiopy_families() for family in families)
            except (Exception, SystemExit) as error:  # third-party code may raise anything
                cause = " ".join(f"{type(error).__name__}: {error}".split())
                logger.warning("the plugin %s (%s) is left out, as it failed: %s", entry.name, entry.value, cause)
        return registry

    def load(self, request: ModelLoadRequest, task: str | None = None, options: Options | None = None) -> Model:
        """Load the model of `request`. If it cannot do `task` with `options`, that is raised before any download.

        Load options among `options`, such as `precision`, take effect here.
        """
        _choose_resources(request)  # fails before any download
        model = self.load_package(self.resolve(request, task, options), request)
        if task == "asr":
            model.load_diarizer(model.resolve_options(task, options or {}))  # a failure is then not one recording's
        return model

    def load_package(self, package: ModelPackage, request: ModelLoadRequest) -> Model:
        """Load the resolved `package` with the backend, device and threads of `request`."""
        thread_count, device = _choose_resources(request)
        if "diarization" in package.spec.tasks:
            raise ModelError(f"{request.model_path}: this model labels speakers, so give it as the diarization_model")
        with (file_guard := FileGuard()).watch_new_files():
            weights = self.load_weights(package, request, file_guard)
            return Model(
                package.spec, weights, thread_count, device, file_guard, _get_model_name(request), self.load_diarizer
            )

    def load_weights(
        self, package: ModelPackage, request: ModelLoadRequest, file_guard: FileGuard
    ) -> FamilyModel | AutoModel:
        """The weights of `package`, which was resolved for `request`. `file_guard` watches those that load later."""
        if packages := self._find_auto_packages(request):
            return AutoModel(self, packages, package.spec.resolve_options({}), file_guard)
        return cast(FamilyModel, self.families[package.spec.family].load(package))

    def load_diarizer(self, name: str, threads: int) -> Diarizer:
        """Load the diarization model `name`: a directory, the id of a download, or "" for the default download."""
        specs = [spec for spec in self.specs.values() if "diarization" in spec.tasks]
        if not name:
            if not (default := self.find_default_diarizer()):
                raise ModelError("no installed family has a default download for diarization; set diarization_model")
            name = default.id
        # With a known family, the error for an incomplete directory names the missing file.
        package = self.resolve(ModelLoadRequest(name, specs[0].family if len(specs) == 1 else None), "diarization")
        return cast(Diarizer, self.families[package.spec.family].load(package).session(Backend(threads)))

    def find_default_diarizer(self) -> PackageSpec | None:
        """The download that diarizes unless the option `diarization_model` is set."""
        return next(filter(None, (spec.get_default_package("diarization") for spec in self.specs.values())), None)

    def resolve(
        self, request: ModelLoadRequest, task: str | None = None, options: Options | None = None
    ) -> ModelPackage:
        """Check `task` and `options`, then find the family and the files of `request`, downloading them if needed."""
        options = {**(options or {}), **({} if request.precision is None else {"precision": request.precision})}
        return self._resolve_files(request, task, options).apply_load_options(options)

    def _resolve_files(self, request: ModelLoadRequest, task: str | None, options: Options) -> ModelPackage:
        def validate_spec(spec: ModelSpec) -> None:
            if task:
                spec.require_task(task)
            spec.resolve_options(options)

        if packages := self._find_auto_packages(request):
            validate_spec(auto_spec := create_auto_spec(packages["fallback"][0]))
            self.check_package_options(*packages["fallback"], options)
            return ModelPackage(auto_spec, {})
        specs = self.list_candidate_specs(request.family_hint, request.model_spec_override)
        if match := self._find_package(specs, request.model_path):
            spec, package = match
            if task:
                spec.for_variant(package.variant).require_task(task)
            self.check_package_options(spec, package, options)
            hint = MODEL_HINT
            if "diarization" in spec.tasks:
                names = " and ".join(spec.get_file_names(role)[0] for role in spec.files)
                hint = f"give a directory with {names} as the diarization_model (--diarization-model)"
            directories = download_package(package, hint), *(download_snapshot(one, hint) for one in package.companions)
            return resolve_model_files(self.families[spec.family], spec, *directories)
        path = Path(request.model_path).expanduser()
        if is_repository_name(os.fspath(request.model_path)):
            return fetch_repository(self.list_families(specs), path.as_posix(), validate_spec)
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some names)
            ids = ", ".join(package.id for spec in specs for package in spec.packages)
            raise ModelError(f"{path}: no such file or directory, and not the id of a download ({ids or 'none'})")
        try:
            spec = specs[0] if request.family_hint else self._probe_family(specs, path)
            resolved_package = resolve_model_files(self.families[spec.family], spec, path)
        except ModelError:
            reject_foreign_path(path, list(self.specs.values()))
            raise
        validate_spec(spec)
        return resolved_package

    def find_package(self, request: ModelLoadRequest) -> tuple[ModelSpec, PackageSpec] | None:
        """The download that `request` names by its id or its repository, if any. It makes no use of the network.

        For `auto`, it is the one that has all of its options.
        """
        if packages := self._find_auto_packages(request):
            return packages["fallback"]
        return self._find_package(
            self.list_candidate_specs(request.family_hint, request.model_spec_override), request.model_path
        )

    def check_package_options(self, spec: ModelSpec, package: PackageSpec, options: Options) -> None:
        """Raise `OptionError` unless the model that `package` downloads takes `options`."""
        resolved = spec.for_variant(package.variant).resolve_options(options)
        if check_options := self.families[spec.family].check_options:
            check_options(resolved)

    def list_families(self, specs: Iterable[ModelSpec]) -> list[tuple[Family, ModelSpec]]:
        """Pair each of `specs` with its family."""
        return [(self.families[spec.family], spec) for spec in specs]

    def _find_auto_packages(self, request: ModelLoadRequest) -> MemberPackages | None:
        if request.model_path != AUTO_ID or request.family_hint:
            return None
        overrides = self.list_candidate_specs(None, request.model_spec_override)
        specs = self.specs | {spec.family: spec for spec in overrides}
        packages = {package.id: (spec, package) for spec in specs.values() for package in spec.packages}
        if missing := [name for name in MEMBER_IDS.values() if name not in packages]:
            raise ModelError(f"{AUTO_ID}: it needs the download {missing[0]}, which no spec declares")
        return {role: packages[name] for role, name in MEMBER_IDS.items()}

    def _find_package(self, specs: list[ModelSpec], name: PathLike) -> tuple[ModelSpec, PackageSpec] | None:
        for family, spec in self.list_families(specs):
            for package in spec.packages:
                # A directory of that name takes precedence only if it contains the model.
                if os.fspath(name) in (package.id, package.repository) and not (
                    Path(name).exists() and is_family_model(family, spec, Path(name))
                ):
                    return spec, package
        return None

    def convert(
        self, source: Path, destination: Path, family_hint: str | None = None, tensor_type: str | None = None
    ) -> None:
        """Convert the model at `source`, of the family `family_hint` if given, to `destination` in `tensor_type`."""
        specs = self.list_candidate_specs(family_hint, None)
        family = (specs[0] if family_hint else self._probe_family(specs, source)).family
        if (convert := self.families[family].convert) is None:
            raise ModelError(f"{source}: {family} models need no conversion")
        convert(source, destination, tensor_type)

    def _probe_family(self, specs: list[ModelSpec], path: Path) -> ModelSpec:
        accepted, errors = [], []
        for spec in specs:
            try:
                accepted += [spec] if is_family_model(self.families[spec.family], spec, path) else []
            except ModelError as error:  # raised only if no family accepts the path
                errors.append(error)
        specs = accepted
        if not specs and errors:
            raise errors[0]
        if not specs:
            raise ModelError(f"{path}: not a model of any known family ({', '.join(self.specs)})")
        if len(specs) > 1:
            names = ", ".join(spec.family for spec in specs)
            raise ModelError(f"{path}: several families accept it ({names}); name the one you mean")
        return specs[0]

    def list_candidate_specs(self, family_hint: str | None, override: PathLike | None) -> list[ModelSpec]:
        """The effective spec for `family_hint` or, without one, those of all families that `override` covers."""
        if family_hint is not None and family_hint not in self.specs:
            raise ModelError(f"there is no family {family_hint!r}; there are: {', '.join(self.specs)}")
        names = [family_hint] if family_hint else list(self.specs)
        if override is None:
            return [self.specs[name] for name in names]
        path = Path(override).expanduser()
        declared = {file.stem for file in path.glob("*.yaml")} if path.is_dir() else {read_spec(path).family}
        # If it covers none, read_override raises the specific error for the first family.
        covered = [name for name in names if name in declared] or names[:1]
        return [read_override(path, self.specs[name]) for name in covered]


def _get_model_name(request: ModelLoadRequest) -> str:
    """The id or repository of `request`, or the last part of its path, so that results do not expose the path."""
    name = os.fspath(request.model_path)
    return Path(os.path.abspath(name)).name if Path(name).expanduser().exists() else name  # noqa: PTH100 (keeps symlinks)


def _choose_resources(request: ModelLoadRequest) -> tuple[int, Device | None]:
    """Return the thread count and the device for `request`."""
    device = choose_device(request.backend, request.device)
    if request.threads is not None and (not isinstance(request.threads, int) or request.threads < 1):
        raise OptionError(f"threads must be a whole number of at least 1, not {request.threads!r}")
    cpu_count = get_cpu_count()  # more threads would only contend for the cores
    return min(request.threads or cpu_count, cpu_count), device


def load(
    model: PathLike = AUTO_ID,
    *,
    family: str | None = None,
    backend: str = "cpu",
    device: int = 0,
    threads: int | None = None,
    precision: str | None = None,
) -> Model:
    """Load a model, and download it first if needed.

    Args:
        model: A directory, one of its files, an id from `audiopy models`, or a Hugging Face repository. With "auto",
            each chunk goes to Parakeet or Whisper, which is downloaded and loaded when it is first needed.
        family: The model's family. By default its files are probed.
        backend: "cpu", "cuda", "metal", or "auto" for a GPU if there is one.
        device: The index among the backend's devices.
        threads: The number of CPU threads. By default, and at most, the usable cores.
        precision: For whisper and parakeet, "int8" (the default) or "float".
    """
    request = ModelLoadRequest(model, family, backend=backend, threads=threads, device=device, precision=precision)
    return Registry.default().load(request)
