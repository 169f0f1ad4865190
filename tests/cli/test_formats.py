"""Several formats from one run, and the `render` subcommand."""

import json
import shutil

import click
import pytest

from audiopy.cli.options import parse_request_options
from audiopy.cli.output_options import plan_outputs
from audiopy.cli.transcribe import run_transcribe
from audiopy.output import FORMATS
from cli_support import assert_one_line_failure, run_cli
from support import DIGITS, PI, PI_TEXT, ROOT

SAVED = ROOT / "tests" / "data" / "formats" / "transcript-1.json"


def parse_flags(command_line):
    return run_transcribe.make_context("transcribe", command_line.split()).params


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("--out a.SRT --out a.md --out notes", {"a.SRT": "srt", "a.md": "md", "notes": "txt"}),
        ("--format srt --out a.txt", {"a.txt": "srt"}),
        ("--format srt --format vtt --out a.vtt --out a.srt", {"a.vtt": "vtt", "a.srt": "srt"}),
        ("--format srt --format json --out a.sub --out a.dat", {"a.sub": "srt", "a.dat": "json"}),
    ],
)
def test_each_output_path_gets_its_format(command_line, expected):
    assert {str(one.path): one.format for one in plan_outputs(parse_flags(command_line)).destinations} == expected


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("--out a.docx", "a.docx: unknown extension"),
        ("--format srt --format vtt", "one --out for each --format"),
        ("--format srt --format vtt --out a.srt", "one --out for each --format"),
        ("--out a.srt --out-dir text", "not both"),
        ("--start 1:75", "neither seconds nor"),
        ("--speaker-name Ann", "expected LABEL=NAME"),
        ("--speaker-name 1=Ann --speaker-name 1=Bob", "two values"),
    ],
)
def test_ambiguous_flags_are_rejected(command_line, expected):
    with pytest.raises(click.UsageError, match=expected):
        plan_outputs(parse_flags(command_line))


def test_range_and_speaker_flags_become_request_options():
    flags = parse_flags("--start 90.5 --end 1:02:03.5 --diarize --speaker-name 1=Lee,A --speaker-voice Bo=a=b.wav")

    assert parse_request_options(flags) == {
        "start": 90.5,
        "end": 3723.5,
        "diarize": True,
        "speaker_names": {"1": "Lee,A"},
        "speaker_voices": {"Bo": "a=b.wav"},
    }


def test_render_gives_the_same_bytes_as_the_original_run(tmp_path):
    def list_flags(stem):
        return ["--max-line-length=12", *(f"--out={tmp_path / stem}.{format}" for format in FORMATS)]

    assert run_cli("transcribe", "--model", DIGITS, PI, *list_flags("run")).returncode == 0
    rendered = run_cli("render", tmp_path / "run.json", *list_flags("rendered"))

    assert (rendered.returncode, "--diarize" in rendered.stderr) == (0, True)
    for format in FORMATS:
        assert (tmp_path / f"rendered.{format}").read_bytes() == (tmp_path / f"run.{format}").read_bytes() != b""
    assert json.loads((tmp_path / "run.json").read_text())["source"] == str(PI)
    assert PI_TEXT not in (tmp_path / "run.srt").read_text()


def test_render_renames_speakers_and_never_replaces_its_input(tmp_path):
    path = shutil.copy(SAVED, tmp_path)

    assert run_cli("render", path, "--speaker-name", "1=Eva").stdout == "Eva: Grüß dich.\nJa\n"
    assert_one_line_failure(run_cli("render", path, "--format", "srt", "--out", path), "must not replace")


def test_a_batch_has_a_row_for_each_file_and_a_rerun_writes_only_what_is_missing(tmp_path):
    def read_rows():
        return [json.loads(line) for line in (tmp_path / "text" / "transcripts.jsonl").read_text().splitlines()]

    shutil.copy(PI, tmp_path / "a.flac")
    (tmp_path / "b.wav").write_text("not audio")
    command = "transcribe", "--model", DIGITS, tmp_path, "--out-dir", tmp_path / "text", "--skip-existing"

    assert run_cli(*command, "--format=srt", "--format=jsonl").returncode == 1
    good, bad = read_rows()
    assert (good["text"], good["error"], bad["text"], list(bad)) == (PI_TEXT, None, None, list(good))
    assert bad["error"].startswith(f"{bad['source']}: not a readable audio")

    shutil.copy(PI, tmp_path / "b.wav")
    (tmp_path / "text" / "a.srt").write_text("corrected")
    assert run_cli(*command, "--format=srt", "--format=jsonl", "--format=md").returncode == 0
    assert [row["text"] for row in read_rows()] == [PI_TEXT] * 2
    assert (tmp_path / "text" / "a.srt").read_text() == "corrected"
    assert PI_TEXT in (tmp_path / "text" / "a.md").read_text()
