"""The `transcribe` subcommand. Slow imports are deferred until the arguments have been parsed."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

import click

from audiopy.cli.completion import complete_path
from audiopy.cli.exit_status import describe_failure
from audiopy.cli.extras import create_missing_extra_error
from audiopy.cli.loading import build_load_request, load_model
from audiopy.cli.options import (
    ASR_SHORTHANDS,
    Flags,
    add_end_option,
    add_model_options,
    add_progress_option,
    add_speaker_name_option,
    add_speaker_voice_option,
    add_start_option,
    parse_request_options,
)
from audiopy.cli.output import escape_text, print_message, print_metrics, print_text
from audiopy.cli.output_options import OutputPlan, add_output_options, plan_outputs, warn_if_speakers_are_missing
from audiopy.cli.progress import show_progress_bar
from audiopy.cli.signals import catch_interrupts
from audiopy.errors import AudioError, AudiopyError
from audiopy.problems import log_problem

if TYPE_CHECKING:
    from audiopy.batch.file_job import FileJob
    from audiopy.batch.jsonl_file import JsonlFile
    from audiopy.batch.local_executor import FileResult
    from audiopy.registry import ModelSpec

_JSONL_FILE_NAME = "transcripts.jsonl"  # in --out-dir
_GRACE_PERIOD_SECONDS = 0.7  # after Ctrl-C, for live audio to finish the current utterance


@click.command("transcribe")
@click.argument("inputs", metavar="FILE_OR_DIR...", nargs=-1, shell_complete=complete_path)
@add_output_options
@add_start_option
@add_end_option
@add_speaker_name_option
@add_speaker_voice_option
@click.option("--skip-existing", is_flag=True, help="Skip recordings whose transcripts are already there.")
@click.option(
    "--ray", metavar="ADDRESS", help="Spread the files over a Ray cluster; local starts one. Implies --skip-existing."
)
@add_progress_option
@click.option("--microphone", is_flag=True, help="Listen to the default microphone until Ctrl-C.")
@click.option(
    "--rate", metavar="HZ", type=int, default=16_000, show_default=True, help="The sample rate of raw audio on stdin."
)
@click.option(
    "--channels",
    metavar="N",
    type=click.IntRange(1, 64),
    default=1,
    show_default=True,
    help="The number of channels of raw audio on stdin, or of the microphone.",
)
@add_model_options(*ASR_SHORTHANDS)
def run_transcribe(**flags: Any) -> None:
    """Transcribe audio or video files, or all within directories.

    With - it reads stdin, and writes text after each pause in raw 16-bit little-endian PCM or WAV.
    """
    from audiopy.batch.jsonl_file import JsonlFile
    from audiopy.batch.output_paths import check_destinations, plan_file_jobs

    inputs, options, plan = flags["inputs"], parse_request_options(flags), plan_outputs(flags)
    is_live, skips_existing = flags["microphone"] or "-" in inputs, bool(flags["skip_existing"] or flags["ray"])
    if flags["microphone"] == bool(inputs):
        raise click.UsageError("give files, directories or - for stdin, or else --microphone")
    if skips_existing and (plan.stdout_format or is_live):
        flag = "--ray" if flags["ray"] else "--skip-existing"
        raise click.UsageError(f"{flag} needs recordings as files, and an --out-dir or --out")
    if is_live:
        if len(inputs) > 1 or plan.directory:
            raise click.UsageError("live audio takes no other inputs and no --out-dir")
        _transcribe_live_audio(plan_file_jobs([Path("/dev/stdin")], plan.destinations)[0], plan, flags, options)
        return

    # All recordings share a JSON Lines file, whereas the other formats have a file for each.
    shared = [destination for destination in plan.destinations if destination.format == "jsonl"]
    separate = [destination for destination in plan.destinations if destination not in shared]
    formats = [format for format in plan.directory_formats if format != "jsonl"]
    jobs = plan_file_jobs([Path(name) for name in inputs], separate, plan.directory, formats)
    # The output directory is created when the first transcript is ready.
    checked = [one for one in shared if one.path.parent != plan.directory or one.path.parent.exists()]
    check_destinations(checked, [job.source for job in jobs])
    if len(jobs) > 1 and plan.stdout_format not in (None, "txt", "jsonl", "rttm"):
        raise click.UsageError(f"several {plan.stdout_format} transcripts need an --out-dir")
    jsonl_files = [JsonlFile(destination.path, keeps_rows=skips_existing) for destination in shared]
    if plan.directory and "jsonl" in plan.directory_formats:
        jsonl_files.append(JsonlFile(plan.directory / _JSONL_FILE_NAME, keeps_rows=True))
    if remaining := _drop_finished_jobs(jobs, jsonl_files) if skips_existing else jobs:
        _transcribe_files(remaining, jsonl_files, plan, flags, options)


def _drop_finished_jobs(jobs: Sequence[FileJob], jsonl_files: Sequence[JsonlFile]) -> list[FileJob]:
    """The `jobs` that lack a destination, or a row in one of `jsonl_files`, without their finished destinations."""
    trimmed = (job.drop_finished_destinations() for job in jobs)
    remaining = [job for job in trimmed if job.destinations or not all(file.is_up_to_date(job) for file in jsonl_files)]
    if len(remaining) < len(jobs):
        print_message(f"skipped {len(jobs) - len(remaining)} of {len(jobs)} files, which are up to date")
    if not remaining:
        for file in jsonl_files:
            file.commit_rows()  # an earlier run may have been killed after its last row
    return remaining


def _transcribe_files(
    jobs: Sequence[FileJob],
    jsonl_files: Sequence[JsonlFile],
    plan: OutputPlan,
    flags: Flags,
    options: dict[str, object],
) -> None:
    from audiopy.batch.local_executor import transcribe_files

    if len(jobs) == 1 and not jobs[0].source.exists() and "jsonl" not in plan.formats:
        raise AudioError(f"{jobs[0].source}: no such file")  # reported before a model is downloaded or loaded
    if flags["ray"]:
        execute_jobs, spec = _create_cluster_executor(flags, options)
    else:
        model, load_ms = load_model(flags, "asr", options)
        execute_jobs, spec = partial(transcribe_files, model), model.spec
    options = _add_word_timestamps(options, spec, plan)

    failures, metrics = [], None
    with (
        show_progress_bar([job.source for job in jobs], flags["progress"], flags["start"], flags["end"]) as progress,
        catch_interrupts() as cancel,
    ):
        for result in execute_jobs(jobs, options, plan.render_options, cancel=cancel, progress=progress):
            _print_transcript(result, plan, has_heading=len(jobs) > 1)
            for file in jsonl_files:
                file.append_row(result)
            if failure := _report_result(result, plan, is_logged=False):
                failures.append(failure)
                if len(jobs) > 1:
                    print_message(f"error: {failure}")
            metrics = result.transcript.metrics if result.transcript else metrics
        for file in jsonl_files:
            if not cancel.is_set():
                file.commit_rows()
            elif file.has_pending_rows:
                print_message(f"kept the rows so far in {file.partial_path}")
    if flags["metrics"] and metrics and not flags["ray"]:
        print_metrics(metrics, load_ms, model.threads, to_stderr=bool(plan.stdout_format))
    if failures:
        raise AudiopyError(f"{len(failures)} of {len(jobs)} files failed" if len(jobs) > 1 else failures[0])


def _create_cluster_executor(
    flags: Flags, options: dict[str, object]
) -> tuple[Callable[..., Iterator[FileResult]], ModelSpec]:
    from audiopy.batch.ray_executor import transcribe_on_cluster

    if not find_spec("ray"):
        raise create_missing_extra_error("ray", "cluster")
    registry, request = build_load_request(flags, "asr")
    package = registry.resolve(request, "asr", options)  # validates the request before a cluster starts
    return partial(transcribe_on_cluster, flags["ray"], request), package.spec


def _add_word_timestamps(options: dict[str, object], spec: ModelSpec, plan: OutputPlan) -> dict[str, object]:
    """`options` with word times on by default, if the model of `spec` has them and a format of `plan` has times."""
    return (
        {"word_timestamps": True} | options
        if "word_timestamps" in spec.options and plan.formats != {"txt"}
        else options
    )


def _print_transcript(result: FileResult, plan: OutputPlan, *, has_heading: bool) -> None:
    """Print the transcript of `result` if `plan` asks for that, or if it could not be written and would be lost."""
    from audiopy.batch.jsonl_file import render_result_row
    from audiopy.output import render

    transcript, destinations = result.transcript, result.job.destinations
    if plan.stdout_format == "jsonl":
        print_text(render_result_row(result))
    elif transcript and (transcript.segments or not result.is_interrupted):
        unwritten = (one.format for one in destinations if set(one.paths).isdisjoint(result.written_paths))
        if format := plan.stdout_format or next(unwritten, None):
            heading = f"==> {escape_text(str(result.job.source))} <==\n" if has_heading and format != "rttm" else ""
            print_text(heading + render(transcript, format, **plan.render_options))


def _transcribe_live_audio(job: FileJob, plan: OutputPlan, flags: Flags, options: dict[str, object]) -> None:
    from audiopy.audio import LiveAudio
    from audiopy.batch.local_executor import deliver_result
    from audiopy.cli.live_input import open_live_input
    from audiopy.output import render_text

    if not flags["microphone"] and sys.stdin.isatty():
        raise click.UsageError("- takes audio from a pipe; for dictation use --microphone")
    model, load_ms = load_model(flags, "asr", options)
    resolved = model.resolve_options("asr", _add_word_timestamps(options, model.spec, plan))
    model.preload(**resolved)  # before any audio is captured
    streams_text = plan.stdout_format in (None, "txt")

    with catch_interrupts() as stop:
        source = open_live_input(flags, stop)
        cancel = _create_delayed_event(stop, _GRACE_PERIOD_SECONDS) if isinstance(source, LiveAudio) else stop
        stream = model.stream(source, cancel=cancel, **resolved)
        for segment in stream if streams_text else ():
            try:
                print_text(render_text([segment]))
            except AudiopyError as error:
                if not job.destinations:
                    raise
                paths = ", ".join(str(destination.path) for destination in job.destinations)
                print_message(f"warning: {error}, so the transcript goes only to {paths}")
                break
        transcript = stream.collect()
        result = deliver_result(job, transcript, plan.render_options)
        if not streams_text:
            _print_transcript(result, plan, has_heading=False)
        failure = _report_result(result, plan, is_logged=True)
    if flags["metrics"]:
        print_metrics(transcript.metrics, load_ms, model.threads, to_stderr=True)
    if failure:
        raise AudiopyError(failure)


def _report_result(result: FileResult, plan: OutputPlan, *, is_logged: bool) -> str | None:
    """Print the paths of partial transcripts. Return the error message for `result`, or None if it succeeded.

    Unless the problems are already logged, they are now, or else the only one becomes part of that message.
    """
    source, transcript = result.job.source, result.transcript
    problems = transcript.problems if transcript and not is_logged else ()
    is_single = len(problems) == 1 and not result.error
    for problem in () if is_single else problems:
        log_problem(str(source), problem)
    for destination in result.job.destinations:
        if destination.partial_path in result.written_paths:
            print_message(f"kept the incomplete transcript in {destination.partial_path}")
    if result.error or result.is_interrupted or not transcript:
        return result.error
    warn_if_speakers_are_missing(source, transcript, plan)
    failure = describe_failure(source, "transcript", transcript.problems)
    return f"{failure}: {problems[0].message}" if is_single else failure


def _create_delayed_event(trigger: Event, delay_seconds: float) -> Event:
    """Return an event that is set `delay_seconds` after `trigger`."""
    delayed = Event()

    def forward_trigger() -> None:
        trigger.wait()
        time.sleep(delay_seconds)
        delayed.set()

    Thread(target=forward_trigger, daemon=True).start()
    return delayed
