"""The options that several commands share."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from audiopy.cli.completion import complete_family, complete_model, complete_path
from audiopy.formats.text_file import read_lines

Flags = Mapping[str, Any]
"""The parsed arguments and options of a command, by name."""

# Shorthands for request options: the metavar (None for a boolean flag) and the help text.
SHORTHANDS = {
    "language": ("CODE", "The spoken language, such as en or de. By default it is detected."),
    "hotwords": ("TERMS", "Names and terms to favor, separated by commas."),
    "initial_prompt": ("TEXT", "For whisper: preceding text, which suggests spelling and style."),
    "beam_size": ("N", "For whisper: the number of beams, from 1 (greedy, the default) to 10."),
    "temperature": ("FLOAT", "The sampling temperature. At 0, the default, decoding is greedy."),
    "top_p": ("FLOAT", "The probability mass to sample from, between 0 and 1."),
    "audio_chunk_seconds": ("SECONDS", "The maximum duration of a chunk."),
    "audio_chunk_mode": ("auto|none", "Skip what is not speech, or transcribe all audio, as for songs."),
    "audio_track": ("N|all", "The audio track, from 0. By default that of --language, or the default one."),
    "split_channels": (None, "Transcribe each channel as a speaker of its own."),
    "translate": (None, "For whisper: write English, whatever is spoken."),
    "word_timestamps": (None, "Time each word, if the model can. transcribe does so for all formats but txt."),
    "diarize": (None, "Label the speakers, as 1, 2 and so on."),
    "num_speakers": ("N", "For --diarize: the number of speakers. By default it is estimated."),
    "diarization_model": ("DIR", "For --diarize: a directory with segmentation.onnx and embedding.onnx."),
    "max_tokens": ("N", "The maximum number of tokens for each chunk, or of frames of speech."),
    "seed": ("N", "The random seed for sampling."),
    "num_inference_steps": ("N", "For speech: the number of diffusion steps for each frame."),
    "guidance_scale": ("FLOAT", "For speech: the strength of classifier-free guidance."),
}
TTS_SHORTHANDS = ("max_tokens", "seed", "num_inference_steps", "guidance_scale")
ASR_SHORTHANDS = tuple(name for name in SHORTHANDS if name not in ("num_inference_steps", "guidance_scale"))

add_family_option = click.option(
    "--family",
    metavar="NAME",
    shell_complete=complete_family,
    help="The model's family, from --list-loaders. By default its files are probed.",
)
_add_hotwords_file_option = click.option(
    "--hotwords-file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A UTF-8 file with more terms to favor, one per line.",
)


class _TimeType(click.ParamType[float]):
    """Seconds, or [H:]MM:SS with an optional fraction."""

    name = "time"

    def convert(self, value: str, parameter: click.Parameter | None, context: click.Context | None) -> float:
        if not re.fullmatch(r"(\d+(:[0-5]?\d){0,2})(\.\d*)?|\.\d+", value, re.ASCII):
            self.fail(f"{value!r} is neither seconds nor [H:]MM:SS, such as 90.5 or 1:30.5", parameter, context)
        return sum(float(part) * 60.0**index for index, part in enumerate(reversed(value.split(":"))))


def _parse_pairs(_: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    """The KEY=VALUE `values` of the repeated option `parameter` as a mapping, or None if there are none."""
    pairs: dict[str, str] = {}
    for value in values:
        key, _separator, item = map(str.strip, value.partition("="))
        if not (key and item):
            raise click.BadParameter(f"expected {parameter.metavar}, not {value!r}")
        if pairs.setdefault(key, item) != item:
            raise click.BadParameter(f"{key!r} has two values, {pairs[key]!r} and {item!r}")
    return pairs or None


add_speaker_name_option = click.option(
    "--speaker-name", "speaker_names", metavar="LABEL=NAME", multiple=True, callback=_parse_pairs,
    help="Replace a speaker's label, as in 1=Ann. Repeat it for more speakers.",
)  # fmt: skip
add_speaker_voice_option = click.option(
    "--speaker-voice", "speaker_voices", metavar="NAME=FILE", multiple=True, callback=_parse_pairs,
    help="For --diarize: name the speaker whose voice is in a recording. Repeat it for more speakers.",
)  # fmt: skip
add_start_option = click.option(
    "--start",
    type=_TimeType(),
    metavar="TIME",
    help="Transcribe from here, in seconds or as [H:]MM:SS. Times stay those of the file.",
)
add_end_option = click.option("--end", type=_TimeType(), metavar="TIME", help="Transcribe up to here.")


def compose_decorators[F: Callable[..., Any]](*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply_decorators(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators


def add_load_options[F: Callable[..., Any]]() -> Callable[[F], F]:
    """Return a decorator that adds the options for loading a model, except --model."""
    return compose_decorators(
        add_family_option,
        click.option(
            "--model-spec-override",
            metavar="PATH",
            shell_complete=complete_path,
            help="A spec, or a directory of specs, to use instead.",
        ),
        click.option(
            "--backend",
            metavar="NAME",
            default="cpu",
            show_default=True,
            shell_complete=click.Choice(["cpu", "cuda", "metal", "auto"]).shell_complete,
            help="cpu, cuda, metal, or auto for a GPU if any.",
        ),
        click.option(
            "--device",
            type=click.IntRange(min=0),
            metavar="N",
            default=0,
            help="The index of the backend's device, from 0.",
        ),
        click.option(
            "--threads",
            metavar="N",
            type=click.IntRange(min=1),
            help="The number of CPU threads: at most, and by default, the usable cores.",
        ),
        click.option(
            "--precision",
            metavar="int8|float",
            help="For whisper: quantize the weights to int8 (the default), or run the checkpoint as it is.",
        ),
    )


def add_model_options[F: Callable[..., Any]](*shorthands: str) -> Callable[[F], F]:
    """Return a decorator that adds the options for loading and running a model, including those in `shorthands`."""
    return compose_decorators(
        click.option(
            "--model",
            metavar="PATH|ID",
            shell_complete=complete_model,
            help="A model's directory or one of its files, an id from `audiopy models`, or a Hugging Face repository.",
        ),
        add_load_options(),
        click.option(
            "--request-option",
            metavar="K=V",
            multiple=True,
            help="Set one of the options that `audiopy --help --family NAME` lists.",
        ),
        *(
            click.option(f"--{name.replace('_', '-')}", metavar=metavar, is_flag=not metavar, default=None, help=text)
            for name, (metavar, text) in SHORTHANDS.items()
            if name in shorthands
        ),
        *([_add_hotwords_file_option] if "hotwords" in shorthands else []),
        click.option("--metrics", is_flag=True, help="Also print timings."),
    )


add_voice_option = click.option(
    "--voice", "--voice-id", "--voice-ref", "voice", metavar="NAME|FILE", multiple=True, shell_complete=complete_path,
    help="A preset's name, a voice file, or a recording to clone. Repeat it for more speakers.",
)  # fmt: skip
add_progress_option = click.option(
    "--progress/--no-progress", default=None, help="Show a bar with the time left. By default on terminals."
)
AUDIO_OUTPUT_HELP = "A .wav, .flac, .mp3, .ogg or .opus file, or - for raw 16-bit PCM on stdout."


def parse_request_options(flags: Flags) -> dict[str, object]:
    """Return the model options in `flags`. A dedicated flag overrides --request-option.

    --hotwords-file is not a model option, so that a client of the server cannot have a file read.
    """
    options: dict[str, object] = {}
    for pair in flags["request_option"]:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.UsageError(f"--request-option takes NAME=VALUE, not {pair!r}")
        options[name] = value
    names = (*SHORTHANDS, "precision", "start", "end", "speaker_names", "speaker_voices")
    options |= {name: flags[name] for name in names if flags.get(name) is not None}
    if path := flags.get("hotwords_file"):
        options["hotwords"] = "\n".join([str(options.get("hotwords", "")), *read_lines(path)])
    return options
