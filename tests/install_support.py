"""Commands and the docs' examples, for tests that install or build."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import DIGITS, PI, ROOT

MAIN_JOB = ["--task", "asr", "--family", "vibeasr", "--model", DIGITS, "--audio", PI]

emulated = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="emulates from x86-64 Linux"
)


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def find_documented_command(page, start):
    """Return the command in `page` that begins with `start`, with its continuation lines."""
    return re.search(rf"^{re.escape(start)}(.*\\\n)*.*", (ROOT / page).read_text(), re.M)[0]


def run_shell(commands, directory):
    """Run `commands` in `directory`. pip installs there, so this environment is unchanged."""
    site, bin_directory = str(directory / "site"), Path(sys.executable).parent
    environment = os.environ | {"PYTHONPATH": site, "PATH": f"{bin_directory}:{os.environ['PATH']}"}
    commands = commands.replace("pip install", f"pip install --target '{site}'")
    result = subprocess.run(["sh", "-ec", commands], cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def list_titled_blocks(page):
    """Return the text of each code block of `page` that has a file name as its title."""
    return dict(re.findall(r'```\w+ title="(.+?)"\n(.*?)```', (ROOT / page).read_text(), re.S))


def run_tutorial(page, directory):
    """Write the files of `page` to `directory` and run its commands. Return their output and the documented one."""
    for name, text in list_titled_blocks(page).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    commands, expected_output = re.search(r"```sh\n(.*?)```\n\n```\n(.*?)```", (ROOT / page).read_text(), re.S).groups()
    return run_shell(commands, directory).stdout, expected_output


def get_environment_with_path(directory):
    return os.environ | {"PATH": f"{directory}:{os.environ['PATH']}"}
