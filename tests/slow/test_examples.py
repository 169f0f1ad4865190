"""Runs the examples of the README and the docs verbatim, with small models in place of the downloads.

Also checks the links between pages. The first plugin tutorial and the install commands have their own tests.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import av
import pytest
import soundfile
import soxr

import audiopy
from audiopy.backend import ops
from diarization_support import write_tiny_model
from float_vibeasr import make_float_checkpoint
from install_support import get_environment_with_path, list_titled_blocks, run, run_tutorial
from support import DECODER_FILE, DIGITS, PI, ROOT, write_safetensors

pytestmark = pytest.mark.slow
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="is tested only on Linux")
# These install, test or benchmark the project, or need a microphone, a GPU or other machines.
SKIPPED_COMMANDS = re.compile(
    r"pip install|pytest|benchmarks/|--microphone|--backend (cuda|metal)|--device|--ray (?!local)"
)
RECORDINGS = [
    "talk.mp3",
    "film.mkv",
    "memo.m4a",
    "meeting.m4a",
    "first.wav",
    "second.mp3",
    "calls/a.wav",
    "archive/a.mp3",
]
STUB_PROGRAMS = {
    "run": 'exec "$@"',
    "arecord": "cat 16000x1.raw",
    "ffmpeg": "cat 48000x2.raw",
    "aplay": "cat >played.raw",
    "some-program": "echo Hello there.",
}
# Defines the variables that a page's Python examples assume.
PYTHON_PREAMBLES = {
    "docs/recordings.md": "import audiopy, numpy; model = audiopy.load('whisper-base')\n"
    "blocks = numpy.array_split(numpy.fromfile('16000x1.raw', 'int16'), 9)",
    "docs/server.md": "pcm = open('24000x1.raw', 'rb').read()",
}
PI_TRANSCRIPT_PATTERN = r"(?i)3\W*1\W*4\W*1\W*5\W*9|three\W+one\W+four\W+one\W+five\W+nine"
# Each page, the minimum number of transcripts of demo/pi.flac that it prints, and files that it must write.
PAGES = [
    ("README.md", 3, ["talk.srt", "hello.wav"]),
    ("docs/models.md", 0, []),
    ("docs/usage.md", 4, ["talk.srt", "hello.wav", "DESTINATION.gguf"]),
    ("docs/python-api.md", 5, ["hello.wav", "streamed.mp3"]),
    ("docs/recordings.md", 5, ["film.srt", "text/a.txt"]),
    ("docs/formats.md", 2, ["talk.srt", "talk.vtt", "text/a.srt", "text/transcripts.jsonl"]),
    ("docs/server.md", 3, ["hello.mp3"]),
    ("docs/speakers.md", 1, ["meeting.srt"]),
    ("docs/gpu.md", 1, []),
    ("docs/whisper.md", 0, []),
    ("docs/parakeet.md", 0, []),
    ("docs/vibeasr.md", 0, [f"NEW_DIRECTORY/{DECODER_FILE}"]),
    ("docs/vibevoice.md", 0, ["hello.flac", "played.raw", "dialogue.wav", "model.gguf"]),
    pytest.param("docs/c-api.md", 1, ["build/c/audiopy.h"], marks=linux_only),
    pytest.param("docs/cluster.md", 0, ["text/a.txt"], marks=linux_only),
]
MARKDOWN_FILES = [
    "README.md",
    "CHANGELOG.md",
    "demo/README.md",
    *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md")),
]


@pytest.fixture
def hub_cache(tmp_path_factory, vibevoice):
    """A Hugging Face cache with a small substitute for every download."""
    cache, registry = tmp_path_factory.mktemp("hub"), audiopy.Registry.default()
    whisper = registry.resolve(audiopy.ModelLoadRequest("whisper-tiny")).files["config"].parent
    substitutes = {"vibeasr": DIGITS, "whisper": whisper, "cloning": vibevoice / "tts"}
    substitutes["parakeet"] = registry.resolve(audiopy.ModelLoadRequest("parakeet")).files["config"].parent
    for spec in (spec for spec in registry.specs.values() if "diarization" not in spec.tasks):  # pinned by hash
        for package in spec.packages:
            directory = cache / f"models--{package.repository.replace('/', '--')}" / "snapshots" / package.revision
            source = substitutes.get(package.variant or spec.family) or vibevoice / package.variant
            shutil.copytree(source, directory, copy_function=os.symlink)
            if (index := "model.safetensors.index.json") in package.files:
                (directory / index).write_text(json.dumps({"weight_map": {"all": "model.safetensors"}}))
            if package.variant == "realtime":
                for name in spec.voices.git_hashes:
                    (directory / f"{name}.pt").symlink_to(source / "voice.pt")
    return cache


def write_recording(path):
    path.parent.mkdir(exist_ok=True)
    with av.open(PI) as source, av.open(path, "w") as recording:
        stream = recording.add_stream(recording.default_audio_codec.replace("vorbis", "opus"), 48_000, layout="mono")
        for frame in [*source.decode(), None]:
            recording.mux(stream.encode(frame))


@pytest.fixture
def working_directory(tmp_path, hub_cache, rng, monkeypatch):
    """The current directory, with the files and programs that the examples name."""
    for name in ("demo", "model_specs", "tools"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in RECORDINGS:
        write_recording(tmp_path / name)
    for sample_rate, channel_count in ((16_000, 1), (24_000, 1), (48_000, 2)):
        samples = soxr.resample(*soundfile.read(PI, dtype="int16"), sample_rate)
        samples.repeat(channel_count).tofile(tmp_path / f"{sample_rate}x{channel_count}.raw")
    for name in ("M", "SOURCE", "DIRECTORY_OR_GGUF"):
        (tmp_path / name).symlink_to(next(hub_cache.glob("*Realtime*/snapshots/*")))
    arrays = make_float_checkpoint(tmp_path / "FLOAT_DIRECTORY", rng)
    write_safetensors(tmp_path / "FLOAT_DIRECTORY" / "model.safetensors", arrays)
    write_tiny_model(tmp_path / "DIR")
    shutil.copy(DIGITS / DECODER_FILE, tmp_path / "FILE")
    for name, script in STUB_PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", get_environment_with_path(f"{tmp_path}:{Path(sys.executable).parent}")["PATH"])
    for name, value in {"HF_HUB_CACHE": hub_cache, "HF_HUB_OFFLINE": 1, "no_proxy": "localhost,127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path


@contextmanager
def run_server(command):
    """Run `command` on a free port instead of 8000, and yield that port."""
    with subprocess.Popen(["bash", "-c", f"exec {command} --port 0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127.0.0.1:(\d+)", server.stderr.readline())[1]
        finally:
            server.send_signal(signal.SIGTERM)


def run_command(command):
    """The output of the shell `command`, which must succeed unless it runs the stand-in for VibeVoice-ASR.

    That has random weights and writes no JSON, so the command must report exactly that.
    """
    result = subprocess.run(["bash", "-eo", "pipefail", "-c", command], capture_output=True, text=True)
    if result.stdout.startswith("family=vibevoice\ntask=asr\n"):
        warning, error = result.stderr.splitlines()
        assert (result.returncode, "was malformed" in warning, "is incomplete" in error) == (1, True, True)
    else:
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def run_examples(page):
    """Run the examples of `page`, and return their outputs. Its Python blocks form one program."""
    outputs, python_blocks, port = [], [], "8000"
    with ExitStack() as servers:
        for language, text in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
            if language == "python":
                python_blocks.append(text)
            elif language == "c":
                Path("example.c").write_text(text)
            elif language == "sh":
                for command in re.sub(r"\\\n| +# .*", "", text).splitlines():
                    if "audiopy serve" in command:
                        port = servers.enter_context(run_server(command))
                    elif not SKIPPED_COMMANDS.search(command):
                        outputs.append(run_command(command.replace(":8000", f":{port}")))
            else:
                assert text in outputs[-1]
        source = "\n".join([PYTHON_PREAMBLES.get(page, ""), *python_blocks]).replace(":8000", f":{port}")
        return [*outputs, run(sys.executable, "-c", source, timeout=300)]


@pytest.mark.parametrize(("page", "min_transcript_count", "expected_files"), PAGES)
def test_examples_run(page, min_transcript_count, expected_files, working_directory):
    output = "".join(run_examples(page))

    assert len(re.findall(PI_TRANSCRIPT_PATTERN, output)) >= min_transcript_count, output
    assert all((working_directory / name).stat().st_size for name in expected_files)
    assert output or expected_files


def test_tensor_examples_run_and_the_page_names_only_existing_ops():
    page = (ROOT / "docs" / "tensors.md").read_text()

    run(sys.executable, "-c", "".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)))
    assert set(re.findall(r"\bops\.(\w+)", page)) <= set(ops.__all__)


def test_wav2vec2_tutorial_installs_and_prints_what_the_page_says(tmp_path):
    (tmp_path / "demo").symlink_to(ROOT / "demo")

    output, expected_output = run_tutorial("docs/porting-a-model.md", tmp_path)

    assert output.endswith("\n" + expected_output)


def test_wav2vec2_plugin_is_short_and_uses_only_documented_names():
    source = list_titled_blocks("docs/porting-a-model.md")["wav2vec2/audiopy_wav2vec2/__init__.py"]
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("tensors.md", "adding-a-family.md"))
    imported_names = ", ".join(re.findall(r"^from audiopy\S* import (.*)", source, re.M)).split(", ")
    names = [*imported_names, *re.findall(r"\bops\.\w+", source)]

    assert len(source.splitlines()) <= 150
    assert [name for name in names if not re.search(rf"\b{name}\b", pages)] == []


def read_prose(path):
    """Return the Markdown at `path` without its code blocks."""
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of the Markdown at `path`."""
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", MARKDOWN_FILES)
def test_relative_links_resolve(page):
    source = ROOT / page
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(source)):
        name, _, anchor = link.partition("#")
        target = source.parent / name if name else source

        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_python_api_page_names_every_export_and_model_method():
    text = (ROOT / "docs" / "python-api.md").read_text()
    names = [*audiopy.__all__, *(name for name in vars(audiopy.Model) if not name.startswith("_"))]

    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
