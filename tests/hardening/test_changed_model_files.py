"""Model files that are truncated, overwritten or replaced while they are mapped."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import audiopy
from audiopy import ModelError
from audiopy.backend import FileGuard
from audiopy.formats.tensors import MappedFile
from support import DECODER_FILE, DIGITS, ENCODER_FILE, PI, PI_TEXT


def truncate_file(path):
    os.truncate(path, 0)


def overwrite_file(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


@pytest.mark.parametrize("name", [DECODER_FILE, ENCODER_FILE])
@pytest.mark.parametrize("change_file", [truncate_file, overwrite_file])
def test_a_change_during_a_step_fails_that_call_and_later_ones(model_directory, name, change_file):
    (path := model_directory / name).chmod(0o644)
    model = audiopy.load(model_directory)
    model.set_batch_observer(lambda _: change_file(path))

    for _ in range(2):
        with pytest.raises(ModelError, match=f"{name}: the file was modified"):
            model.transcribe(PI)


def test_a_file_that_is_replaced_by_a_rename_or_deleted_stays_usable(model_directory):
    model = audiopy.load(model_directory, threads=1)

    (model_directory / "new").write_text("another model")
    (model_directory / "new").replace(model_directory / DECODER_FILE)
    (model_directory / ENCODER_FILE).unlink()

    assert model.transcribe(PI).text == PI_TEXT


def test_truncation_ends_running_speech_with_an_error(vibevoice, tmp_path):
    directory = shutil.copytree(vibevoice / "realtime", tmp_path / "model")
    stream = audiopy.load(directory, threads=1).speak_stream("Hello there, it is a test. " * 20, voice="voice")
    next(stream)

    truncate_file(directory / "model.safetensors")

    with pytest.raises(ModelError, match=r"model\.safetensors: the file was modified"):
        next(stream)


def test_a_failed_read_is_reported_although_the_size_and_the_time_are_restored(tmp_path):
    (path := tmp_path / "file").write_bytes(b"\1" * 100_000)
    status, guard = path.stat(), FileGuard()
    with guard.watch_new_files():
        values = np.frombuffer(MappedFile(path).bytes, np.uint8)

    truncate_file(path)
    assert values.sum() == 0
    path.write_bytes(b"\1" * 100_000)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    with pytest.raises(ModelError, match="modified"):
        guard.check_files()
    del values
    guard.check_files()  # a file that is no longer mapped may change


@pytest.mark.parametrize("flags", [[], ["-X", "faulthandler"]])
def test_a_bus_error_in_another_mapping_reaches_the_previous_handler(tmp_path, flags):
    (path := tmp_path / "file").write_bytes(bytes(100_000))
    program = f"""
import audiopy, mmap, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
model, file = audiopy.load({str(DIGITS)!r}), open({str(path)!r}, "r+b")
mapping = mmap.mmap(file.fileno(), 0)
file.truncate(0)
mapping[50_000]
"""
    result = subprocess.run([sys.executable, *flags, "-c", program], capture_output=True, timeout=100)

    assert (result.returncode, b"Bus error" in result.stderr) == (-signal.SIGBUS, bool(flags))
