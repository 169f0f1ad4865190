import json
import os
import shutil
from pathlib import Path

import pytest

from audiopy import AudiopyError
from audiopy.batch.jsonl_file import JsonlFile
from audiopy.batch.local_executor import FileResult
from audiopy.batch.output_paths import plan_file_jobs
from audiopy.tasks import Problem, Segment
from output_support import create_transcript
from support import PI

PATH, PARTIAL_PATH = Path("all.jsonl"), Path("all.jsonl.partial")


@pytest.fixture
def jobs(tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    return plan_file_jobs([Path(shutil.copy2(PI, name)) for name in ("a.flac", "b.flac", "c.flac")])


def create_result(job, text, *problems):
    return FileResult(job, create_transcript(Segment(0, 1, text), source=str(job.source), problems=problems))


def write_rows(*results, keeps_rows=True):
    file = JsonlFile(PATH, keeps_rows=keeps_rows)
    for result in results:
        file.append_row(result)
    file.commit_rows()


def read_texts():
    return [json.loads(line)["text"] for line in PATH.read_text().splitlines()]


def list_finished(jobs):
    return list(map(JsonlFile(PATH, keeps_rows=True).is_up_to_date, jobs))


def test_a_rerun_replaces_only_the_failed_and_incomplete_rows(jobs):
    a, b, c = jobs
    write_rows(create_result(a, "A"), FileResult(b, error="bad"), create_result(c, "Half", Problem(0, 1, "loop")))
    assert list_finished(jobs) == [True, False, False]

    write_rows(FileResult(a, error="bad"), create_result(c, "C"), create_result(b, "B"))

    assert (read_texts(), list_finished(jobs), PARTIAL_PATH.exists()) == (["A", "B", "C"], [True] * 3, False)


def test_a_killed_run_leaves_the_file_unchanged_and_is_resumed(jobs):
    a, b, c = jobs
    write_rows(create_result(a, "A"))
    JsonlFile(PATH, keeps_rows=True).append_row(create_result(b, "B"))
    PARTIAL_PATH.write_text(PARTIAL_PATH.read_text() + '{"source": "c.fl')
    assert (read_texts(), list_finished(jobs)) == (["A"], [True, True, False])

    write_rows(create_result(c, "C"))

    assert read_texts() == ["A", "B", "C"]


def test_a_row_is_outdated_once_its_recording_is_replaced_by_an_older_file(jobs):
    write_rows(*(create_result(job, "Old") for job in jobs))
    os.utime(shutil.copy(PI.with_stem("e"), "b.flac"), (0, 0))

    assert list_finished(plan_file_jobs([job.source for job in jobs])) == [True, False, True]


def test_other_content_is_replaced_but_never_extended(jobs):
    PATH.write_text('{"audio": "a.flac"}\n')
    with pytest.raises(AudiopyError, match=r"all\.jsonl:1: not a row of transcripts"):
        write_rows()

    write_rows(create_result(jobs[0], "A"), keeps_rows=False)

    assert read_texts() == ["A"]
