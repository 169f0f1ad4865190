"""The `evaluate` subcommand. Slow imports are deferred until the arguments have been parsed."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from audiopy.cli.loading import build_load_request, load_model
from audiopy.cli.options import ASR_SHORTHANDS, Flags, add_model_options, add_progress_option, parse_request_options
from audiopy.cli.output import print_message, print_metrics, print_table, print_text
from audiopy.cli.progress import show_progress_bar
from audiopy.cli.signals import catch_interrupts
from audiopy.errors import AudiopyError

if TYPE_CHECKING:
    from audiopy.evaluation.manifest import ManifestEntry
    from audiopy.evaluation.results import Evaluation


@click.command("evaluate")
@click.argument("manifest", metavar="MANIFEST.jsonl", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every file's text and errors.")
@add_progress_option
@add_model_options(*ASR_SHORTHANDS)
def run_evaluate(**flags: Any) -> None:
    """Measure a model's word errors and speed on your audio.

    \b
    Each line of the manifest has a path relative to it, the correct text and, optionally, its language:
    {"audio": "calls/1.wav", "text": "Good morning.", "language": "en"}
    """
    from audiopy.evaluation.report import build_json_report
    from audiopy.evaluation.results import evaluate_model

    options = parse_request_options(flags)
    entries, skipped = _read_entries(flags["manifest"])
    model, load_ms = load_model(flags, "asr", options)
    entries = _assign_languages(entries, model.resolve_options("asr", options))
    with catch_interrupts() as cancel:
        with show_progress_bar([entry.path for entry in entries], flags["progress"]) as progress:
            evaluation = evaluate_model(model, entries, options, cancel=cancel, progress=progress)
        model_name = str(build_load_request(flags, "asr")[1].model_path)
        if flags["as_json"]:
            settings = {"model": model_name, "threads": model.threads, "load_seconds": load_ms / 1000}
            print_text(json.dumps(settings | build_json_report(evaluation, skipped), indent=2) + "\n")
        elif evaluation.files:
            _print_tables(evaluation, model_name, len(entries) + len(skipped))
        failure = _report_failures(evaluation, len(entries))
    if flags["metrics"] and evaluation.files:
        print_metrics(evaluation.files[-1].transcript.metrics, load_ms, model.threads, to_stderr=True)
    if failure:
        raise AudiopyError(failure)


def _read_entries(path: Path) -> tuple[list[ManifestEntry], list[ManifestEntry]]:
    """The entries of the manifest `path` that have text, and the others, which are reported."""
    from audiopy.evaluation.manifest import read_manifest

    rows = read_manifest(path)
    entries, skipped = [row for row in rows if row.text], [row for row in rows if not row.text]
    if not entries:
        raise AudiopyError(f'{path}: no row has a "text"')
    if not any(entry.path.exists() for entry in entries):  # reported before a model is downloaded or loaded
        raise AudiopyError(
            f'{path}:{entries[0].line_number}: {entries[0].path}: no such file; "audio" is relative to the manifest'
        )
    for entry in skipped:
        print_message(f'warning: {path}:{entry.line_number}: skipped {entry.audio}, which has no "text"')
    return entries, skipped


def _assign_languages(entries: Sequence[ManifestEntry], options: Flags) -> list[ManifestEntry]:
    """`entries` with the language of their references: English for a translation, or else their own by default."""
    from audiopy.evaluation.manifest import guess_language, parse_language

    if options.get("translate"):
        return [replace(entry, language="en") for entry in entries]
    default = parse_language(options.get("language", ""))
    if not default and (texts := [entry.text for entry in entries if not entry.language]):
        default = guess_language(texts)
        rules = "as English" if default == "en" else "without rules for numbers and spelling"
        print_message(f'warning: rows without a "language" ({len(texts)} of {len(entries)}) are scored {rules}')
    return [replace(entry, language=entry.language or default) for entry in entries]


def _print_tables(evaluation: Evaluation, model_name: str, row_count: int) -> None:
    from audiopy.evaluation.report import tabulate_totals, tabulate_worst_files

    durations = f"{evaluation.audio_seconds:.1f} s of audio in {evaluation.elapsed_seconds:.1f} s"
    print_table(
        [
            ["Model", model_name],
            ["Files", f"{len(evaluation.files)} of {row_count} scored, {evaluation.problem_file_count} with problems"],
            ["Speed", f"{evaluation.x_realtime:.1f} times real time ({durations})"],
        ]
    )
    for rows in filter(None, (tabulate_totals(evaluation), tabulate_worst_files(evaluation))):
        print_text("\n")
        print_table(rows)


def _report_failures(evaluation: Evaluation, entry_count: int) -> str | None:
    """Print the errors of `evaluation`. Return the command's error message, or None without errors and problems."""
    for failure in evaluation.failures:
        print_message(f"error: {failure.error}")
    counts = {
        "failed and are not scored": len(evaluation.failures),
        "are scored with problems": evaluation.problem_file_count,
    }
    return "; ".join(f"{count} of {entry_count} files {state}" for state, count in counts.items() if count) or None
