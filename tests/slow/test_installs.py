"""Separate builds, run natively and on an emulated Arm processor. They need micromamba and what .ci/run installs."""

import os
import re
import shutil
import sys
import sysconfig

import pytest

from install_support import emulated, find_documented_command, run
from support import PI_TEXT, ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def checkout(tmp_path):
    ignored = shutil.ignore_patterns(".git", ".venv", ".python", ".*_cache", "build", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "audiopy", symlinks=True, ignore=ignored)


def test_the_readmes_first_command_sets_up_a_fresh_checkout_and_transcribes(checkout):
    output = run("sh", "-c", find_documented_command("README.md", "./run audiopy"), cwd=checkout)

    assert output == f"{PI_TEXT}\n"


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's runtime")
def test_the_kernels_are_clean_under_the_address_and_undefined_behavior_sanitizers(checkout, tmp_path):
    flags = "-fsanitize=address,undefined -fno-sanitize-recover=all -g1"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site"]
    settings = ["install.strip=false", "cmake.define.CMAKE_CXX_COMPILER=g++", f"cmake.define.CMAKE_CXX_FLAGS={flags}"]
    run(*install, *(f"-C{setting}" for setting in settings), checkout)
    # Run with -S, because the site module's hooks would import the editable install.
    packages = sysconfig.get_path("platlib")
    runtimes = [run("g++", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path / 'site'}:{packages}",
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python does not free all memory at exit
    }
    python = [sys.executable, "-S", "-P"]
    extension = run(*python, "-c", "from audiopy.backend import _native; print(_native.__file__)", env=environment)
    assert all(name in run("nm", "-D", extension.strip()) for name in ("__asan_report", "__ubsan_handle"))

    tests = ["tests/backend", "tests/vibeasr/test_golden.py", "tests/vibevoice/test_golden.py"]
    run(*python, "-m", "pytest", "--capture=sys", "-m", "not thorough", *tests, cwd=checkout, env=environment)


@emulated
def test_the_neon_kernels_pass_the_kernel_tests(checkout, tmp_path):
    version, prefix, site = sysconfig.get_python_version(), tmp_path / "arm", tmp_path / "site"
    channel = ["--override-channels", "--channel=conda-forge", "--platform=linux-aarch64"]
    run("micromamba", "create", "--yes", "--prefix", prefix, *channel, f"python={version}")
    pip = [sys.executable, "-m", "pip", "install", "--target", site]
    platforms = ["--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"]
    run(*pip, *platforms, "--only-binary=:all:", "gguf", "msgspec", "platformdirs", "pytest")

    # This interpreter drives the build, so only the extension's file name has the wrong architecture.
    toolchain = ["SYSTEM_NAME=Linux", "SYSTEM_PROCESSOR=aarch64", "STRIP=aarch64-linux-gnu-strip"]
    toolchain += ["C_COMPILER=aarch64-linux-gnu-gcc", "CXX_COMPILER=aarch64-linux-gnu-g++"]
    run(*pip, "--no-deps", *(f"-Ccmake.define.CMAKE_{setting}" for setting in toolchain), checkout)
    (extension,) = site.glob("audiopy/backend/_native.*.so")
    extension.rename(extension.with_name("_native.so"))

    python = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu", prefix / "bin" / "python", "-P"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = run(*python, "-m", "pytest", "-v", "tests/backend", "-k", "not plain", cwd=checkout, env=environment)

    assert len(re.findall(r"neon-dotprod.* PASSED", output)) > 50
