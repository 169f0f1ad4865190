"""The model `auto`, which chooses among three downloads for each chunk."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

import msgspec

from audiopy.asr import Member, RecognizerSet
from audiopy.backend import Backend, FileGuard
from audiopy.registry.downloads import download_package, find_cached_snapshot
from audiopy.registry.resolver import resolve_model_files
from audiopy.registry.spec import ModelSpec, PackageSpec
from audiopy.tasks import AutoregressiveRecognizer, Options, Resources

if TYPE_CHECKING:
    from audiopy.registry.registry import Registry

AUTO_ID = "auto"
MEMBER_IDS = {"detector": "whisper-tiny", "primary": "parakeet", "fallback": "whisper-small"}
_SAMPLE_RATE, _FRAME_SAMPLES = 16_000, 320  # of all three

type MemberPackages = Mapping[str, tuple[ModelSpec, PackageSpec]]  # by the keys of MEMBER_IDS


def create_auto_spec(fallback: ModelSpec) -> ModelSpec:
    """The spec of `auto`, which has the options of its `fallback` model."""
    description = f"{MEMBER_IDS['primary']} for its languages, and {MEMBER_IDS['fallback']} for the others"
    return msgspec.structs.replace(fallback, family=AUTO_ID, description=description, files={}, packages=())


class AutoModel:
    """Loads `packages` from `registry` when they are needed, with the load options among `options`."""

    variant = None

    def __init__(self, registry: Registry, packages: MemberPackages, options: Options, file_guard: FileGuard) -> None:
        self._registry, self._packages, self._options, self._file_guard = registry, packages, options, file_guard

    def describe(self) -> Mapping[str, object]:
        return MEMBER_IDS

    def session(self, backend: Backend) -> RecognizerSet:
        members = {role: self._create_member(*match, backend) for role, match in self._packages.items()}
        budget = Resources(backend.max_batch_size)
        return RecognizerSet(**members, sample_rate=_SAMPLE_RATE, frame_samples=_FRAME_SAMPLES, budget=budget)

    def _create_member(self, spec: ModelSpec, package: PackageSpec, backend: Backend) -> Member:
        family, thread_count, device = self._registry.families[spec.family], backend.threads, backend.context.device

        def load_session() -> AutoregressiveRecognizer:
            files = resolve_model_files(family, spec, download_package(package)).apply_load_options(self._options)
            with self._file_guard.watch_new_files():
                # A backend of its own, since another member may be running a graph meanwhile.
                return cast(AutoregressiveRecognizer, family.load(files).session(Backend(thread_count, device)))

        return Member(
            package.id,
            spec.resolve_options({}),
            family.languages,
            is_installed=lambda: find_cached_snapshot(package) is not None,
            download=partial(download_package, package),
            load=load_session,
        )
