"""Starts `audiopy serve` on a loopback port, and sends it requests."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from processes import get_audiopy_executable, is_token_limit_warning

_ROUTE = "/v1/audio/transcriptions"
_TIMEOUT_SECONDS = 600


class RateLimitError(RuntimeError):
    """A response with the status 429."""

    def __init__(self, retry_after_seconds: float) -> None:
        super().__init__(f"{_ROUTE} returned status 429 with Retry-After={retry_after_seconds:g}")
        self.retry_after_seconds = retry_after_seconds


class StatusError(RuntimeError):
    """A response with a status other than 200 and 429."""


@contextmanager
def run_server(
    model: str | Path, *flags: object, python: str = sys.executable, allow_token_limit: bool = False
) -> Iterator[int]:
    """Serve `model` and yield the port. The log goes to stderr, except for the warnings of `allow_token_limit`."""
    command = [get_audiopy_executable(python), "serve", "--model", model, "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor(1) as log_reader:
        assert process.stderr
        try:
            while not (line := process.stderr.readline()).startswith("serving "):
                if not line:
                    raise RuntimeError(f"the server of model={model} exited with status {process.wait()} at startup")
                sys.stderr.write(line)
            log = (entry for entry in process.stderr if not (allow_token_limit and is_token_limit_warning(entry)))
            log_reader.submit(sys.stderr.writelines, log)
            yield int(line.rpartition(":")[2])
        finally:
            process.terminate()


def open_connection(port: int) -> closing[HTTPConnection]:
    return closing(HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT_SECONDS))


def _fetch_text(port: int, route: str) -> str:
    with open_connection(port) as connection:
        connection.request("GET", route)
        return connection.getresponse().read().decode()


def fetch_metrics(port: int) -> dict[str, float]:
    """The server's Prometheus samples by name. Of the samples that differ only in labels, the last is kept."""
    families = text_string_to_metric_families(_fetch_text(port, "/metrics"))
    return {sample.name: sample.value for family in families for sample in family.samples}


def fetch_option_names(port: int) -> list[str]:
    """The options of the first served model."""
    return list(json.loads(_fetch_text(port, "/v1/models"))["data"][0]["options"])


class TranscriptionRequest:
    """An upload of `path` with the form `fields`. It is encoded once, since the clients share the server's cores."""

    def __init__(self, path: Path, fields: Mapping[str, str] | None = None) -> None:
        request = httpx.Request("POST", f"http://localhost{_ROUTE}", data=fields, files={"file": path.read_bytes()})
        self._body, self._headers = request.read(), dict(request.headers)

    def send_body(self, connection: HTTPConnection) -> None:
        """Upload the request without waiting for its response."""
        connection.request("POST", _ROUTE, self._body, self._headers)

    def fetch_text(self, connection: HTTPConnection) -> str:
        self.send_body(connection)
        response = connection.getresponse()
        body = response.read()
        if response.status == 429:
            raise RateLimitError(float(response.headers["Retry-After"]))
        if response.status != 200:
            raise StatusError(f"{_ROUTE} returned status {response.status}: {body.decode()}")
        return str(json.loads(body)["text"])


def send_sequentially(port: int, requests: Iterable[TranscriptionRequest]) -> list[str]:
    """The texts of `requests`, which are sent one at a time on one connection."""
    with open_connection(port) as connection:
        return [request.fetch_text(connection) for request in requests]


def send_concurrently(
    port: int, requests_by_client: Sequence[Sequence[TranscriptionRequest]]
) -> tuple[list[str], float]:
    """Run one client for each of `requests_by_client`. Return all texts in that order, and the elapsed seconds."""
    with ThreadPoolExecutor(len(requests_by_client)) as pool:
        start = time.perf_counter()
        futures = [pool.submit(send_sequentially, port, requests) for requests in requests_by_client]
        return [text for future in futures for text in future.result()], time.perf_counter() - start
