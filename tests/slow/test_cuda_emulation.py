"""The CUDA kernels' source, compiled for the host and run within ggml's CPU backend. No GPU or toolkit is needed.

This checks indexing, barriers, alignment and arithmetic. It says nothing about nvcc, the driver or ggml's own kernels.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from audiopy.backend import _native, list_instruction_sets
from install_support import run
from support import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux" or "avx2" not in list_instruction_sets(), reason="needs ELF and AVX2"),
]

EMULATOR_DIRECTORY = Path(__file__).with_name("cuda_emulator")
# Backends are loaded from the extension's directory, so the tests must import its copy.
TEST_RUNNER_SOURCE = """
import sys, importlib.util, pytest
spec = importlib.util.spec_from_file_location("audiopy.backend._native", sys.argv[1])
spec.loader.exec_module(sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
from audiopy.backend import choose_device
assert choose_device("cuda").has_cuda_kernels
sys.exit(pytest.main(sys.argv[2:]))
"""


def replace_inline_assembly(source):
    """Replace each PTX instruction in `source` with a call to its emulation, with the same operands in order."""

    def format_call(match):
        operands = re.findall(r'"\+?[flr]"\((.*?)\)(?=\s*[,:]|$)', match["operands"])
        return f"emulate_{match['opcode']}({', '.join(operands)});"

    return re.sub(r'asm(?: volatile)?\("(?P<opcode>\w+)[^"]*"(?P<operands>[^;]*)\);', format_call, source)


def build_emulated_backend(directory):
    libraries = shutil.copytree(Path(_native.__file__).parent, directory / "libraries")
    sources = shutil.copytree(ROOT / "native", directory / "native") / "cuda"
    kernels = sorted(sources.glob("*.cu"))
    for path in kernels:
        path.write_text(replace_inline_assembly(path.read_text()))
    (headers,) = Path(sys.prefix).glob("build/bundled-*/ggml_python-*/vendor/ggml/include")  # unpacked by ./run
    # A second copy of the library, so that the dynamic linker resolves its symbols again.
    cpu_backend = shutil.copy(libraries / "libggml-cpu-haswell.so", libraries / "libcpu-copy.so")
    flags = "-std=c++20 -O2 -march=haswell -fno-strict-aliasing -U_FORTIFY_SOURCE -shared -fPIC"
    flags += " -fsanitize=alignment,bounds -fno-sanitize-recover=all -Wl,--no-as-needed"
    inputs = cpu_backend, libraries / "libggml-base.so", "-xc++", EMULATOR_DIRECTORY / "scheduler.cpp", *kernels
    run("g++", *flags.split(), f"-I{EMULATOR_DIRECTORY}", f"-I{headers}", *inputs, "-o", libraries / "libggml-cuda.so")
    return libraries / Path(_native.__file__).name


def test_the_cuda_kernels_pass_the_device_tests_under_emulation(tmp_path):
    extension = build_emulated_backend(tmp_path)
    tests = sorted((ROOT / "tests" / "devices").glob("test_device_*.py"))
    # The excluded tests would take 15 minutes under emulation.
    selection = "-k", "not (whisper or digits or encoders or vibeasr_features or from_audio or completions)"
    environment = os.environ | {"AUDIOPY_TEST_BACKEND": "cuda"}

    output = run(
        sys.executable, "-P", "-c", TEST_RUNNER_SOURCE, extension, "-v", *selection, *tests, cwd=ROOT, env=environment
    )

    assert len(re.findall(r"test_device_kernels.* PASSED", output)) > 70
