import signal
import socket
import subprocess
import sys

import httpx
import pytest

from cli_support import assert_one_line_failure, run_cli
from server_support import ServerHandle, wait_until
from support import DIGITS, PI, PI_TEXT


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_finishes_running_requests(stop_signal):
    command = [sys.executable, "-m", "audiopy", "serve", "--model", DIGITS, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            announcement = process.stderr.readline()
            assert announcement.startswith("serving digits at http://127.0.0.1:")
            server = ServerHandle(int(announcement.rpartition(":")[2]), None)

            def is_port_closed():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", server.port))

            def iter_body():
                yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
                wait_until(lambda: server.get_metric("audiopy_jobs"))
                process.send_signal(stop_signal)
                wait_until(is_port_closed)
                yield PI.read_bytes() + b"\r\n--x--\r\n"

            headers = {"Content-Type": "multipart/form-data; boundary=x"}
            response = httpx.post(
                f"{server.url}/v1/audio/transcriptions", content=iter_body(), headers=headers, timeout=60
            )

            assert response.json()["text"] == PI_TEXT
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--host", "0.0.0.0"], "needs an API key"),
        (["--host", "0.0.0.0", "--api-key", ""], "needs an API key"),
        (["--model", DIGITS], "same name"),
        (["--request-option", "color=red"], "no served model has the option 'color'"),
        (["--voice", "carter"], "needs a --model that speaks"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(flags, expected):
    assert_one_line_failure(run_cli("serve", "--model", DIGITS, "--port", 0, *flags), expected)


@pytest.mark.parametrize(
    ("arguments", "module", "extra"), [(["serve"], "uvicorn", "server"), (["build-library", "x"], "cffi", "capi")]
)
def test_a_missing_extra_says_how_to_install_it(arguments, module, extra):
    program = f"import sys; sys.modules[{module!r}] = None; from audiopy.cli import main; main({arguments})"

    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert_one_line_failure(result, f"pip install '.[{extra}]'")
