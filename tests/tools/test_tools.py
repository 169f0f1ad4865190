import shutil
import subprocess
import sys

import pytest

import audiopy
from audiopy_vibeasr.files import renumber_type_ids
from support import DECODER_FILE, DIGITS, ENCODER_FILE, PI, PI_TEXT, ROOT


def run_tool(name, *arguments):
    return subprocess.run([sys.executable, ROOT / "tools" / name, *arguments], capture_output=True, text=True)


def run_converter(path, *flags):
    return run_tool("convert_vibeasr_gguf.py", "--input", path, *flags)


def test_renumbered_files_differ_only_in_type_ids_and_give_the_same_transcript(model_directory):
    for name, expected_columns in ((DECODER_FILE, "\tI2_S\t43\t"), (ENCODER_FILE, "\tI8_S\t42\t")):
        path = model_directory / name
        assert [run_converter(path, flag).returncode for flag in ("--check", "--in-place", "--check")] == [1, 0, 0]
        changed_byte_count = sum(a != b for a, b in zip(path.read_bytes(), (DIGITS / name).read_bytes(), strict=True))
        assert changed_byte_count == run_converter(path, "--list").stdout.count(expected_columns) > 0

    assert audiopy.load(model_directory).transcribe(PI).text == PI_TEXT


def test_an_interrupted_conversion_leaves_the_directory_unchanged(model_directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copymode", raise_interrupt)  # the last step before the atomic rename

    with pytest.raises(KeyboardInterrupt):
        renumber_type_ids(model_directory / DECODER_FILE, model_directory / DECODER_FILE)

    assert sorted(path.name for path in model_directory.iterdir()) == [DECODER_FILE, ENCODER_FILE]
    assert (model_directory / DECODER_FILE).read_bytes() == (DIGITS / DECODER_FILE).read_bytes()


def test_the_converter_rejects_non_gguf_files(tmp_path):
    result = run_converter(PI, "--output", tmp_path / "out.gguf")

    assert (result.returncode, result.stderr) == (2, f"error: {PI}: not a GGUF file\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "old", "new", "expected_error"),
    [
        ("README.md", "", "", None),
        ("README.md", "| `vibeasr` | `vibeasr` |", "| `other` | `vibeasr` |", "table of models lacks"),
        ("pyproject.toml", 'vibeasr = "audiopy_vibeasr"', "", "has no plugin"),
        ("model_specs/vibeasr.yaml", "family: vibeasr", "family: other", "declares the family other"),
        ("model_specs/vibeasr.yaml", "default: true", "default: false", "exactly one default"),
        ("model_specs/vibeasr.yaml", f", {ENCODER_FILE}]", "]", "does not download"),
    ],
)
def test_the_sync_check_finds_drift(tmp_path, name, old, new, expected_error):
    shutil.copytree(ROOT / "model_specs", tmp_path / "model_specs")
    for file in ("README.md", "pyproject.toml"):
        shutil.copy(ROOT / file, tmp_path)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))

    result = run_tool("check_loader_catalog_sync.py", "--root", tmp_path)

    assert result.returncode == (1 if expected_error else 0)
    assert (expected_error or "ok:") in result.stdout + result.stderr
