"""The host: its CPU's name, its peak throughput, and competing CPU load."""

import json
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

from workspace import ROOT, WORK_DIRECTORY


@dataclass(frozen=True)
class PeakThroughput:
    int8_gmac_per_s: float
    read_gb_per_s: float


def get_cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']}, family {fields.get('cpu family')} model {fields.get('model')}"


@cache
def _build_roofline_program(instruction_set: str) -> Path:
    program = WORK_DIRECTORY / f"roofline-{instruction_set}"
    program.parent.mkdir(parents=True, exist_ok=True)
    target = "-march=haswell" if instruction_set == "avx2" else "-march=native"
    subprocess.run(["c++", "-O2", target, "-pthread", ROOT / "native" / "roofline.cpp", "-o", program], check=True)
    return program


def measure_peak_throughput(thread_count: int, instruction_set: str) -> PeakThroughput:
    output = json.loads(subprocess.check_output([_build_roofline_program(instruction_set), str(thread_count)]))
    return PeakThroughput(output["int8_gmac_per_s"], output["read_gb_per_s"])


def run_with_peak_throughput[T](
    function: Callable[[], T], run_count: int, thread_count: int, instruction_set: str
) -> Iterator[tuple[T, PeakThroughput]]:
    """Yield `run_count` results of `function`, each with the higher of the throughputs measured before and after it.

    The memory bandwidth of a shared host varies between runs.
    """
    after = measure_peak_throughput(thread_count, instruction_set)
    for _ in range(run_count):
        before, result, after = after, function(), measure_peak_throughput(thread_count, instruction_set)
        yield result, PeakThroughput(*map(max, astuple(before), astuple(after), strict=True))


@contextmanager
def run_busy_processes(process_count: int, max_seconds: int = 120) -> Iterator[None]:
    """Run `process_count` busy loops for the duration of the block, or for `max_seconds` at most."""
    busy_loop = f"import time\nend = time.time() + {max_seconds}\nwhile time.time() < end: pass"
    processes = [subprocess.Popen([sys.executable, "-c", busy_loop]) for _ in range(process_count)]
    time.sleep(0.2)
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
