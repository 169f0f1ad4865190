import json
import os
import shutil
import signal
import subprocess
import sys
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from audiopy.audio.capture import open_microphone
from cli_support import assert_one_line_failure, run_cli
from support import DIGITS, PI, PI_TEXT

COMMAND = [sys.executable, "-m", "audiopy", "transcribe", "--model", DIGITS]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
SPEECH = soundfile.read(PI, dtype="int16")[0]


def run_transcribe(*arguments):
    return run_cli("transcribe", "--model", DIGITS, *arguments)


def test_text_goes_to_stdout_and_a_file_takes_the_format_of_its_name(tmp_path):
    printed, written = run_transcribe(PI), run_transcribe(PI, "--out", tmp_path / "pi.json")

    assert (printed.returncode, printed.stdout, printed.stderr) == (0, f"{PI_TEXT}\n", "")
    assert (written.returncode, written.stdout, written.stderr) == (0, "", "")
    assert json.loads((tmp_path / "pi.json").read_text())["text"] == PI_TEXT


def test_an_invalid_file_fails_alone_and_a_rerun_skips_up_to_date_files(tmp_path):
    shutil.copy(PI, tmp_path / "z.flac")
    soundfile.write(tmp_path / "nan.wav", np.full(9 * len(SPEECH), np.nan), 16_000, "FLOAT")
    flags = tmp_path, "--out-dir", tmp_path, "--format", "srt", "--skip-existing"

    first = run_transcribe(*flags, "--progress")

    assert first.returncode == 1
    assert all(
        expected in first.stderr for expected in ("nan.wav: all samples are NaN", "1 of 2 files failed", " left")
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["nan.wav", "z.flac", "z.srt"]
    assert PI_TEXT in (tmp_path / "z.srt").read_text()

    shutil.copy(PI, tmp_path / "nan.wav")
    (tmp_path / "z.srt").write_text("corrected")
    assert run_transcribe(*flags).returncode == 0
    assert (tmp_path / "z.srt").read_text() == "corrected"
    assert PI_TEXT in (tmp_path / "nan.srt").read_text()


def test_an_incomplete_transcript_is_delivered_with_a_failure():
    result = run_transcribe(PI, "--max-tokens", 5, "--format", "json")

    assert result.returncode == 1
    assert [problem["reason"] for problem in json.loads(result.stdout)["problems"]] == ["token_limit"]


def test_a_truncated_file_has_a_problem_in_the_json_and_exits_with_1(tmp_path):
    soundfile.write(path := tmp_path / "truncated.wav", np.resize(np.pad(SPEECH, (0, 99_000)), 160_000), 16_000)
    os.truncate(path, 44 + 2 * 80_000)

    result = run_transcribe(path, "--format", "json")

    document, message = json.loads(result.stdout), "the file is cut off, so audio is missing from 5.0 s to 10.0 s"
    assert (result.returncode, document["text"], document["truncated"]) == (1, PI_TEXT, True)
    assert document["problems"] == [{"start": 5, "end": 10, "reason": "corrupt_audio", "message": message}]
    assert result.stderr.splitlines() == [f"audiopy: error: {path}: the transcript is incomplete: {message}"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "give files"),
        (["absent.wav"], "absent.wav: no such file"),
        (["LICENSE"], "not a readable audio"),
        ([PI, PI.with_stem("e"), "--format", "srt"], "--out-dir"),
        ([PI, PI.with_stem("e"), "--out", "both.txt"], "2 transcripts"),
        ([PI, "--out", PI], "must not replace"),
    ],
)
def test_an_invalid_request_is_rejected(arguments, expected):
    assert_one_line_failure(run_transcribe(*arguments), expected)


def test_ctrl_c_saves_a_partial_transcript(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.tile(np.pad(SPEECH, 8000), 300), 16_000)
    flags = [tmp_path / "long.wav", "--out", tmp_path / "long.txt", "--progress", "--audio-chunk-seconds", "6"]
    with subprocess.Popen([*COMMAND, *flags], **PIPES) as process:
        progress_output = b""
        while progress_output.count(b"left") < 3 and (data := process.stderr.read1()):
            progress_output += data
        process.send_signal(signal.SIGINT)
        _, messages = process.communicate()

    assert process.returncode == 130
    assert b"long.txt.partial" in messages
    assert not (tmp_path / "long.txt").exists()
    assert (tmp_path / "long.txt.partial").read_text().startswith(PI_TEXT)


def test_stdin_gives_text_while_it_is_still_open_and_ctrl_c_ends_it(tmp_path):
    with subprocess.Popen([*COMMAND, "-", "--channels", "2", "--out", tmp_path / "live.vtt"], **PIPES) as process:
        process.stdin.write(np.pad(SPEECH, (0, 16_000)).repeat(2).tobytes() + b"\0")
        process.stdin.flush()

        assert process.stdout.readline().decode() == f"{PI_TEXT}\n"

        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert PI_TEXT in (tmp_path / "live.vtt").read_text()


@pytest.mark.parametrize("file_format", ["WAV", "FLAC"])
def test_a_file_on_stdin_is_not_parsed_as_raw_samples(tmp_path, file_format):
    soundfile.write(tmp_path / "audio", SPEECH.repeat(3), 48_000, format=file_format)

    result = subprocess.run([*COMMAND, "-"], input=(tmp_path / "audio").read_bytes(), capture_output=True)

    assert (result.returncode, result.stdout.decode(), result.stderr) == (0, f"{PI_TEXT}\n", b"")


def test_the_microphone_delivers_all_audio_captured_before_the_stop(digits, monkeypatch):
    stop = Event()

    class InputStream:
        def __init__(self, sample_rate, block_size, channels, callback):
            buffer = np.empty((block_size, channels), np.float32)  # PortAudio reuses its buffer
            for block in SPEECH[: len(SPEECH) // block_size * block_size].reshape(-1, block_size, 1):
                buffer[:] = block / 32768
                callback(buffer, block_size, None, None)
            stop.set()

        def __enter__(self):
            return SimpleNamespace(stop=lambda: None)

        def __exit__(self, *_):
            pass

    device = {"default_samplerate": 16_000.0}
    library = SimpleNamespace(InputStream=InputStream, PortAudioError=OSError, query_devices=lambda kind: device)
    monkeypatch.setitem(sys.modules, "sounddevice", library)

    assert digits.transcribe(open_microphone(1, stop)).text == PI_TEXT
