"""The `audiopy` command and its top-level options. Slow imports are deferred until the arguments have been parsed."""

import json
from pathlib import Path
from typing import Any

import click

from audiopy.cli.build_library import run_build_library
from audiopy.cli.completion import complete_path
from audiopy.cli.convert import run_convert
from audiopy.cli.evaluate import run_evaluate
from audiopy.cli.exit_status import describe_failure
from audiopy.cli.loading import build_load_request, load_model
from audiopy.cli.models import run_models
from audiopy.cli.options import (
    AUDIO_OUTPUT_HELP,
    SHORTHANDS,
    Flags,
    add_model_options,
    add_voice_option,
    parse_request_options,
)
from audiopy.cli.output import print_metrics, print_problems, print_text, print_values
from audiopy.cli.render import run_render
from audiopy.cli.serve import run_serve
from audiopy.cli.signals import catch_interrupts
from audiopy.cli.speak import run_speak, speak_text
from audiopy.cli.transcribe import run_transcribe
from audiopy.errors import AudioError, AudiopyError


@click.group(
    "audiopy",
    commands=[
        run_transcribe,
        run_render,
        run_evaluate,
        run_speak,
        run_convert,
        run_models,
        run_serve,
        run_build_library,
    ],
    add_help_option=False,
    no_args_is_help=True,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option("--task", type=click.Choice(["asr", "tts"]), help="Speech to text, or text to speech.")
@click.option(
    "--audio", metavar="FILE", shell_complete=complete_path, multiple=True, help="For asr: an audio or video file."
)
@click.option("--text", metavar="TEXT", help="For tts: what to say, or - to read it from stdin.")
@add_voice_option
@click.option("--out", metavar="FILE", shell_complete=complete_path, help=AUDIO_OUTPUT_HELP)
@add_model_options(*SHORTHANDS)
@click.option("--inspect", is_flag=True, help="Check the model's files, and print its hyperparameters and options.")
@click.option("--list-loaders", is_flag=True, help="List the installed families.")
@click.option("--list-devices", is_flag=True, help="List the backends and devices that this build can use.")
@click.option("--json", "as_json", is_flag=True, help="With --list-loaders: print JSON.")
@click.version_option(package_name="audiopy")
@click.option("--help", "-h", "show_help", is_flag=True, help="Show this, and the options of a --family.")
def run_audiopy(**flags: Any) -> None:
    """Fast speech to text and text to speech on ordinary computers.

    \b
    audiopy transcribe talk.mp3 --out talk.srt
    audiopy --task asr --family vibeasr --audio talk.mp3
    audiopy speak "Hello there." --out hello.wav
    """
    context = click.get_current_context()
    if context.invoked_subcommand:
        if any(context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE for name in flags):
            raise click.UsageError(f"put the flags after {context.invoked_subcommand}")
        return
    if flags["show_help"]:
        print_text(context.get_help() + "\n")
        if not flags["family"]:
            return

    from audiopy.cli import info

    if flags["show_help"]:
        info.describe_options(flags["family"], flags["model_spec_override"])
    elif flags["list_loaders"]:
        info.list_loaders(flags["as_json"])
    elif flags["list_devices"]:
        info.list_devices()
    elif not (flags["model"] or flags["family"]):
        raise click.UsageError("give a --model, or a --family to download its default model")
    elif flags["inspect"]:
        info.inspect_model(*build_load_request(flags, flags["task"]))
    elif flags["task"] == "tts":
        if flags["text"] is None or not flags["out"] or flags["audio"]:
            raise click.UsageError("--task tts takes --text and --out, and no --audio")
        speak_text(flags, prints_summary=True)
    elif flags["task"] and len(flags["audio"]) == 1 and not (flags["text"] or flags["voice"] or flags["out"]):
        _transcribe_audio(flags)
    else:
        raise click.UsageError("give --task tts, or --task asr and one --audio file with no --text, --voice or --out")


def _transcribe_audio(flags: Flags) -> None:
    (audio,), options = flags["audio"], parse_request_options(flags)
    if not Path(audio).exists():  # reported before a model is downloaded or loaded
        raise AudioError(f"{audio}: no such file")
    model, load_ms = load_model(flags, "asr", options)
    with catch_interrupts() as cancel:
        transcript = model.transcribe(audio, cancel=cancel, **model.resolve_options("asr", options))
        print_values({"family": model.spec.family, "task": "asr", "mode": "offline"})
        if any(segment.speaker for segment in transcript.segments):
            keys = ("start", "end", "text", "speaker")
            turns = [{key: getattr(segment, key) for key in keys} for segment in transcript.segments]
            print_values({"speaker_turns": json.dumps(turns, ensure_ascii=False)})
        print_problems(transcript.problems)
        print_values({"text_output": transcript.text})
    if flags["metrics"]:
        print_metrics(transcript.metrics, load_ms, model.threads)
    if failure := describe_failure(audio, "transcript", transcript.problems):
        raise AudiopyError(failure)
