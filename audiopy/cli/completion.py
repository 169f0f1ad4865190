"""Shell completion of the values that depend on the installed plugins."""

import click
from click.shell_completion import CompletionItem


def complete_family(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the family names that start with `prefix`."""
    from audiopy.registry import Registry

    return [name for name in Registry.default().specs if name.startswith(prefix)]


def complete_model_id(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the model ids that start with `prefix`."""
    from audiopy.registry import Registry
    from audiopy.registry.auto import AUTO_ID

    ids = [package.id for spec in Registry.default().specs.values() for package in spec.packages]
    return [name for name in (AUTO_ID, *ids) if name.startswith(prefix)]


def complete_model(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Return the model ids that start with `prefix`. If there are none, the shell completes paths."""
    ids = complete_model_id(context, parameter, prefix)
    return list(map(CompletionItem, ids)) or complete_path(context, parameter, prefix)


def complete_path(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Let the shell complete `prefix` as a file path."""
    return [CompletionItem(prefix, type="file")]
