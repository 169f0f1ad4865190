"""/v1/realtime, through OpenAI's client."""

import base64
from contextlib import ExitStack

import numpy as np
import openai
import pytest

from audiopy.audio import AudioReader, encode_pcm16
from server_support import (
    ChunkGate,
    concatenate_clips,
    load_instrumented_digits,
    load_test_model,
    run_server,
    wait_until,
)
from support import CLIPS, DIGITS, PI, PI_TEXT

COMPLETED = "conversation.item.input_audio_transcription.completed"
DELTA = "conversation.item.input_audio_transcription.delta"


@pytest.fixture
def connection(server):
    with server.openai.realtime.connect(model="gpt-live-transcribe") as connection:
        assert connection.recv().session.audio.input.transcription.model == "digits"
        yield connection


def send_audio(connection, samples, message_bytes=4801):
    """Send `samples` in messages of `message_bytes`, which by default split a sample."""
    data = encode_pcm16(samples)
    for start in range(0, len(data), message_bytes):
        connection.input_audio_buffer.append(audio=base64.b64encode(data[start : start + message_bytes]).decode())


def receive_until(connection, event_type):
    events = [connection.recv()]
    while events[-1].type not in (event_type, "error"):
        events.append(connection.recv())
    assert events[-1].type == event_type, events[-1]
    return events


def update_session(connection, **settings):
    connection.session.update(session={"type": "transcription", "audio": {"input": settings}})


def test_text_comes_after_each_pause_without_a_commit(connection):
    send_audio(connection, concatenate_clips())

    turns = [receive_until(connection, COMPLETED) for _ in CLIPS]

    assert [[event.type for event in turn] for turn in turns] == [
        ["input_audio_buffer.committed", DELTA, COMPLETED]
    ] * 3
    assert [turn[2].transcript for turn in turns] == [turn[1].delta for turn in turns] == list(CLIPS.values())
    assert [turn[0].previous_item_id for turn in turns] == [None, turns[0][2].item_id, turns[1][2].item_id]


def test_a_commit_flushes_buffered_audio_and_a_clear_discards_it(connection):
    clip = concatenate_clips()[: 4 * 24_000]

    send_audio(connection, clip)
    connection.input_audio_buffer.clear()
    send_audio(connection, clip)
    connection.input_audio_buffer.commit()

    assert len(receive_until(connection, "input_audio_buffer.cleared")) == 1
    _, delta, completed = receive_until(connection, COMPLETED)
    assert completed.transcript == PI_TEXT
    assert 4 <= delta.start < delta.end <= 8


def test_without_turn_detection_one_item_contains_all_text(connection):
    update_session(connection, turn_detection=None, format={"type": "audio/pcm", "rate": 16_000})
    assert connection.recv().session.audio.input.turn_detection is None

    send_audio(connection, concatenate_clips(16_000), message_bytes=10**6)
    connection.input_audio_buffer.commit()

    events = receive_until(connection, COMPLETED)
    assert "".join(event.delta for event in events if event.type == DELTA) == " ".join(CLIPS.values())
    assert events[-1].transcript == " ".join(CLIPS.values())
    assert len({event.item_id for event in events}) == 1


def test_an_update_loses_no_words_and_changes_the_options(connection, digits):
    clip = concatenate_clips()[: 4 * 24_000]

    send_audio(connection, clip)
    update_session(connection, transcription={"model": "digits", "max_tokens": 5, "loop_guard": False})
    send_audio(connection, clip)
    connection.input_audio_buffer.commit()

    truncated_text = digits.transcribe((clip, 24_000), max_tokens=5, loop_guard=False).text
    assert truncated_text not in ("", PI_TEXT)
    whole, truncated = (receive_until(connection, COMPLETED)[-1].to_dict() for _ in range(2))
    assert (whole["transcript"], truncated["transcript"]) == (PI_TEXT, truncated_text)
    assert "problems" not in whole
    assert [(p["start"], p["end"], p["reason"]) for p in truncated["problems"]] == [(4, 8, "token_limit")]


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"type": "response.create"}, "input_audio_buffer.append"),
        ({"type": "input_audio_buffer.commit"}, "no audio has arrived"),
        ({"type": "input_audio_buffer.append", "audio": "not base 64"}, "base64"),
        ({"type": "session.update", "session": {"type": "realtime"}}, "transcription"),
        ({"type": "session.update", "session": {"audio": {"input": {"format": {"type": "audio/pcmu"}}}}}, "audio/pcm"),
        ({"type": "session.update", "session": {"audio": {"input": {"transcription": {"model": "/"}}}}}, "not served"),
    ],
)
def test_an_invalid_event_is_an_error_and_the_session_continues(connection, event, expected):
    connection.send(event)
    assert expected in connection.recv().error.message

    connection.input_audio_buffer.clear()
    assert connection.recv().type == "input_audio_buffer.cleared"


def test_a_disconnect_cancels_the_session_and_frees_its_slot(caplog):
    gate = ChunkGate()
    with run_server(load_instrumented_digits(gate), max_requests=1) as server:
        with server.openai.realtime.connect() as connection:
            send_audio(connection, concatenate_clips(), message_bytes=10**6)
            wait_until(lambda: gate.blocked_count)
            with pytest.raises(Exception, match="429"):
                server.openai.realtime.connect().enter()

        wait_until(gate.cancelled.is_set)
        wait_until(lambda: not server.get_metric("audiopy_jobs"))
    assert "ERROR" not in caplog.text


def test_shutdown_transcribes_received_audio_before_closing():
    with ExitStack() as stack:
        with run_server(load_test_model(DIGITS)) as server:
            client = stack.enter_context(openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused"))
            connection = stack.enter_context(client.realtime.connect(model="whisper-1"))
            send_audio(connection, np.concatenate(list(AudioReader(PI, 24_000))))
            update_session(connection, format={"type": "audio/mp3"})  # its error shows that all earlier events arrived
            receive_until(connection, "error")

        assert [event.transcript for event in connection if event.type == COMPLETED] == [PI_TEXT]
