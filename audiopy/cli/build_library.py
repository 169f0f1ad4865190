"""The `build-library` subcommand."""

from pathlib import Path

import click

from audiopy.cli.extras import require_extra


@click.command("build-library")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def run_build_library(directory: Path) -> None:
    """Build the C library and its header into DIRECTORY."""
    with require_extra("capi"):
        from audiopy.capi import building

    click.echo(f"wrote {building.build_library(directory)}", err=True)
