import json
import shutil
import subprocess
import sys

import pytest

from cli_support import assert_one_line_failure, run_cli
from support import DIGITS, PI, PI_TEXT

CORRECT_ROW = {"audio": "pi.flac", "text": PI_TEXT.upper(), "language": "de"}  # English rules would join the digits
WRONG_ROW = CORRECT_ROW | {"audio": str(PI.with_stem("evens")), "text": "zero six \u202e five two eight"}


@pytest.fixture
def evaluate_rows(tmp_path):
    shutil.copy(PI, tmp_path)

    def run_evaluate(rows, *flags):
        (path := tmp_path / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return run_cli("evaluate", path, "--model", DIGITS, "--threads", 1, *flags)

    return run_evaluate


def test_the_report_has_the_error_rate_the_worst_files_and_the_speed(evaluate_rows):
    result = evaluate_rows([CORRECT_ROW, {"audio": "unlabeled.flac", "text": None}, WRONG_ROW])

    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert lines[1] == "Files 2 of 3 scored, 0 with problems"
    assert "times real time" in lines[2]
    assert lines[5] == "de 2 25.00% WER 3/12 1 2 0"
    assert lines[8:] == [WRONG_ROW["audio"] + r' 50.00% WER 3/6 "\u202e five" -> "four", "eight" -> ""']
    assert result.stderr.endswith('manifest.jsonl:2: skipped unlabeled.flac, which has no "text"\n')


def test_json_keeps_words_and_characters_apart_and_lists_unreadable_files(evaluate_rows, tmp_path):
    (tmp_path / "broken.wav").write_text("not audio")
    rows = [CORRECT_ROW, CORRECT_ROW | {"audio": "broken.wav"}, WRONG_ROW, CORRECT_ROW | {"language": "ja"}]

    result = evaluate_rows(rows, "--json")

    report = json.loads(result.stdout)
    assert (result.returncode, report["wer"], report["cer"]) == (1, 0.25, 0)
    assert [(file["line"], file["reference_length"]) for file in report["files"]] == [(1, 6), (3, 6), (4, 23)]
    assert [(file["line"], "broken.wav" in file["error"]) for file in report["failed"]] == [(2, True)]
    assert report["x_realtime"] == sum(file["duration"] for file in report["files"]) / report["elapsed_seconds"]
    assert result.stderr.endswith("1 of 4 files failed and are not scored\n")


def test_a_transcript_with_problems_is_scored_and_fails_the_command(evaluate_rows):
    flags = "--json", "--max-tokens", 2, "--request-option", "loop_guard=false"

    result = evaluate_rows([{"audio": "pi.flac", "text": PI_TEXT}], *flags)

    (file,) = json.loads(result.stdout)["files"]
    assert (result.returncode, file["language"], file["problems"][0]["reason"]) == (1, "en", "token_limit")
    assert file["errors"] > 0
    assert all(part in result.stderr for part in ("scored as English", "token limit", "1 of 1 files are scored with"))


@pytest.mark.parametrize(
    ("row", "message"),
    [({"audio": "pi.flac"}, 'no row has a "text"'), ({"audio": "absent.flac", "text": "One."}, "no such file")],
)
def test_a_manifest_with_nothing_to_score_is_rejected(evaluate_rows, row, message):
    assert_one_line_failure(evaluate_rows([row]), "manifest.jsonl", message)


def test_other_commands_do_not_import_the_scoring_libraries():
    code = "import sys, audiopy.cli, audiopy.registry; print({'jiwer', 'whisper_normalizer'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
