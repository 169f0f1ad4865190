import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from cli_support import assert_one_line_failure, parse_output, run_cli
from support import PI


def assert_incomplete_speech(result, destination):
    warning, error = [line for line in os.fsdecode(result.stderr).splitlines() if not line.startswith("metrics.")]
    assert result.returncode == 1
    assert warning.startswith("audiopy: warning: the speech: cut off at")
    assert error == f"audiopy: error: {destination}: the speech is incomplete"


def test_both_forms_and_a_pipe_deliver_the_same_speech_and_exit_with_1_at_the_token_limit(vibevoice, tmp_path):
    model = ["--model", vibevoice / "realtime", "--seed", "3", "--max-tokens", "4"]
    text, wav_path, flac_path = "Hello thére, it is a test of it all.", tmp_path / "a.wav", tmp_path / "b.flac"

    top_level = run_cli("--task", "tts", *model, "--text", text, "--voice-id", "voice", "--out", wav_path, "--metrics")
    subcommand = run_cli("speak", text, *model, "--voice", vibevoice / "realtime" / "voice.pt", "--out", flac_path)
    command = [sys.executable, "-m", "audiopy", "speak", "-", *model, "--voice", "voice", "--out", "-", "--metrics"]
    piped = subprocess.run(command, input=text.encode("utf-8-sig"), capture_output=True)

    for result, destination in ((top_level, wav_path), (subcommand, flac_path), (piped, "stdout")):
        assert_incomplete_speech(result, destination)
    printed, samples = parse_output(top_level, expected_status=1), soundfile.read(wav_path, dtype="int16")[0]
    assert (printed["audio_out"], printed["metrics.audio_duration_ms"]) == (str(wav_path), "533.333")
    assert [(p["end"], p["reason"]) for p in json.loads(printed["problems"])] == [(0.533, "token_limit")]
    assert subcommand.stdout == ""
    np.testing.assert_allclose(soundfile.read(flac_path, dtype="int16")[0], samples, atol=1)
    np.testing.assert_allclose(np.frombuffer(piped.stdout, "<i2"), samples, atol=2)


def test_a_converted_model_clones_a_voice(vibevoice, tmp_path):
    assert run_cli("convert", vibevoice / "tts", tmp_path / "tts.gguf", "--type", "f16").returncode == 0

    flags = "--text", "Hello there.", "--voice-ref", PI, "--max-tokens", 2, "--out", tmp_path / "a.wav"
    result = run_cli("--task", "tts", "--family", "vibevoice", "--model", tmp_path / "tts.gguf", *flags)

    assert parse_output(result)["audio_out"] == str(tmp_path / "a.wav")
    assert soundfile.info(tmp_path / "a.wav").frames == 6400


@pytest.mark.parametrize(
    ("model", "text", "voice", "output_name", "expected"),
    [
        ("realtime", " ", "voice", "a.wav", ["empty"]),
        ("realtime", "Hi", "voice", "a.xyz", ["a.xyz", ".flac"]),
        ("realtime", "Hi", "voice", "absent/a.wav", ["directory does not exist"]),
        ("realtime", "Hi", "silent.wav", "a.wav", ["silent.wav", "cannot clone"]),
        ("tts", "Hi", "silent.wav", "a.wav", ["silent.wav", "silent"]),
        ("tts", "Hi", "silent.wav", "silent.wav", ["overwritten"]),
        ("asr", "Hi", "voice", "a.wav", ["cannot do tts"]),
    ],
)
def test_an_invalid_request_writes_nothing(vibevoice, tmp_path, model, text, voice, output_name, expected):
    soundfile.write(tmp_path / "silent.wav", np.zeros(24_000), 24_000)
    voice = tmp_path / voice if voice.endswith(".wav") else voice

    assert_one_line_failure(
        run_cli("speak", text, "--model", vibevoice / model, "--voice", voice, "--out", tmp_path / output_name),
        *expected,
    )

    assert [path.name for path in tmp_path.iterdir()] == ["silent.wav"]
