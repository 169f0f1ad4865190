"""Loads the model that parsed flags name."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from audiopy.cli.options import Flags

if TYPE_CHECKING:
    from audiopy.model import Model
    from audiopy.registry import ModelLoadRequest, Registry


def build_load_request(flags: Flags, task: str | None) -> tuple[Registry, ModelLoadRequest]:
    """The registry and the request for `flags`. Without a model, it names the default one for `task`."""
    from audiopy.registry import ModelLoadRequest, Registry
    from audiopy.registry.auto import AUTO_ID

    registry, model = Registry.default(), flags["model"]
    family, override = flags["family"], flags["model_spec_override"]
    if not (model or family or override) and task == "asr":
        model = AUTO_ID
    elif not model:
        packages = (spec.get_default_package(task) for spec in registry.list_candidate_specs(family, override))
        if not (defaults := [package for package in packages if package]):
            raise click.UsageError(f"{family or 'audiopy'} has no default download for {task}: give a --model")
        model = max(defaults, key=lambda package: package.recommended).id
    settings = (flags[name] for name in ("backend", "threads", "device", "precision"))
    return registry, ModelLoadRequest(model, family, override, *settings)


def load_model(flags: Flags, task: str, options: Mapping[str, object]) -> tuple[Model, float]:
    """Load the model of `flags` for `task` with `options`. Return it and the load time in milliseconds."""
    registry, request = build_load_request(flags, task)
    start_time = time.perf_counter()
    return registry.load(request, task, options), 1000 * (time.perf_counter() - start_time)
