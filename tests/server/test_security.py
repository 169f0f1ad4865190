"""Authorization, request limits and invalid uploads."""

import socket

import numpy as np
import openai
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from server_support import encode_audio_file, load_test_model, run_server, wait_until
from support import DIGITS, PI, PI_TEXT

ROUTE = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def authenticated_server():
    with run_server(load_test_model(DIGITS), api_key="open sesame") as handle:
        yield handle


def assert_rejected(response, status, expected):
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert expected in response.json()["error"]["message"]


def get_websocket_status(server, **options):
    with pytest.raises(InvalidStatus) as raised:
        connect(f"ws://127.0.0.1:{server.port}/v1/realtime", **options)
    return raised.value.response.status_code


@pytest.mark.parametrize("stream", ["false", "true"])
@pytest.mark.parametrize(
    ("content", "status", "expected"),
    [
        (b"", 400, "the upload: the file is empty"),
        (b"no audio here\n" * 200_000, 400, "the upload: not a readable"),
        (np.random.default_rng(0).bytes(5000), 400, "the upload: "),
        (bytes(20_000_001), 413, "larger than 20 MB"),
        (encode_audio_file(np.zeros(601 * 8000), 8000, "FLAC"), 400, "600 s"),
        (f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{PI}\n#EXT-X-ENDLIST\n".encode(), 400, "the upload: "),
        (b"ffconcat version 1.0\nfile demo/pi.flac\n", 400, "the upload: "),
    ],
    ids=["empty", "text", "noise", "oversized", "overlong", "playlist", "concat"],
)
def test_an_invalid_upload_is_rejected_and_the_next_succeeds(server, content, status, expected, stream):
    response = server.http.post(ROUTE, files={"file": ("a.m3u8", content)}, data={"stream": stream})

    assert_rejected(response, status, expected)
    assert server.transcribe(PI).text == PI_TEXT


def test_an_upload_of_unstated_size_is_counted(server):
    part_header = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    body = iter([part_header, *[bytes(1_000_000)] * 21])

    response = server.http.post(ROUTE, content=body, headers={"Content-Type": "multipart/form-data; boundary=x"})

    assert_rejected(response, 413, "larger than 20 MB")


def test_malformed_requests_get_errors_of_the_same_schema(server):
    post, multipart = server.http.post, {"Content-Type": "multipart/form-data; boundary=x"}

    assert_rejected(post(ROUTE, content=b"nonsense", headers=multipart), 400, "multipart")
    assert_rejected(post(ROUTE, files=[("file", b"a"), ("file", b"b")]), 400, "Too many files")
    assert_rejected(post("/v1/audio/speech", content=b"{"), 400, "Invalid JSON")
    assert_rejected(post("/v1/audio/speech", content=b'{"input": "\\ud800"}'), 400, "Invalid JSON")
    assert_rejected(post("/v1/audio/speech", json={}), 400, "input: Field required")
    assert_rejected(post("/v1/audio/speech", content=bytes(1_000_001)), 413, "larger than 1 MB")
    assert_rejected(post("/v1/chat/completions"), 404, "Not Found")
    assert_rejected(server.http.get(ROUTE), 405, "Not Allowed")


def test_a_request_cannot_name_a_file_or_a_download(server):
    for value in (str(PI), f"{server.url}/health"):
        assert_rejected(server.http.post(ROUTE, data={"file": value}), 400, "must be an uploaded file")
    for model in (str(DIGITS), "vibeasr", "openai/whisper-tiny"):
        with pytest.raises(openai.NotFoundError, match="not served; use digits"):
            server.transcribe(PI, model)


def test_an_idle_upload_times_out_and_frees_its_slot():
    request_head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\n"
    with run_server(load_test_model(DIGITS), max_requests=1, idle_timeout_seconds=0.3) as server:
        with socket.create_connection(("127.0.0.1", server.port)) as idle_client:
            idle_client.sendall(f"{request_head}Content-Length: 1000\r\n\r\n--x".encode())
            assert idle_client.recv(12) == b"HTTP/1.1 408"
        wait_until(lambda: not server.get_metric("audiopy_jobs"))


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1"])
def test_cross_origin_requests_are_rejected(server, origin):
    response = server.http.post(ROUTE, files={"file": PI.read_bytes()}, headers={"Origin": origin})

    assert_rejected(response, 403, "other sites")
    assert "access-control-allow-origin" not in response.headers
    assert get_websocket_status(server, origin=origin) == 403


def test_without_a_key_only_loopback_hosts_are_accepted(server):
    def get_status(host):
        return server.http.get("/v1/models", headers={"Host": host, "Origin": f"http://{host}"}).status_code

    assert [get_status(host) for host in ("localhost:80", "[::1]:80", "[::1]", "127.0.0.1")] == [200] * 4
    assert [get_status(host) for host in ("other.example:80", "localhost.other.example", "127.0.0.1.example")] == [
        403
    ] * 3


def test_a_key_is_required_except_for_the_page_and_health(authenticated_server):
    statuses = {path: authenticated_server.http.get(path).status_code for path in ("/", "/page/main.js", "/health")}
    assert set(statuses.values()) == {200}
    for path in ("/v1/models", "/metrics", "/v1/models?api_key=open sesame"):
        assert_rejected(authenticated_server.http.get(path), 401, "API key")
    assert authenticated_server.http.get("/page/%2e%2e/app.py").status_code == 404
    assert get_websocket_status(authenticated_server) == 401
    with pytest.raises(openai.AuthenticationError):
        authenticated_server.openai.with_options(api_key="wrong").models.list()

    assert authenticated_server.transcribe(PI, extra_headers={"Host": "speech.example"}).text == PI_TEXT


def test_metrics_count_requests_and_audio(server):
    def get_counters():
        requests = (
            server.get_metric("audiopy_requests_total", route=ROUTE, status=status) for status in ("200", "400")
        )
        return np.array([*requests, server.get_metric("audiopy_audio_seconds_total", model="digits")])

    wait_until(lambda: not server.get_metric("audiopy_jobs"))
    initial_counters = get_counters()
    duration_seconds = server.transcribe(PI).usage.seconds
    server.http.post(ROUTE)
    server.http.get("/client-supplied-path")

    wait_until(lambda: np.allclose(get_counters() - initial_counters, [1, 1, duration_seconds], atol=1e-3))
    assert "client-supplied-path" not in server.http.get("/metrics").text
    assert server.http.get("/health").json() == {"status": "ok"}
