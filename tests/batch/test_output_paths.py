import os
from pathlib import Path

import pytest

from audiopy import AudioError
from audiopy.batch.file_job import Destination
from audiopy.batch.output_paths import plan_file_jobs
from support import PI


@pytest.fixture
def create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def create_files(*names, content=None):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(PI.read_bytes() if content is None else content)
        return list(map(Path, names))

    return create_files


def plan_destinations(*inputs, output_directory="out"):
    jobs = plan_file_jobs(list(map(Path, inputs)), output_directory=Path(output_directory))
    return {str(job.source): str(job.destinations[0].path) for job in jobs}


def test_recordings_are_detected_by_content_and_the_directory_tree_is_mirrored(create_files, caplog):
    create_files("calls/a.mp3", "calls/a.wav", "calls/may/b.flac", "calls/memo", "calls/.hidden.wav")
    create_files("calls/broken.m4a", "calls/notes.odt", "calls/old.txt", content=b"Minutes\n")

    assert plan_destinations("calls", "calls/a.mp3") == {
        "calls/a.mp3": "out/a.mp3.txt",
        "calls/a.wav": "out/a.wav.txt",
        "calls/broken.m4a": "out/broken.txt",
        "calls/memo": "out/memo.txt",
        "calls/may/b.flac": "out/may/b.txt",
    }
    assert plan_destinations("calls/a.wav") == {"calls/a.wav": "out/a.wav.txt"}
    assert caplog.messages == ["calls/notes.odt: skipped, because it contains no audio"]


def test_no_destination_is_an_input_or_another_destination(create_files, rng):
    names = ["a", "A", "a.wav", "a.txt", "a.wav.txt", "a.txt.txt", "a.txt.partial", "a.wav.mp3", "x/a.wav", "x/a"]
    create_files(*names, content=b"")
    for _ in range(50):
        inputs = rng.choice(names, rng.integers(1, len(names)), replace=False).tolist()

        destinations = list(plan_destinations(*inputs, output_directory=".").values())

        paths = [path.lower() for path in [*destinations, *(f"{path}.partial" for path in destinations)]]
        assert len(set(paths)) == 2 * len(inputs)
        assert not set(paths) & {name.lower() for name in inputs}


@pytest.mark.parametrize("output_path", ["memo", "link.txt", "other.wav", "absent/a.txt", "."])
def test_an_unsafe_or_unwritable_output_path_is_rejected(create_files, output_path):
    source, _ = create_files("memo", "other.wav")
    Path("link.txt").symlink_to(source)

    with pytest.raises(AudioError, match=output_path):
        plan_file_jobs([source], [Destination(Path(output_path), "txt")])


def test_a_job_is_up_to_date_until_its_source_changes(create_files):
    (job,) = plan_file_jobs(create_files("a.wav"), [Destination(Path("a.txt"), "txt")])
    assert job.drop_finished_destinations() == job
    create_files("a.txt", content=b"")
    assert not job.drop_finished_destinations().destinations

    os.utime("a.txt", (0, 0))

    assert job.drop_finished_destinations() == job


def test_a_fifo_in_a_directory_is_skipped(create_files, caplog):
    create_files("calls/a.wav")
    os.mkfifo("calls/b.wav")

    assert plan_destinations("calls") == {"calls/a.wav": "out/a.txt"}
    assert caplog.messages == ["calls/b.wav: skipped, because it is not a regular file"]


@pytest.mark.parametrize(
    ("input_name", "expected"), [("calls", ["calls/a.wav", "calls/private"]), ("calls/private", ["calls/private"])]
)
def test_an_unreadable_directory_is_one_job(create_files, monkeypatch, input_name, expected):
    create_files("calls/a.wav", "calls/private/b.wav")
    scandir = os.scandir

    def scan_directory(path):  # permissions do not restrict root
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_directory)

    assert list(plan_destinations(input_name)) == expected
