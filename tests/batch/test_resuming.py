"""Which transcripts a rerun skips, and which it must not replace."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from audiopy import render
from audiopy.batch.local_executor import deliver_result, transcribe_files
from audiopy.batch.output_paths import plan_file_jobs
from audiopy.problems import Problem, Reason
from audiopy.tasks import Metrics, Segment, Transcript
from support import CLIPS, PI, PI_TEXT

E = PI.with_stem("e")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, cache):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture(params=["with extended attributes", "without extended attributes"])
def file_system(request, monkeypatch):
    def reject_call(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    if request.param.startswith("without"):
        monkeypatch.setattr(os, "setxattr", reject_call, raising=False)


def copy_recording(source, name):
    """Copy `source` to `name` with an old modification time, as a recorder's files have."""
    Path(name).parent.mkdir(exist_ok=True)
    shutil.copy(source, name)
    os.utime(name, (1000, 1000))


def plan_job(name, format="txt"):
    (job,) = plan_file_jobs([Path(name)], output_directory=Path("text"), formats=[format])
    return job


def is_up_to_date(job):
    return not job.drop_finished_destinations().destinations


def resume_batch(model, name, **options):
    """Transcribe `name` as --skip-existing does, and return whether it was skipped."""
    is_skipped = is_up_to_date(job := plan_job(name))
    list(transcribe_files(model, [] if is_skipped else [job], options, {}))
    return is_skipped


def read_outputs():
    return {path.name: path.read_text().strip() for path in Path("text").iterdir()}


def build_transcript(*reasons):
    problems = tuple(Problem(0, 1, reason) for reason in reasons)
    return Transcript((Segment(0, 1, "New"),), 1, bool(problems), Metrics(0, 0, 0, 0, 0, 0, 0), None, problems)


@pytest.mark.parametrize("reason", sorted(set(Reason) - {Reason.UNRELIABLE_TEXT}))
def test_an_incomplete_transcript_is_partial_and_replaces_nothing(reason):
    copy_recording(PI, "a.flac")
    deliver_result(plan_job("a.flac"), build_transcript(Reason.UNRELIABLE_TEXT, reason), {})
    assert read_outputs() == {"a.txt.partial": "New"}
    assert not is_up_to_date(plan_job("a.flac"))

    Path("text/a.txt").write_text("Corrected")
    deliver_result(plan_job("a.flac"), build_transcript(reason), {})

    assert read_outputs() == {"a.txt": "Corrected", "a.txt.partial": "New"}


@pytest.mark.parametrize("reasons", [(), (Reason.UNRELIABLE_TEXT,)])
def test_a_transcript_that_covers_the_recording_is_done_and_removes_the_partial_one(reasons):
    copy_recording(PI, "a.flac")
    deliver_result(plan_job("a.flac", "json"), build_transcript(Reason.LOOP), {})

    deliver_result(plan_job("a.flac", "json"), build_transcript(*reasons), {})

    assert list(read_outputs()) == ["a.json"]
    assert is_up_to_date(plan_job("a.flac", "json"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (render(build_transcript(), "json"), True),
        (render(build_transcript(Reason.TOKEN_LIMIT), "json"), False),
        ("edited, and no longer JSON", True),
    ],
    ids=["complete", "incomplete", "edited"],
)
def test_a_transcript_without_a_record_is_done_unless_it_lists_missing_words(content, expected):
    copy_recording(PI, "a.flac")
    Path("text").mkdir()
    Path("text/a.json").write_text(content)

    assert is_up_to_date(plan_job("a.flac", "json")) == expected


@pytest.mark.usefixtures("file_system")
def test_recordings_with_one_name_get_separate_transcripts_in_separate_runs(digits):
    for directory, source in zip(("monday", "tuesday", "friday"), CLIPS, strict=True):
        copy_recording(source, f"{directory}/REC.flac")

    assert [resume_batch(digits, name) for name in ("monday", "tuesday", "friday")] == [False] * 3
    Path("tuesday").rename("moved")
    assert [resume_batch(digits, name) for name in ("friday", "moved", "monday")] == [True] * 3

    assert read_outputs() == dict(zip(("REC.txt", "REC.flac.txt", "REC.flac.2.txt"), CLIPS.values(), strict=True))


@pytest.mark.usefixtures("file_system")
def test_a_recording_that_was_replaced_by_an_older_file_is_transcribed_again(digits):
    copy_recording(PI, "a.flac")
    resume_batch(digits, "a.flac")
    copy_recording(E, "a.flac")

    assert not resume_batch(digits, "a.flac")
    assert read_outputs() == {"a.txt": CLIPS[E]}


def test_the_partial_transcript_of_another_recording_is_kept(digits):
    copy_recording(PI, "monday/a.flac")
    copy_recording(E, "tuesday/a.flac")

    resume_batch(digits, "monday", max_tokens=5, loop_guard=False)
    resume_batch(digits, "tuesday")

    assert read_outputs() == {"a.txt.partial": "Three one", "a.flac.txt": CLIPS[E]}


@pytest.mark.parametrize("stem", ["会" * 80, "会" * 83 + "ab"], ids=["244 bytes", "255 bytes"])
def test_a_long_name_gets_a_partial_and_a_complete_transcript(digits, stem):
    copy_recording(PI, f"{stem}.wav")

    resume_batch(digits, f"{stem}.wav", max_tokens=5, loop_guard=False)
    ((partial_name, partial_text),) = read_outputs().items()
    resume_batch(digits, f"{stem}.wav")

    assert (partial_name[:75], Path(partial_name).suffix, partial_text) == (stem[:75], ".partial", "Three one")
    assert read_outputs() == {f"{stem}.txt": PI_TEXT}
    assert len(os.fsencode(plan_job(f"{stem}.wav", "json").destinations[0].path.name)) <= 255
