import click
import pytest
from click.shell_completion import ShellComplete

import audiopy
from audiopy.cli.root import run_audiopy
from cli_support import run_cli

COMMANDS = {(): run_audiopy} | {(name,): subcommand for name, subcommand in run_audiopy.commands.items()}
COMMANDS |= {("models", name): subcommand for name, subcommand in run_audiopy.commands["models"].commands.items()}


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_each_command_accepts_h_and_documents_its_options(path):
    result = run_cli(*path, "-h")

    assert (result.returncode, result.stdout) == (0, run_cli(*path, "--help").stdout)
    for option in (parameter for parameter in COMMANDS[path].params if isinstance(parameter, click.Option)):
        assert option.help
        assert option.is_flag or isinstance(option.type, click.Choice) or option.metavar not in (None, "V")


@pytest.mark.parametrize(
    ("words", "prefix", "expected"),
    [
        (["transcribe", "--model"], "whisper-t", [("plain", "whisper-tiny"), ("plain", "whisper-turbo")]),
        (["serve", "--model"], "demo/d", [("file", "demo/d")]),
        (["models", "remove"], "vibea", [("plain", "vibeasr")]),
        (["--family"], "w", [("plain", "whisper")]),
        (["transcribe"], "ta", [("file", "ta")]),
        (["--audio"], "ta", [("file", "ta")]),
        (["speak", "Hello.", "--out"], "he", [("file", "he")]),
    ],
)
def test_the_shell_completes_files_and_model_ids(words, prefix, expected):
    completions = ShellComplete(run_audiopy, {}, "audiopy", "_AUDIOPY_COMPLETE").get_completions(words, prefix)

    assert [(item.type, item.value) for item in completions] == expected


def test_the_completion_script_is_printed(monkeypatch):
    monkeypatch.setenv("_AUDIOPY_COMPLETE", "zsh_source")

    assert run_cli().stdout.startswith("#compdef audiopy")


def test_the_package_exports_its_version_and_result_types():
    assert run_cli("--version").stdout == f"audiopy, version {audiopy.__version__}\n"
    for name in ("Metrics", "Problem", "Segment", "Speech", "SpeechMetrics", "SpeechStream", "Transcript", "Word"):
        assert name in audiopy.__all__
        assert getattr(audiopy, name).__name__ == name
