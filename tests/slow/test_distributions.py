"""The sdist, the wheel and a git URL, each in a new environment. `PYTHON` chooses its interpreter."""

import json
import os
import re
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile

from audiopy.backend import list_instruction_sets
from install_support import MAIN_JOB, emulated, run
from support import DIGITS, PI, PI_TEXT, ROOT

pytestmark = pytest.mark.slow


def list_source_files(*directories):
    return set(
        run("git", "ls-files", "--cached", "--others", "--exclude-standard", *directories, cwd=ROOT).splitlines()
    )


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", directory, ROOT)
    return next(directory.iterdir())


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    pip = create_environment(tmp_path_factory.mktemp("builder")) / "pip"
    run(pip, "wheel", "--no-deps", "--wheel-dir", directory, sdist)
    return next(directory.iterdir())


@pytest.fixture
def git_url():
    return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


def create_environment(directory):
    run(os.environ.get("PYTHON", sys.executable), "-m", "venv", directory)
    return directory / "bin"


def test_the_sdist_contains_the_sources_the_docs_and_the_demo(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}

    directories = list_source_files("audiopy", "families", "model_specs", "native", "demo", "docs")
    assert names - directories == {
        "CHANGELOG.md",
        "CMakeLists.txt",
        "LICENSE",
        "PKG-INFO",
        "README.md",
        "pyproject.toml",
    }
    assert names >= directories


def test_the_wheel_contains_the_packages_with_their_data_and_the_extension(wheel):
    expected = list_source_files("audiopy") | {name.split("/", 2)[2] for name in list_source_files("families")}

    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
        for spec in (ROOT / "model_specs").iterdir():
            assert archive.read(f"audiopy_{spec.stem}/{spec.name}") == spec.read_bytes()

    built = {re.sub(r"(_native|libggml-base|libggml-cpu)\b.*", r"\1", name) for name in names - expected}
    libraries = {f"audiopy/backend/{name}" for name in ("_native", "libggml-base", "libggml-cpu", "LICENSE.ggml")}
    assert built == libraries | {"audiopy/audio/silero_vad.onnx", "audiopy/audio/LICENSE.silero_vad"}
    assert names >= expected


@pytest.fixture(scope="module")
def wheel_bin_directory(wheel, tmp_path_factory):
    """The bin directory of an environment that the wheel was installed into, with no compiler on the path."""
    bin_directory = create_environment(tmp_path_factory.mktemp("installed"))
    run(bin_directory / "pip", "install", "--only-binary=:all:", wheel, env=os.environ | {"PATH": str(bin_directory)})
    return bin_directory


def test_the_wheel_installs_from_binaries_alone_and_has_every_kernel_and_the_vad(wheel_bin_directory, tmp_path):
    samples, sample_rate = soundfile.read(PI)
    soundfile.write(tmp_path / "late.wav", np.pad(samples, (8 * sample_rate, 0)), sample_rate)
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": str(wheel_bin_directory)}}

    assert f"text_output={PI_TEXT}\n" in run("audiopy", *MAIN_JOB, **options)
    assert f"instruction_sets={','.join(list_instruction_sets())}\n" in run(
        "audiopy", "--inspect", *MAIN_JOB, **options
    )
    printed = run("audiopy", "transcribe", "late.wav", "--model", DIGITS, "--format", "json", **options)
    (segment,) = json.loads(printed)["segments"]
    assert (segment["text"], segment["start"]) == (PI_TEXT, pytest.approx(8, abs=0.6))
    assert all(spec.stem in run("audiopy", "--list-loaders", **options) for spec in (ROOT / "model_specs").iterdir())


@emulated
@pytest.mark.parametrize(("processor", "kernels"), [("Haswell", "avx2,plain"), ("Nehalem", "plain")])
def test_the_wheel_runs_without_avx512_and_without_avx(wheel_bin_directory, processor, kernels, tmp_path):
    audiopy = ["qemu-x86_64", "-cpu", processor, wheel_bin_directory / "python", "-m", "audiopy"]

    assert f"instruction_sets={kernels}\n" in run(*audiopy, "--inspect", *MAIN_JOB, cwd=tmp_path)
    assert f"text_output={PI_TEXT}\n" in run(*audiopy, *MAIN_JOB, cwd=tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("source", ["sdist", "git_url"])
def test_it_installs_from_source_and_transcribes_outside_the_checkout(source, request, tmp_path):
    bin_directory = create_environment(tmp_path / "venv")
    run(bin_directory / "pip", "install", request.getfixturevalue(source), cwd=tmp_path)

    assert f"text_output={PI_TEXT}\n" in run(bin_directory / "audiopy", *MAIN_JOB, cwd=tmp_path)
