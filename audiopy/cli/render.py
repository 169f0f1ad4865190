"""The `render` subcommand. Slow imports are deferred until the arguments have been parsed."""

from pathlib import Path
from typing import Any

import click

from audiopy.cli.options import add_speaker_name_option
from audiopy.cli.output import print_message, print_text
from audiopy.cli.output_options import add_output_options, plan_outputs, warn_if_speakers_are_missing


@click.command("render")
@click.argument("path", metavar="TRANSCRIPT.json", type=click.Path(path_type=Path))
@add_output_options
@add_speaker_name_option
def run_render(path: Path, **flags: Any) -> None:
    """Convert a saved JSON transcript to other formats, without a model. With - it reads stdin."""
    from audiopy.batch.file_job import PARTIAL_SUFFIX
    from audiopy.batch.output_paths import check_destinations, list_destinations
    from audiopy.batch.writing import write_output
    from audiopy.output import read_transcript, render

    plan = plan_outputs(flags)
    check_destinations(plan.destinations, [])
    destinations = plan.destinations
    if plan.directory:
        stem = Path(path.name.removesuffix(PARTIAL_SUFFIX)).stem
        destinations += list_destinations(plan.directory, stem, plan.directory_formats)
    transcript = read_transcript("/dev/stdin" if path == Path("-") else path)
    for destination in destinations:
        if destination.format != "json" and destination.path.resolve() == path.resolve():
            raise click.UsageError(f"{path}: the {destination.format} output must not replace the JSON transcript")

    options = plan.render_options | {"speaker_names": flags["speaker_names"]}
    for destination in destinations:
        write_output(destination.path, render(transcript, destination.format, **options))
    if plan.stdout_format:
        print_text(render(transcript, plan.stdout_format, **options))
    for problem in transcript.problems:
        interval = f"{problem.start:.1f} s to {problem.end:.1f} s"
        print_message(f"warning: {path}: words may be missing or wrong from {interval} ({problem.reason})")
    warn_if_speakers_are_missing(path, transcript, plan)
