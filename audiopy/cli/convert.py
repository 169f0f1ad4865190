"""The `convert` subcommand."""

from pathlib import Path

import click

from audiopy.cli.options import add_family_option
from audiopy.cli.output import escape_text


@click.command("convert")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("destination", type=click.Path(path_type=Path))
@add_family_option
@click.option("--type", "tensor_type", metavar="TYPE", help="For vibevoice: f16, q8_0 (the default) or q4_0.")
def run_convert(source: Path, destination: Path, family: str | None, tensor_type: str | None) -> None:
    """Convert a model's files to GGUF."""
    from audiopy.registry import Registry

    Registry.default().convert(source, destination, family, tensor_type)
    click.echo(escape_text(f"wrote {destination}"), err=True)
