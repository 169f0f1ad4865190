"""Outputs that are full, closed, special or interrupted, and file names on a terminal."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from audiopy.cli.exit_status import describe_failure
from audiopy.problems import Problem
from support import DIGITS, PI, PI_TEXT

AUDIOPY = [sys.executable, "-m", "audiopy"]
TRANSCRIBE = [*AUDIOPY, "transcribe", "--model", DIGITS, "--threads", "1"]


@pytest.fixture
def speak_command(vibevoice):
    return [*AUDIOPY, "speak", "--model", vibevoice / "realtime", "--voice", "voice", "--threads", "1"]


@pytest.fixture
def broken_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        yield pipe


def run_command(*command, **keywords):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, timeout=120, **pipes | keywords)


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))


def test_a_closed_stdout_is_an_error(speak_command):
    for command in ([*TRANSCRIBE, PI], [*speak_command, "Hello.", "--out", "-"], [*AUDIOPY, "--list-loaders"]):
        result = run_command(*command, preexec_fn=lambda: os.close(1))

        assert result.returncode == 1
        assert result.stderr == b"audiopy: error: stdout: cannot be written (Bad file descriptor)\n"


def test_a_file_is_written_although_all_standard_streams_are_closed(tmp_path):
    result = run_command(*TRANSCRIBE, PI, "--out", tmp_path / "a.txt", preexec_fn=lambda: os.closerange(0, 3))

    assert (result.returncode, (tmp_path / "a.txt").read_text()) == (0, f"{PI_TEXT}\n")


def test_a_broken_pipe_is_an_error(broken_pipe):
    result = run_command(*TRANSCRIBE, PI, stdout=broken_pipe)

    assert (result.returncode, result.stderr) == (1, b"audiopy: error: stdout: cannot be written (Broken pipe)\n")


def test_live_audio_reaches_its_file_although_stdout_is_a_broken_pipe(tmp_path, broken_pipe):
    samples = np.tile(np.pad(soundfile.read(PI, dtype="int16")[0], (0, 32_000)), 2)

    result = run_command(*TRANSCRIBE, "-", "--out", tmp_path / "a.txt", input=samples.tobytes(), stdout=broken_pipe)

    assert (result.returncode, (tmp_path / "a.txt").read_text()) == (0, f"{PI_TEXT}\n" * 2)
    assert b"Broken pipe" in result.stderr


def test_a_short_write_to_an_unbuffered_stdout_is_an_error(tmp_path):
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    with (tmp_path / "stdout").open("wb") as stdout:
        result = run_command(*TRANSCRIBE, PI, stdout=stdout, env=environment, preexec_fn=limit_file_size)

    assert (result.returncode, result.stderr) == (1, b"audiopy: error: stdout: cannot be written (File too large)\n")


def test_a_transcript_that_does_not_fit_on_the_disk_is_printed(tmp_path):
    (path := tmp_path / "a.txt").write_text("previous")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}

    result = run_command(*TRANSCRIBE, PI, "--out", path, env=environment, preexec_fn=limit_file_size)

    assert (result.returncode, result.stdout.decode()) == (1, f"{PI_TEXT}\n")
    assert result.stderr.decode() == f"audiopy: error: {path}: cannot be written (File too large)\n"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_standard_stream_as_the_output_path_is_appended_to(tmp_path, stream):
    (log_path := tmp_path / "log").write_text("earlier\n")

    with log_path.open("a") as log:
        result = run_command(*TRANSCRIBE, PI, "--out", f"/dev/{stream}", **{stream: log})

    assert (result.returncode, log_path.read_text()) == (0, f"earlier\n{PI_TEXT}\n")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_speech_leaves_no_temporary_file(speak_command, tmp_path, signal_number):
    command = [*speak_command, "The quick brown fox. " * 2000, "--out", tmp_path / "a.flac"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.iterdir()):
            time.sleep(0.02)
        process.send_signal(signal_number)
        _, messages = process.communicate()

    assert (process.returncode, messages.splitlines()[-1]) == (130, b"audiopy: error: interrupted")
    assert not list(tmp_path.iterdir())


def test_file_names_are_escaped_in_headings_warnings_and_errors(tmp_path):
    name, escaped = "a\x1b[2J\n\x9b\u202e", rb"a\x1b[2J\n\x9b\u202e"
    shutil.copy(PI, tmp_path / f"{name}.flac")
    (tmp_path / f"{name}.odt").write_text("notes")
    (tmp_path / f"{name}.wav").write_text("notes")

    batch = run_command(*TRANSCRIBE, ".", cwd=tmp_path)
    missing = run_command(*TRANSCRIBE, f"{name}.mp3", cwd=tmp_path)

    assert batch.stdout == b"==> " + escaped + b".flac <==\n" + PI_TEXT.encode() + b"\n"
    assert [escaped in line for line in batch.stderr.splitlines()] == [True, True, False]
    assert missing.stderr == b"audiopy: error: " + escaped + b".mp3: no such file\n"


def test_unreliable_text_fails_the_command_but_is_not_called_incomplete():
    failure = describe_failure("a.wav", "transcript", [Problem(0, 1, "unreliable_text")])

    assert failure == "a.wav: the transcript may have wrong words"
