"""A local Ray cluster of two workers."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from audiopy.backend import get_cpu_count
from cli_support import assert_one_line_failure, run_cli
from install_support import run
from server_support import wait_until
from support import CLIPS, DIGITS, PI, PI_TEXT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(get_cpu_count() < 2, reason="needs a core for each of two workers")]
CLUSTER_FLAGS = ["--model", DIGITS, "--ray", "local", "--threads", get_cpu_count() // 2]


def list_descendants(pid):
    """Return the command lines of `pid` and its descendants, by process id."""
    listing = subprocess.check_output(["ps", "-Ao", "pid=,ppid=,args="], text=True)
    rows, commands = [line.split(maxsplit=2) for line in listing.splitlines()], {str(pid): ""}
    while children := {
        child: command for child, parent, command in rows if parent in commands and child not in commands
    }:
        commands |= children
    return {int(child): command for child, command in commands.items()}


def list_busy_workers(process):
    return [
        pid
        for pid, command in list_descendants(process.pid).items()
        if command.startswith("ray::_transcribe_on_worker")
    ]


def read_directory(directory):
    return {path.name: (path.read_text(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def test_a_killed_worker_loses_no_transcript_and_a_rerun_does_nothing(tmp_path):
    archive, output_directory, expected = tmp_path / "archive", tmp_path / "text", {}
    archive.mkdir()
    for index, (clip, text) in enumerate(list(CLIPS.items()) * 10):
        samples, sample_rate = soundfile.read(clip)
        soundfile.write(
            archive / f"{index}.wav", np.tile(np.pad(samples, (0, 4 * sample_rate)), 2 + index // 3), sample_rate
        )
        expected[f"{index}.txt"] = (text + "\n") * (2 + index // 3)
    arguments = ["transcribe", archive, "--out-dir", output_directory, *CLUSTER_FLAGS]

    command = list(map(str, [sys.executable, "-m", "audiopy", *arguments]))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: output_directory.exists() and len(list_busy_workers(process)) == 2)
            os.kill(list_busy_workers(process)[0], signal.SIGKILL)
            assert len(list(output_directory.iterdir())) < len(expected)
            assert process.wait(120) == 0, process.stderr.read()
        finally:
            process.terminate()

    written = read_directory(output_directory)
    assert {name: text for name, (text, _) in written.items()} == expected
    rerun = run_cli(*arguments)
    assert (rerun.returncode, read_directory(output_directory)) == (0, written)
    assert "skipped 30 of 30" in rerun.stderr


def test_an_invalid_file_fails_alone_and_problems_reach_the_user(tmp_path):
    shutil.copy(PI, tmp_path)
    (tmp_path / "notes.mp3").write_text("not audio")
    (tmp_path / "truncated.flac").write_bytes(PI.read_bytes()[:-9000])

    result = run_cli("transcribe", tmp_path, "--out-dir", tmp_path / "text", *CLUSTER_FLAGS)

    assert result.returncode == 1
    assert "notes.mp3: not a readable" in result.stderr
    assert f"error: {tmp_path}/truncated.flac: the transcript is incomplete: the file is " in result.stderr
    assert sorted(read_directory(tmp_path / "text")) == ["pi.txt", "truncated.txt.partial"]
    assert (tmp_path / "text" / "pi.txt").read_text() == PI_TEXT + "\n"


def test_the_precision_option_reaches_the_workers(tmp_path):
    flags = "--model", "whisper-tiny", "--request-option", "precision=float"

    result = run_cli("transcribe", PI, "--out-dir", tmp_path, *CLUSTER_FLAGS, *flags)

    assert result.returncode == 0, result.stderr
    assert (tmp_path / "pi.txt").read_text() == run_cli("transcribe", PI, *flags).stdout


def test_a_corrupt_model_and_an_unknown_option_give_one_line_errors(model_directory, tmp_path):
    arguments = ["transcribe", PI, "--out-dir", tmp_path / "text", *CLUSTER_FLAGS]
    encoder = next(model_directory.glob("*vae*"))
    encoder.write_bytes(encoder.read_bytes()[:-5000])

    assert_one_line_failure(run_cli(*arguments, "--model", model_directory), encoder.name, "truncated")
    assert_one_line_failure(run_cli(*arguments, "--beam-size", 2), "no option 'beam_size'")


# Ray is configured with two GPUs. Each task returns its assigned GPU and its process id as an error message.
REPORT_GPUS = """
import os, pathlib, threading, time
from audiopy import AudioError, ModelLoadRequest
from audiopy.batch import ray_executor
from audiopy.batch.output_paths import FileJob

def report_gpu(request, sources, options):
    time.sleep(1)
    return [AudioError(f"{os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}") for _ in sources]

ray_executor.list_backends, ray_executor._transcribe_on_worker = lambda: {"cuda": [None, None]}, report_gpu
ray_executor._MAX_GROUP_BYTES = -1
jobs = [FileJob(pathlib.Path(str(index))) for index in range(16)]
request = ModelLoadRequest("", backend="cuda", threads=1)
for result in ray_executor.transcribe_on_cluster("local", request, jobs, {}, {}, cancel=threading.Event()):
    print(result.error)
"""


def test_each_worker_gets_a_gpu_of_its_own_and_serves_many_tasks():
    lines = run(sys.executable, "-c", REPORT_GPUS).splitlines()

    assert len(lines) == 16
    assert sorted(line.split()[0] for line in set(lines)) == ["0", "1"]


@pytest.mark.parametrize(("flags", "cause"), [(["--backend", "cuda"], "has no GPU"), (["--device", 1], "Ray assigns")])
def test_a_gpu_request_that_the_cluster_cannot_serve_is_an_error(tmp_path, monkeypatch, flags, cause):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    assert_one_line_failure(run_cli("transcribe", PI, "--out-dir", tmp_path, *CLUSTER_FLAGS, *flags), cause)


def test_an_incomplete_transcript_is_partial_and_its_problem_is_printed(tmp_path):
    flags = "--max-tokens", 5, "--request-option", "loop_guard=false"

    result = run_cli("transcribe", PI, "--out-dir", tmp_path, *CLUSTER_FLAGS, *flags)

    assert result.returncode == 1
    assert f"{PI}: the transcript is incomplete: the transcript of 0.0 s to 4.1 s was cut off" in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"pi.txt.partial": "Three one\n"}
