"""The `models` subcommand. Slow imports are deferred until the arguments have been parsed."""

import json

import click

from audiopy.cli.completion import complete_model_id
from audiopy.cli.output import print_message, print_table, print_text


@click.group("models", invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def run_models(as_json: bool) -> None:
    """List, download and remove models.

    Without a subcommand, it lists each model's download size and, if it is installed, its size on disk and location.
    """
    if click.get_current_context().invoked_subcommand:
        return
    from audiopy.registry import Registry
    from audiopy.registry.downloads import find_installed_package
    from audiopy.registry.storage import count_bytes, list_stored_files

    records, rows = [], [("ID", "TASK", "INSTALLED", "REPOSITORY", "DOWNLOAD", "ON DISK", "LOCATION")]
    for spec in Registry.default().specs.values():
        for package in spec.packages:
            tasks, directory = spec.for_variant(package.variant).tasks, find_installed_package(package)
            download_bytes = package.megabytes and package.megabytes * 10**6
            disk_bytes = count_bytes(list_stored_files(*package.sources))
            records.append(
                {
                    "id": package.id,
                    "family": spec.family,
                    "tasks": tasks,
                    "repository": package.repository,
                    "revision": package.revision,
                    "installed": directory is not None,
                    "download_bytes": download_bytes,
                    "disk_bytes": disk_bytes,
                    "location": directory and str(directory),
                }
            )
            leading_cells = package.id, ",".join(tasks), "yes" if directory else "no", package.repository
            rows.append((*leading_cells, _format_size(download_bytes), _format_size(disk_bytes), str(directory or "-")))
    if as_json:
        print_text(json.dumps({"schema_version": 1, "models": records}, indent=2) + "\n")
    else:
        print_table(rows)


@run_models.command("download")
@click.argument("names", metavar="ID...", nargs=-1, required=True, shell_complete=complete_model_id)
def download_models(names: tuple[str, ...]) -> None:
    """Download every file that a model needs to run offline. ID may also be auto, or a Hugging Face repository."""
    from audiopy.registry import Registry
    from audiopy.registry.auto import AUTO_ID, MEMBER_IDS
    from audiopy.registry.storage import install_model

    registry = Registry.default()
    for name in names:
        for member in MEMBER_IDS.values() if name == AUTO_ID else [name]:
            print_message(f"{member} is in {install_model(registry, member)}")


@run_models.command("remove")
@click.argument("names", metavar="ID...", nargs=-1, required=True, shell_complete=complete_model_id)
def remove_models(names: tuple[str, ...]) -> None:
    """Delete a model's downloaded files, and audiopy's quantized copy of them."""
    from audiopy.registry import Registry
    from audiopy.registry.storage import remove_model

    registry = Registry.default()
    for name in names:
        print_message(f"removed {name} ({_format_size(remove_model(registry, name))})")


def _format_size(byte_count: int | None) -> str:
    from audiopy.registry.downloads import format_size

    return format_size(byte_count) if byte_count else "-"
