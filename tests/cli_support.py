"""Runs the command line as users do."""

import compileall
import os
import subprocess
import sys

from support import ROOT

# With PYTHONDONTWRITEBYTECODE, each of the tests' processes would otherwise compile every module again.
for package_directory in ("audiopy", "families"):
    compileall.compile_dir(ROOT / package_directory, quiet=1)


def run_cli(*arguments, offline=True):
    command = [sys.executable, "-m", "audiopy", *map(str, arguments)]
    environment = os.environ | {"HF_HUB_OFFLINE": str(int(offline))}
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)


def parse_output(result, expected_status=0):
    assert result.returncode == expected_status, result.stderr
    return dict(line.split("=", 1) for line in result.stdout.splitlines())


def assert_one_line_failure(result, *fragments):
    assert result.returncode in (1, 2)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert all(fragment in line for fragment in fragments), line
