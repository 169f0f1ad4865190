import pytest

from audiopy import OptionError
from audiopy.cli.options import parse_request_options
from audiopy.generation.hotwords import parse_hotwords
from cli_support import assert_one_line_failure, run_cli
from support import DIGITS, PI


def test_terms_from_a_file_follow_those_of_the_flag(tmp_path):
    (path := tmp_path / "terms.txt").write_bytes("Zoë\r\n\r\n Harper Valley \r\nAda".encode("utf-8-sig"))

    options = parse_request_options({"request_option": (), "hotwords": "ggml, Ada", "hotwords_file": path})

    assert parse_hotwords(options["hotwords"]) == ["ggml", "Ada", "Zoë", "Harper Valley"]


def test_a_file_that_is_not_utf_8_is_reported_with_the_line_number(tmp_path):
    (path := tmp_path / "terms.txt").write_bytes("Ada\nÉmile\n".encode("cp1252"))

    assert_one_line_failure(run_cli("transcribe", PI, "--model", DIGITS, "--hotwords-file", path), "terms.txt:2: not")


def test_the_file_is_not_a_request_option(digits):
    with pytest.raises(OptionError, match="hotwords_file"):
        digits.resolve_options("asr", {"hotwords_file": "terms.txt"})
