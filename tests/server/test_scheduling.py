"""Batching, the bounded queue, fairness and cancellation. Chunks block at a gate, so nothing depends on timing."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import openai
import pytest

from audiopy.errors import OptionError
from audiopy.generation import Operation, Stage
from server_support import (
    ChunkGate,
    concatenate_clips,
    encode_audio_file,
    load_instrumented_digits,
    load_test_model,
    run_server,
    wait_until,
)
from support import CLIPS, PI, PI_TEXT

ROUTE = "/v1/audio/transcriptions"


@pytest.fixture
def clients():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def count_steps_above_four_chunks(server):
    total = server.get_metric("audiopy_batch_pieces_count", model="digits")
    return total - server.get_metric("audiopy_batch_pieces_bucket", model="digits", le="4.0")


def test_requests_with_different_options_share_a_batch_and_get_their_own_results(clients):
    gate = ChunkGate()
    with run_server(load_instrumented_digits(gate)) as server:
        initial_step_count = count_steps_above_four_chunks(server)
        plain = [clients.submit(server.transcribe, clip) for clip in CLIPS]
        biased = clients.submit(server.transcribe, PI, keywords=["nine", "four"])
        limited = clients.submit(server.transcribe, PI, extra_body={"max_tokens": 5, "loop_guard": False})
        wait_until(lambda: gate.blocked_count == 5)
        gate.opened.set()

        assert [future.result().text for future in (biased, *plain)] == [PI_TEXT, *CLIPS.values()]
        assert (limited.result().text, limited.result().truncated) == ("Three one", True)
        assert count_steps_above_four_chunks(server) > initial_step_count


def test_a_failing_chunk_does_not_fail_the_other_requests_in_its_batch(clients):
    gate, batch_sizes = ChunkGate(), []
    short_file = encode_audio_file(concatenate_clips()[:24_000])

    def reject_short_chunks(chunks):
        batch_sizes.append(len(chunks))
        if min(len(chunk.samples) for chunk in chunks) <= 24_000:
            raise OptionError("the chunk is too short")
        return chunks

    def validate_after_gate(chunk):
        yield from gate(chunk)
        yield from Operation(Stage.PREFILL, reject_short_chunks, 2).call(chunk)

    with run_server(load_instrumented_digits(validate_after_gate)) as server:
        invalid, valid = clients.submit(server.transcribe, short_file), clients.submit(server.transcribe, PI)
        wait_until(lambda: gate.blocked_count == 2)
        gate.opened.set()

        assert valid.result().text == PI_TEXT
        assert isinstance(invalid.exception(), openai.BadRequestError)
    assert batch_sizes[0] == 2


def test_a_full_queue_returns_429_and_then_recovers(clients):
    gate = ChunkGate()
    with run_server(load_instrumented_digits(gate), max_requests=2) as server:
        admitted = [clients.submit(server.transcribe, PI) for _ in range(2)]
        wait_until(lambda: server.get_metric("audiopy_jobs") == 2)

        with pytest.raises(openai.RateLimitError) as raised:
            server.transcribe(encode_audio_file(np.zeros(5_000_000)))
        gate.opened.set()

        assert raised.value.response.headers["retry-after"] == "1"
        assert [future.result().text for future in admitted] == [PI_TEXT] * 2
        assert server.transcribe(PI).text == PI_TEXT


def test_a_short_request_passes_a_long_one():
    gate, samples = ChunkGate(min_seconds=10), concatenate_clips()
    long_file = encode_audio_file(np.resize(samples[np.abs(samples) > 1e-4], 100 * 24_000))
    with (
        run_server(load_instrumented_digits(gate, max_rows=1)) as server,  # the long request uses the whole budget
        server.post_without_waiting(ROUTE, files={"file": long_file}),
    ):
        wait_until(lambda: gate.blocked_count)

        assert server.transcribe(PI).text == PI_TEXT
        wait_until(lambda: server.get_metric("audiopy_jobs") == 1)  # the long request is still running


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_the_request(stream, caplog):
    gate = ChunkGate()
    with run_server(load_instrumented_digits(gate)) as server:
        with server.post_without_waiting(ROUTE, files={"file": PI.read_bytes()}, data={"stream": stream}):
            wait_until(lambda: gate.blocked_count)

        wait_until(gate.cancelled.is_set)
        wait_until(lambda: not server.get_metric("audiopy_jobs"))
        gate.opened.set()
        assert server.transcribe(PI).text == PI_TEXT
    assert "ERROR" not in caplog.text


def test_a_disconnect_does_not_cancel_the_other_requests_in_the_batch(clients):
    gate = ChunkGate()
    with run_server(load_instrumented_digits(gate)) as server:
        connected = clients.submit(server.transcribe, PI)
        with server.post_without_waiting(ROUTE, files={"file": PI.read_bytes()}):
            wait_until(lambda: gate.blocked_count == 2)
        wait_until(lambda: gate.cancelled.is_set() and server.get_metric("audiopy_jobs") == 1)
        gate.opened.set()

        assert connected.result().text == PI_TEXT


def test_a_short_text_passes_a_long_one_whose_client_then_disconnects(vibevoice, monkeypatch, caplog):
    synthesizer = load_test_model(vibevoice / "realtime", max_tokens=2)
    speak_stream, started, cancelled = synthesizer.model.speak_stream, Event(), Event()

    def block_long_text(text, *, cancel, **options):
        def iter_text():
            yield text
            if len(text) > 1000:
                started.set()
                wait_until(cancel.is_set)
                cancelled.set()

        return speak_stream(iter_text(), cancel=cancel, **options)

    monkeypatch.setattr(synthesizer.model, "speak_stream", block_long_text)
    with run_server(synthesizer) as server:
        with server.post_without_waiting("/v1/audio/speech", json={"input": "Hello" + " " * 1000}):
            wait_until(started.is_set)
            assert server.openai.audio.speech.create(model="tts-1", voice="alloy", input="Hello.").content
            with server.post_without_waiting("/v1/audio/speech", json={"input": "Hello" + " " * 500}):
                wait_until(lambda: server.get_metric("audiopy_jobs") == 2)
            wait_until(lambda: server.get_metric("audiopy_jobs") == 1)  # it disconnected while queued

        wait_until(cancelled.is_set)
        wait_until(lambda: not server.get_metric("audiopy_jobs"))
    assert "ERROR" not in caplog.text
