"""The pyannote family's files, with tiny ONNX graphs."""

import hashlib
import json
import shutil

import msgspec
import numpy as np
import pytest

import audiopy
from audiopy.registry import check_family
from audiopy.registry.downloads import find_installed_package, list_snapshot_files
from audiopy.registry.storage import remove_model
from audiopy_pyannote import audiopy_families
from cli_support import run_cli
from diarization_support import write_tiny_model
from support import DIGITS, PI, PI_TEXT


@pytest.fixture
def directory(tmp_path):
    return write_tiny_model(tmp_path / "model")


@pytest.fixture
def registry():
    return audiopy.Registry.default()


def test_the_family_conforms(directory):
    check_family(*audiopy_families(), directory, PI)


@pytest.mark.parametrize("duration", [0.005, 3, 10, 19.5, 85])
def test_speech_is_found_at_its_times_in_every_window(registry, directory, rng, duration):
    expected = [(start, min(start + 2, duration)) for start in range(1, int(duration), 4)]
    samples = np.zeros(round(duration * 16_000), np.float32)
    for start, end in expected:
        samples[start * 16_000 : round(end * 16_000)] = rng.uniform(-0.1, 0.1, round((end - start) * 16_000))

    speakers = registry.load_diarizer(str(directory), 1).find_speakers(np.array_split(samples, 5), 1, {})

    np.testing.assert_allclose([one for speaker in speakers for one in speaker.intervals], expected, atol=0.06)


def test_the_command_line_labels_and_names_speakers(directory):
    flags = "--diarize", "--diarization-model", directory, "--speaker-voice", f"Ann={PI}", "--format", "json"

    result = run_cli("transcribe", PI, "--model", DIGITS, "--threads", 1, *flags)

    assert [(one["speaker"], one["text"]) for one in json.loads(result.stdout)["segments"]] == [("Ann", PI_TEXT)]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.unlink(), "segmentation.onnx or .*: missing"),
        (lambda path: path.write_bytes(b""), "segmentation.onnx: cannot be run as the segmentation model"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "segmentation.onnx: cannot be run"),
        (lambda path: shutil.copy(path.with_stem("embedding"), path), "segmentation.onnx: its output for 10 s"),
    ],
)
def test_a_bad_file_is_reported_when_the_recognizer_loads(registry, directory, corrupt, message):
    corrupt(directory / "segmentation.onnx")

    with pytest.raises(audiopy.ModelError, match=message):
        registry.load(audiopy.ModelLoadRequest(DIGITS), "asr", {"diarize": True, "diarization_model": directory})


def test_a_diarization_model_is_not_a_recognizer(directory):
    with pytest.raises(audiopy.ModelError, match="give it as the diarization_model"):
        audiopy.load(directory)


def test_the_download_spans_two_repositories_and_is_verified(registry, directory, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    package, pinned = registry.find_default_diarizer(), []
    for source, role in zip(package.sources, ("segmentation", "embedding"), strict=True):
        assert find_installed_package(package) is None
        (path,) = list_snapshot_files(source)
        path.parent.mkdir(parents=True)
        path.write_bytes(content := (directory / f"{role}.onnx").read_bytes())
        pinned.append(msgspec.structs.replace(source, sha256=(hashlib.sha256(content).hexdigest(),)))
    assert find_installed_package(package)

    with pytest.raises(audiopy.ModelError, match=r"model\.onnx: its SHA-256 is \w+, not 057ee564"):
        registry.load_diarizer("", 1)
    package = msgspec.structs.replace(pinned[0], companions=(pinned[1],))
    registry.specs["pyannote"] = msgspec.structs.replace(registry.specs["pyannote"], packages=(package,))
    assert registry.load_diarizer("", 1).find_speakers([], None, {}) == []
    assert remove_model(registry, "diarization") == sum(path.stat().st_size for path in directory.iterdir())
    assert not list((tmp_path / "hub").rglob("*.onnx"))
