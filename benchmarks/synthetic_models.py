"""Checkpoints with random weights, and commands that run them. They never stop, so `max_tokens` ends every run."""

import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tools"))

import synthetic_parakeet
import synthetic_vibeasr
import synthetic_vibevoice
import synthetic_whisper
from processes import Measurements, run_audiopy
from workspace import WORK_DIRECTORY, create_if_missing

# The rates at which trained models generate tokens for speech. VibeVoice-ASR's includes the JSON around the text.
VIBEASR_TOKENS_PER_SECOND = 3.7
VIBEVOICE_ASR_TOKENS_PER_SECOND = 6
FRAME_MS = 3200 / 24
SENTENCE = "This is a helpful assistant that transcribes audio input into text. "


def ensure_vibeasr_checkpoint(size: str = "full") -> Path:
    write = partial(synthetic_vibeasr.write_checkpoint, config=synthetic_vibeasr.MODEL_CONFIGS[size])
    return create_if_missing(WORK_DIRECTORY / ("vibeasr" if size == "full" else f"vibeasr-{size}"), write)


def ensure_whisper_checkpoint() -> Path:
    return create_if_missing(WORK_DIRECTORY / "whisper-turbo", synthetic_whisper.write_checkpoint)


def ensure_parakeet_checkpoint() -> Path:
    return create_if_missing(WORK_DIRECTORY / "parakeet", synthetic_parakeet.write_checkpoint)


def ensure_vibevoice_checkpoint(variant: str, weight_type: str = "bf16") -> Path:
    """The checkpoint directory of `variant` for the `weight_type` bf16, and its GGUF conversion for any other."""
    write = partial(synthetic_vibevoice.write_checkpoint, variant=variant)
    directory = create_if_missing(WORK_DIRECTORY / f"vibevoice-{variant}", write)
    if weight_type == "bf16":
        return directory
    if not (converted := directory / f"{weight_type}.gguf").exists():
        run_audiopy("convert", directory, converted, "--type", weight_type)
    return converted


def ensure_realtime_voice() -> Path:
    return ensure_vibevoice_checkpoint("realtime") / "voice.gguf"


def get_vibeasr_token_count(duration_seconds: float) -> int:
    return round(VIBEASR_TOKENS_PER_SECOND * duration_seconds)


def run_asr_command(
    model: Path,
    audio: Path,
    max_tokens: int,
    *flags: object,
    environment: dict[str, str] | None = None,
    python: str = sys.executable,
) -> Measurements:
    """Transcribe `audio` in a new process, with `max_tokens` tokens for each chunk and without repetition retries."""
    flags += ("--model", model, "--audio", audio, "--max-tokens", max_tokens, "--request-option", "loop_guard=false")
    run = run_audiopy(
        "--task", "asr", "--metrics", *flags, environment=environment, python=python, allow_token_limit=True
    )
    if run["generated_tokens"] < max_tokens:
        raise RuntimeError(
            f"{model} stopped at generated_tokens={run['generated_tokens']:g}, before max_tokens={max_tokens}"
        )
    return run


def run_speak_command(
    model: Path, voice: Path, frame_count: int, sentence_count: int, thread_count: int, python: str = sys.executable
) -> Measurements:
    """Synthesize `frame_count` frames from `sentence_count` copies of `SENTENCE`, in a new process."""
    flags = "--model", model, "--voice", voice, "--max-tokens", frame_count, "--threads", thread_count, "--metrics"
    text, output_path = SENTENCE * sentence_count, WORK_DIRECTORY / "speech.wav"
    run = run_audiopy("speak", text, *flags, "--out", output_path, python=python, allow_token_limit=True)
    if (actual_count := round(run["audio_duration_ms"] / FRAME_MS)) != frame_count:
        raise RuntimeError(f"{model} generated {actual_count} frames, expected frame_count={frame_count}")
    return run
