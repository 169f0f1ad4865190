"""The options of `transcribe` and `render` that choose formats and output paths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from audiopy.cli.options import Flags, compose_decorators
from audiopy.cli.output import is_stdout, print_message

if TYPE_CHECKING:
    from audiopy.batch.file_job import Destination
    from audiopy.tasks import Transcript

_FORMATS = (
    "txt",
    "md",
    "srt",
    "vtt",
    "json",
    "jsonl",
    "tsv",
    "rttm",
)  # audiopy.output is too slow to import for --help
_RENDER_OPTIONS = ("max_line_length", "max_line_count", "max_reading_speed")


@dataclass(frozen=True)
class OutputPlan:
    stdout_format: str | None
    destinations: tuple[Destination, ...]  # from --out
    directory: Path | None
    directory_formats: tuple[str, ...]
    render_options: dict[str, Any]

    @property
    def formats(self) -> set[str]:
        formats = {self.stdout_format, *self.directory_formats, *(one.format for one in self.destinations)}
        return {format for format in formats if format}


def add_output_options[F: Callable[..., Any]](function: F) -> F:
    """Add the options that `plan_outputs` reads to the command `function`."""
    add_options: Callable[[F], F] = compose_decorators(
        click.option(
            "--format",
            type=click.Choice(_FORMATS),
            multiple=True,
            help="An output format; repeat it for more. By default the extension of --out, or txt.",
        ),
        click.option(
            "--out",
            type=click.Path(path_type=Path),
            metavar="FILE",
            multiple=True,
            help="Write the transcript here; repeat it for more formats. A .jsonl file takes a whole batch.",
        ),
        click.option(
            "--out-dir",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="Write a file for each recording and format.",
        ),
        click.option(
            "--max-line-length", type=int, metavar="N", help="For subtitles: columns in a line, by default 42."
        ),
        click.option("--max-line-count", type=int, metavar="N", help="For subtitles: lines in a cue, by default 2."),
        click.option(
            "--max-reading-speed", type=float, metavar="N", help="For subtitles: columns a second, by default 20."
        ),
    )
    return add_options(function)


def plan_outputs(flags: Flags) -> OutputPlan:
    """The outputs that `flags` request. Every --format and --out is used, or else it is a usage error."""
    from audiopy.batch.file_job import Destination
    from audiopy.output.subtitle_style import SubtitleStyle

    render_options = {name: flags[name] for name in _RENDER_OPTIONS if flags[name] is not None}
    SubtitleStyle(**render_options)  # validates them before a model is loaded
    formats, paths, directory = tuple(dict.fromkeys(flags["format"])), flags["out"], flags["out_dir"]
    if directory:
        if any(_get_extension(path) != "jsonl" for path in paths):
            raise click.UsageError("give --out or --out-dir, not both, unless --out is a .jsonl file")
        destinations = tuple(Destination(path, "jsonl") for path in paths)
        directory_formats = tuple(format for format in formats or ["txt"] if not (paths and format == "jsonl"))
        return OutputPlan(None, destinations, directory, directory_formats, render_options)
    outputs = _assign_formats(paths or [Path("-")], formats)
    stdout_formats = [format for path, format in outputs if is_stdout(path)]
    if len(stdout_formats) > 1:
        raise click.UsageError("only one --out can be stdout")
    destinations = tuple(Destination(path, format) for path, format in outputs if not is_stdout(path))
    return OutputPlan(next(iter(stdout_formats), None), destinations, None, (), render_options)


def warn_if_speakers_are_missing(source: Path, transcript: Transcript, plan: OutputPlan) -> None:
    """Warn if `plan` has RTTM, which is useless without speakers, and the `transcript` of `source` has none."""
    if "rttm" in plan.formats and transcript.segments and not any(one.speaker for one in transcript.segments):
        print_message(f"warning: {source}: the RTTM turns have no speakers; transcribe with --diarize to label them")


def _assign_formats(paths: Sequence[Path], formats: Sequence[str]) -> list[tuple[Path, str]]:
    """Pair each of `paths` with a format. Those of `formats` that are no path's extension go to the others in order."""
    extensions = [_get_extension(path) for path in paths]
    unassigned = [format for format in formats if format not in extensions]
    if unassigned:
        if len(unassigned) != sum(extension not in formats for extension in extensions):
            raise click.UsageError(f"give one --out for each --format ({', '.join(formats)}), or an --out-dir")
        return [
            (path, extension if extension in formats else unassigned.pop(0))
            for path, extension in zip(paths, extensions, strict=True)
        ]
    return [(path, _infer_format(path, formats)) for path in paths]


def _infer_format(path: Path, formats: Sequence[str]) -> str:
    from audiopy.batch.output_paths import has_media_suffix

    if (extension := _get_extension(path)) in _FORMATS:
        return extension
    if len(formats) == 1:
        return formats[0]
    if extension and not has_media_suffix(path):  # the name of a recording gets a more specific error later
        raise click.UsageError(f"{path}: unknown extension; use one of .{', .'.join(_FORMATS)}, or give a --format")
    return "txt"


def _get_extension(path: Path) -> str:
    return path.suffix[1:].lower()
