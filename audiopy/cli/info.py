"""The top-level options that print information about families, devices and models."""

import json

import click

from audiopy.backend import FileGuard, get_cpu_count, list_backends, list_instruction_sets
from audiopy.cli.output import print_table, print_text, print_values
from audiopy.registry import ModelLoadRequest, Registry


def list_loaders(as_json: bool) -> None:
    """Print the installed families and their tasks, as JSON if `as_json` is set."""
    specs = Registry.default().specs
    if as_json:
        loaders = {
            name: {
                "description": spec.description,
                "tasks": spec.tasks,
                "modes": ["offline"],
                "packages": [package.id for package in spec.packages],
            }
            for name, spec in specs.items()
        }
        print_text(json.dumps({"schema_version": 1, "loaders": loaders}, indent=2) + "\n")
        return
    print_values({"registered_loaders": len(specs)})
    for name, spec in specs.items():
        print_text(f"{name}: {', '.join(spec.tasks)} (offline)\n")


def list_devices() -> None:
    """Print a table of the compiled backends and their devices."""
    rows = [
        ("BACKEND", "DEVICE", "DESCRIPTION"),
        ("cpu", "0", f"{get_cpu_count()} cores, {list_instruction_sets()[0]}"),
    ]
    for backend, devices in list_backends().items():
        device_rows = [(backend, str(device.index), device.description) for device in devices]
        rows += device_rows or [(backend, "-", "built, but finds no GPU")]
    print_table(rows)


def describe_options(family: str, spec_override: str | None) -> None:
    """Print the request options of `family`. `spec_override` is the path of a spec to use instead of the plugin's."""
    formatter = click.HelpFormatter()
    with formatter.section(f"Request options of {family}"):
        formatter.write_dl(
            [
                (
                    f"{name}={'|'.join(option.values) or option.type.upper()}",
                    f"{option.description} [{option.default!r}]",
                )
                for name, option in Registry.default().list_candidate_specs(family, spec_override)[0].options.items()
            ]
        )
    print_text("\n" + formatter.getvalue())


def inspect_model(registry: Registry, request: ModelLoadRequest) -> None:
    """Load the model that `registry` resolves for `request`, and print its files, hyperparameters and options."""
    package = registry.resolve(request)
    model = registry.load_weights(package, request, FileGuard())
    spec = package.spec.for_variant(model.variant)
    print_values({"family": spec.family, "tasks": ",".join(spec.tasks)})
    print_values(package.files, "files.")
    print_values(model.describe(), "model.")
    print_values(spec.resolve_options({}), "options.")
    print_values({"instruction_sets": ",".join(list_instruction_sets())})
