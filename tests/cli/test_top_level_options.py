import json
import os
import subprocess
import sys

import gguf
import numpy as np
import pytest
import soundfile

from audiopy.cli.loading import load_model
from audiopy.cli.options import parse_request_options
from audiopy.cli.output import print_values
from audiopy.cli.root import run_audiopy
from cli_support import assert_one_line_failure, parse_output, run_cli
from support import DECODER_FILE, DIGITS, ENCODER_FILE, GOLDEN, PI, PI_TEXT


def run_asr_task(*flags, model=DIGITS, audio=PI):
    return run_cli("--task", "asr", "--model", model, "--audio", audio, *flags)


def test_the_asr_task_prints_the_text_and_the_metrics():
    flags = "--family vibeasr --model-spec-override model_specs --backend cpu --threads 8 --metrics"
    result = run_asr_task(*flags.split(), model=DIGITS / DECODER_FILE)

    printed = parse_output(result)
    metrics = {key.removeprefix("metrics."): float(value) for key, value in printed.items() if "." in key}
    assert (printed["text_output"], result.stderr) == (PI_TEXT, "")
    assert metrics["rtf"] == pytest.approx(metrics["wall_ms"] / 4086, rel=1e-4)
    stages_ms = metrics["encoder_ms"] + metrics["prefill_ms"] + metrics["decode_ms"]
    assert 0 < stages_ms <= metrics["wall_ms"] * (1 + 1e-4)  # values are printed with 6 significant digits
    assert (metrics["prompt_tokens"], metrics["generated_tokens"]) == (75, 11)
    assert metrics["load_ms"] > 0


def test_the_json_format_prints_speaker_turns():
    options = "--request-option", "output_format=json", "--request-option", "context=harbour lights"

    printed = parse_output(run_asr_task(*options, model=GOLDEN / "model", audio=GOLDEN / "ragged.wav"))

    assert json.loads(printed["speaker_turns"]) == [
        {"start": 0, "end": 4, "text": printed["text_output"], "speaker": "0"}
    ]


def test_the_token_limit_is_reported_and_exits_with_1():
    result = run_asr_task("--max-tokens", 5)

    printed = parse_output(result, expected_status=1)
    assert printed["text_output"] == "Three one"
    assert [(p["start"], p["end"], p["reason"]) for p in json.loads(printed["problems"])] == [(0, 4.086, "token_limit")]
    assert "token limit" in result.stderr
    assert result.stderr.endswith(f"audiopy: error: {PI}: the transcript is incomplete\n")


@pytest.mark.parametrize("sample_count", [0, 2000])
def test_audio_shorter_than_a_frame_gives_an_empty_transcript(tmp_path, sample_count):
    soundfile.write(tmp_path / "short.wav", np.full(sample_count, 0.1), 24_000)

    assert parse_output(run_asr_task("--metrics", audio=tmp_path / "short.wav"))["text_output"] == ""


def test_a_transcript_cannot_inject_another_key(capfd):
    print_values({"text_output": "one\nmetrics.rtf=0\x1b[2J"})

    assert capfd.readouterr().out == "text_output=one metrics.rtf=0 [2J\n"


def test_the_info_options_list_families_and_describe_a_model():
    assert run_cli("--list-loaders").stdout.splitlines() == [
        "registered_loaders=5",
        "parakeet: asr (offline)",
        "pyannote: diarization (offline)",
        "vibeasr: asr (offline)",
        "vibevoice: asr, tts (offline)",
        "whisper: asr (offline)",
    ]
    assert json.loads(run_cli("--list-loaders", "--json").stdout)["loaders"]["vibeasr"]["tasks"] == ["asr"]
    inspected = parse_output(run_cli("--inspect", "--model", DIGITS))
    assert (inspected["family"], inspected["model.layers"], inspected["model.first_special_id"]) == (
        "vibeasr",
        "3",
        "390",
    )
    assert "output_format=text|json" in run_cli("--help", "--family", "vibeasr").stdout


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "audiopy", "--help"], capture_output=True, text=True
    )

    assert "--request-option" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.parametrize("name", [DECODER_FILE, ENCODER_FILE])
@pytest.mark.parametrize(
    ("byte_count", "cause"), [(0, "empty"), (300, "truncated"), (500_000, "truncated"), (None, "missing")]
)
def test_a_truncated_or_missing_file_is_rejected(model_directory, name, byte_count, cause):
    (model_directory / name).unlink() if byte_count is None else os.truncate(model_directory / name, byte_count)

    assert_one_line_failure(run_asr_task(model=model_directory), name, cause)


def test_a_foreign_gguf_is_rejected(model_directory):
    writer = gguf.GGUFWriter(model_directory / DECODER_FILE, "llama")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()

    assert_one_line_failure(run_asr_task(model=model_directory), DECODER_FILE, "not a vibeasr decoder", "llama")
    assert_one_line_failure(run_asr_task(model=model_directory / DECODER_FILE), DECODER_FILE, "any known family")
    assert_one_line_failure(run_asr_task("--family", "vibeasr", model=model_directory / DECODER_FILE), "not a file of")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--frobnicate"], ["--frobnicate"]),
        (["--request-option", "beam=5"], ["beam", "max_tokens"]),
        (["--request-option", "beam"], ["NAME=VALUE"]),
        (["--family", "whisker"], ["whisker", "vibeasr"]),
        (["--backend", "abacus"], ["abacus", "cpu"]),
        (["--threads", "0"], ["--threads"]),
        (["--audio", PI], ["one --audio"]),
        (["--model", "nowhere"], ["nowhere", "no such file"]),
        (["--model", "vibeasr"], ["download failed", "directory"]),
        (["--model-spec-override", "demo", "--family", "vibeasr"], ["vibeasr.yaml", "No such file"]),
        (["--model-spec-override", "LICENSE"], ["LICENSE", "invalid model spec"]),
    ],
    ids=lambda value: str(value[0]),
)
def test_an_invalid_request_is_rejected(flags, expected, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))

    assert_one_line_failure(run_asr_task(*flags), *expected)


@pytest.mark.parametrize("audio", ["absent.wav", "LICENSE", "demo"])
def test_unreadable_audio_is_rejected(audio):
    assert_one_line_failure(run_asr_task(audio=audio), f"{audio}: ")


@pytest.mark.parametrize("flags", [("--precision", "float"), ("--request-option", "precision=float")])
def test_either_precision_flag_applies_when_the_model_is_loaded(flags):
    parsed = run_audiopy.make_context("audiopy", ["--model", "whisper-tiny", *flags]).params
    options = parse_request_options(parsed)

    model, _ = load_model(parsed, "asr", options)

    assert (
        model.resolve_options("asr", options)["precision"] == model.resolve_options("asr", {})["precision"] == "float"
    )
