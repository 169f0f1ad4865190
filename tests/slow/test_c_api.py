import json
import subprocess
from pathlib import Path

import pytest
import soundfile
import soxr

import audiopy
from cli_support import run_cli
from support import DIGITS, PI, PI_TEXT

pytestmark = pytest.mark.slow
# A host program's environment, which has no reference to this Python installation.
ENVIRONMENT = {"PYTHONHOME": "/nowhere", "LC_ALL": "C.UTF-8", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("library")
    built = run_cli("build-library", directory)
    assert built.returncode == 0, built.stderr
    source = Path(__file__).with_name("embedding.c")
    subprocess.run(
        ["cc", "-Wall", "-Werror", f"-I{directory}", source, "-ldl", "-pthread", "-o", directory / "a"], check=True
    )
    soxr.resample(*soundfile.read(PI, dtype="float32"), 16_000).tofile(directory / "clip.raw")
    return directory


def run_program(directory, library, synthesizer, status):
    command = [directory / "a", library, DIGITS, PI, directory / "clip.raw", synthesizer, directory / "speech.wav"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", env=ENVIRONMENT, cwd=directory)
    assert result.returncode == status, result.stdout + result.stderr
    return {name: value.strip() for name, value in (line.split("=", 1) for line in result.stdout.splitlines())}


@pytest.fixture(scope="module")
def program_output(directory, vibevoice):
    return run_program(directory, directory / "libaudiopy.so", vibevoice / "realtime", 0)


def test_files_and_samples_are_transcribed_from_any_thread(program_output):
    assert [program_output[name] for name in ("thread0", "thread1", "samples", "on_device", "with_options")] == [
        PI_TEXT
    ] * 5
    assert [program_output[name] for name in ("load", "vtt", "truncated", "free")] == ["0", "WEBVTT", "0", "0"]


def test_speech_equals_pythons(program_output, directory, vibevoice):
    expected = audiopy.load(vibevoice / "realtime").speak("Hello there, how are you?", voice="voice", max_tokens=2)

    sample_count, sample_rate, truncated, last_sample = map(float, program_output["speech"].split())
    assert (sample_count, sample_rate, truncated) == (len(expected.samples), 24_000, 1)
    assert last_sample == pytest.approx(expected.samples[-1])
    assert soundfile.info(directory / "speech.wav").frames == sample_count


def test_problems_have_their_times_and_reason(program_output):
    (problem,) = json.loads(program_output["speech_problems"])

    assert (problem["start"], problem["end"], problem["reason"]) == (0.267, 0.267, "token_limit")
    assert program_output["problems"] == "[]"


@pytest.mark.parametrize(
    ("case", "status", "expected"),
    [
        ("bad_model", 2, "no/such/modèl: no such file"),
        ("bad_device", 1, "'portable' has no device 1"),
        ("bad_load_option", 1, "unknown field `thread`"),
        ("bad_precision", 1, "no option 'precision'"),
        ("wrong_task", 2, "cannot do tts"),
        ("bad_path", 3, "no/such/clip.wav: No such file"),
        ("null_path", 1, "path is NULL"),
        ("bad_json", 1, "not a JSON object"),
        ("bad_option", 1, "no option 'cancel'"),
        ("bad_format", 1, "doc"),
        ("wrong_handle", 1, "not a transcript handle"),
        ("free_again", 1, "was freed"),
    ],
)
def test_a_failure_gives_a_code_and_a_message(program_output, case, status, expected):
    assert program_output[case].startswith(f"{status} ")
    assert expected in program_output[case]


def test_the_host_locale_is_unchanged_and_a_failure_returns_no_handle(program_output):
    assert (program_output["locale"], program_output["handle_after_failure"]) == ("C", "0")


def test_a_library_that_cannot_import_audiopy_does_not_report_success(directory):
    broken = directory / "broken.so"
    broken.write_bytes((directory / "libaudiopy.so").read_bytes().replace(b"import audiopy", b"import missing"))

    assert run_program(directory, broken, "", 3)["load"].startswith("4 audiopy could not be imported")
