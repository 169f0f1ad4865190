import sys

import pytest

from support import DIGITS, PI, ROOT

TOKEN_LIMIT_WARNING = "audiopy: warning: a.wav: the transcript was cut off by the token limit (max_tokens)"
INCOMPLETE_ERROR = "audiopy: error: a.wav: the transcript is incomplete"


@pytest.fixture
def processes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import processes

    return processes


def test_the_token_limit_status_is_accepted_only_on_request(processes):
    flags = "--task", "asr", "--model", DIGITS, "--audio", PI, "--metrics", "--max-tokens", 2
    flags += "--request-option", "loop_guard=false"

    assert processes.run_audiopy(*flags, allow_token_limit=True)["generated_tokens"] == 2
    with pytest.raises(RuntimeError, match="exited with status 1"):
        processes.run_audiopy(*flags)


@pytest.mark.parametrize(
    ("exit_status", "stderr_lines"),
    [
        (1, []),
        (1, [INCOMPLETE_ERROR]),
        (2, [TOKEN_LIMIT_WARNING, INCOMPLETE_ERROR]),
        (1, [TOKEN_LIMIT_WARNING, "audiopy: error: out of memory"]),
        (1, [TOKEN_LIMIT_WARNING, "Traceback (most recent call last):", "ValueError"]),
        (1, [TOKEN_LIMIT_WARNING, "audiopy: warning: a.wav: the model wrote nothing", INCOMPLETE_ERROR]),
        (1, [TOKEN_LIMIT_WARNING, "audiopy: error: b.wav: no such file", "audiopy: error: 2 of 2 files failed"]),
    ],
)
def test_other_failures_raise_although_the_token_limit_is_allowed(processes, exit_status, stderr_lines):
    script = f"import sys; sys.stderr.write({'\n'.join(stderr_lines)!r}); sys.exit({exit_status})"

    with pytest.raises(RuntimeError, match=f"exited with status {exit_status}"):
        processes.run_process([sys.executable, "-c", script], allow_token_limit=True)
