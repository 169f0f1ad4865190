"""Tests how ./run selects its interpreter, with fakes for Python and for the tools that download it."""

import shutil
import subprocess

import pytest

from support import ROOT

REQUIRED_VERSION = (ROOT / ".python-version").read_text().strip()
# Prints its version, has no pip module, and creates an environment whose pip only counts its calls.
FAKE_PYTHON = """#!/bin/sh
case "$1 $2" in
    "-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"
        printf '#!/bin/sh\\necho >>"%s/installs"\\n' "$4" >"$4/bin/pip"; chmod +x "$4/bin/pip";;
    "-m pip") exit 1;;
    *) echo VERSION;;
esac
"""


@pytest.fixture
def checkout(tmp_path):
    for directory in ("bin", "native"):
        (tmp_path / directory).mkdir()
    for name in ("run", ".python-version", "pyproject.toml", "CMakeLists.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("chmod", "cksum", "cp", "dirname", "find", "grep", "mkdir", "rm", "sort", "xargs"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    write_fake_python(tmp_path / "bin" / "python3", "3.99")
    return tmp_path


def write_fake_python(path, version):
    path.write_text(FAKE_PYTHON.replace("VERSION", version))
    path.chmod(0o755)
    return path


def run_python(checkout, **environment):
    command, environment = [checkout / "run", "python"], {"PATH": checkout / "bin", **environment}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_run_uses_the_pinned_version_and_rebuilds_an_environment_of_another_version(checkout):
    write_fake_python(checkout / "bin" / f"python{REQUIRED_VERSION}", REQUIRED_VERSION)

    assert run_python(checkout, PYTHON="python3").stdout == "3.99\n"
    assert [run_python(checkout).stdout for _ in range(2)] == [f"{REQUIRED_VERSION}\n"] * 2
    assert (checkout / ".venv" / "installs").read_text() == "\n"


@pytest.mark.parametrize(("tool", "prefix"), [("micromamba", "$4"), ("uv", "$5/cpython")])
def test_run_downloads_the_pinned_version(checkout, tool, prefix):
    python = write_fake_python(checkout / "downloaded", REQUIRED_VERSION)
    script = f'#!/bin/sh\nmkdir -p "{prefix}/bin"; cp "{python}" "{prefix}/bin/python{REQUIRED_VERSION}"\n'
    (checkout / "bin" / tool).write_text(script)
    (checkout / "bin" / tool).chmod(0o755)

    assert run_python(checkout).stdout == f"{REQUIRED_VERSION}\n"


def test_run_prints_an_install_hint_if_it_cannot_download_the_version(checkout):
    result = run_python(checkout)

    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"uv python install {REQUIRED_VERSION}" in line
