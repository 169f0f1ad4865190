"""Problems and model failures in each kind of response, and the limits that keep the server available."""

import base64
import json
import os
import socket
import time
from threading import Event

import numpy as np
import pytest
from websockets import ConnectionClosedError
from websockets.sync.client import connect

from asr_support import EVENS_SAMPLES, PI_SAMPLES, FakeRecognizer, build_result
from audiopy import ModelError
from audiopy.audio import encode_pcm16
from audiopy.generation import Finish
from audiopy.problems import Problem
from audiopy.server.models import ServedRecognizer
from audiopy.server.realtime_transcriber import RealtimeTranscriber, SessionConfig
from audiopy.server.responses import ResponseBuilder
from audiopy.tasks import Segment, Transcript
from server_support import (
    concatenate_clips,
    encode_audio_file,
    load_instrumented_digits,
    load_test_model,
    run_server,
    wait_until,
)
from support import DECODER_FILE, DIGITS, PI, PI_TEXT

COMPLETED = "conversation.item.input_audio_transcription.completed"
MODEL_FAILURE_MESSAGE = "the model failed; see the server log"


def post_audio(server, content=None, **fields):
    return server.http.post("/v1/audio/transcriptions", files={"file": content or PI.read_bytes()}, data=fields)


def parse_last_event(response):
    return json.loads(response.text.split("\n\n")[-3].removeprefix("data: "))


def open_session(server):
    return connect(f"ws://127.0.0.1:{server.port}/v1/realtime", proxy=None)


def send_audio(connection, samples):
    audio = base64.b64encode(encode_pcm16(samples)).decode()
    connection.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))


@pytest.fixture(scope="module")
def failing_server():
    """A server whose model fails on every clip but the first."""

    def rewrite_text(text):
        if text != PI_TEXT:
            raise ModelError("/private/model.gguf: corrupt")
        return text

    with run_server(load_instrumented_digits(rewrite_text=rewrite_text)) as server:
        yield server


@pytest.mark.parametrize("response_format", ["json", "verbose_json", "text", "srt", "vtt"])
def test_the_text_before_a_model_failure_is_delivered_with_a_problem(failing_server, response_format):
    samples = concatenate_clips()
    fields = {"content": encode_audio_file(samples), "response_format": response_format}

    whole, streamed = post_audio(failing_server, **fields), post_audio(failing_server, **fields, stream="true")

    (interval,), last_event = json.loads(whole.headers["Audiopy-Problems"]), parse_last_event(streamed)
    assert (whole.status_code, PI_TEXT in whole.text, last_event["text"]) == (200, True, PI_TEXT)
    assert 3 < interval["start"] < 8  # between the first two clips
    assert (interval["end"], interval["reason"]) == (round(len(samples) / 24_000, 3), "model_failure")
    assert last_event["problems"] == [interval | {"message": MODEL_FAILURE_MESSAGE}]
    assert "private" not in whole.text + streamed.text


def test_a_model_failure_completes_the_live_item_and_ends_the_session(failing_server):
    with open_session(failing_server) as connection:
        connection.send(
            json.dumps({"type": "session.update", "session": {"audio": {"input": {"turn_detection": None}}}})
        )
        send_audio(connection, concatenate_clips())
        events = []
        with pytest.raises(ConnectionClosedError, match="1011"):
            events.extend(map(json.loads, connection))

    completed, error = events[-2:]
    assert (completed["transcript"], completed["problems"][0]["reason"]) == (PI_TEXT, "model_failure")
    assert (error["error"]["code"], error["error"]["message"]) == ("model_failure", MODEL_FAILURE_MESSAGE)


def test_the_header_of_many_problems_is_bounded_and_covers_them_all():
    problems = tuple(Problem(index, index + 0.5, "corrupt_audio", "corrupt") for index in range(1000))
    builder = ResponseBuilder("text", is_translation=False, has_words=False)

    headers = builder.build_response(Transcript((), 1000, True, None, None, problems)).headers

    intervals = [(item["start"], item["end"]) for item in json.loads(headers["Audiopy-Problems"])]
    assert intervals == [*((index, index + 0.5) for index in range(11)), (11, 999.5)]
    assert len(json.loads(headers["Audiopy-Warnings"])) == 12


def test_every_live_item_of_a_chunk_has_its_problem():
    def get_result(duration, _):
        if duration < 3.9:
            return build_result("Later.", duration)
        return {"segments": (Segment(0, 2, "First."), Segment(2, duration, "Second")), "finish": Finish.TOKEN_LIMIT}

    recognizer = ServedRecognizer("fake", FakeRecognizer(get_result).load_model(), {"loop_guard": False})
    blocks = [np.pad(PI_SAMPLES, (0, 16_000)), np.pad(EVENS_SAMPLES, (0, 16_000))]
    transcriber = RealtimeTranscriber(SessionConfig(recognizer, recognizer.resolve_options({}), 16_000), Event())

    events = [event for event in transcriber.iter_events(iter(blocks)) if event["type"] == COMPLETED]

    items = [(event["transcript"], [item["reason"] for item in event.get("problems", [])]) for event in events]
    assert items == [("First.", ["token_limit"]), ("Second", ["token_limit"]), ("Later.", [])]


@pytest.mark.parametrize(
    ("param", "value"),
    [("temperature", "0,2"), ("max_tokens", "-1"), ("keywords", "a" * 101), ("prompt", "a" * 99_000)],
)
def test_an_option_error_names_the_field_that_the_client_sent(server, param, value):
    response = post_audio(server, **{param: value})

    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(("fields", "param"), [({"input": " "}, "input"), ({"input": "Hi.", "seed": "x"}, "seed")])
def test_a_speech_error_names_its_field(server, fields, param):
    response = server.http.post("/v1/audio/speech", json=fields)

    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_truncated_model_file_fails_requests_and_the_health_check(model_directory):
    with run_server(load_test_model(model_directory)) as server:
        assert post_audio(server).json()["text"] == PI_TEXT

        os.truncate(model_directory / DECODER_FILE, 0)

        response = post_audio(server)
        assert (response.status_code, response.json()["error"]["message"]) == (500, MODEL_FAILURE_MESSAGE)
        assert server.http.get("/health").status_code == 503


def test_an_idle_session_is_closed_with_its_text_only_when_the_server_is_full():
    with (
        run_server(load_test_model(DIGITS), max_requests=2, idle_timeout_seconds=1) as server,
        open_session(server) as idle,
    ):
        send_audio(idle, concatenate_clips()[: 4 * 24_000])
        time.sleep(2)
        assert server.get_metric("audiopy_jobs") == 1

        with open_session(server):
            events = list(map(json.loads, idle))

        assert [event["transcript"] for event in events if event["type"] == COMPLETED] == [PI_TEXT]
        assert (idle.close_code, idle.close_reason) == (1001, "the session was idle for 1 s, and the server is busy")
        wait_until(lambda: not server.get_metric("audiopy_jobs"))


@pytest.mark.parametrize("is_chunked", [False, True])
def test_uploads_share_one_budget_which_a_finished_request_frees(is_chunked):
    with run_server(load_test_model(DIGITS), max_total_upload_bytes=PI.stat().st_size + 10_000) as server:
        request = server.http.build_request("POST", "/v1/audio/transcriptions", files={"file": PI.read_bytes()})
        body, content_type = request.read(), {"Content-Type": request.headers["Content-Type"]}

        def post_body():
            return server.http.post(request.url, content=iter([body]) if is_chunked else body, headers=content_type)

        with socket.create_connection(("127.0.0.1", server.port)) as waiting:
            headers = f"Host: localhost\r\nContent-Type: {content_type['Content-Type']}\r\nContent-Length: 20000"
            waiting.sendall(f"POST /v1/audio/transcriptions HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            wait_until(lambda: server.get_metric("audiopy_jobs"))
            rejected = post_body()
        wait_until(lambda: not server.get_metric("audiopy_jobs"))

        assert (rejected.status_code, rejected.headers["Retry-After"]) == (429, "1")
        assert post_body().json()["text"] == PI_TEXT
