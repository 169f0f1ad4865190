"""/v1/audio/speech, through OpenAI's client."""

import base64
import io
import json
import shutil

import av
import numpy as np
import openai
import pytest

import audiopy
from audiopy.audio import AudioReader
from audiopy.audio.encoding import encode_to_stream
from server_support import load_test_model, run_server
from support import PI

TEXT = "Hello there, it is a test of it all, and of more."


def create_speech(server, **fields):
    return server.openai.audio.speech.create(**{"model": "tts-1", "voice": "alloy", "input": TEXT} | fields)


def decode_audio(data):
    return np.concatenate(list(AudioReader(io.BytesIO(data), 24_000)))


def convert_pcm_to_float(data):
    return np.frombuffer(data, "<i2") / 32768


@pytest.fixture(scope="module")
def expected(vibevoice):
    return np.clip(audiopy.load(vibevoice / "realtime").speak(TEXT, voice="voice", max_tokens=8).samples, -1, 1)


@pytest.mark.parametrize("name", ["wav", "flac", "pcm"])
def test_lossless_formats_contain_the_samples_of_the_python_call(server, expected, name):
    data = create_speech(server, response_format=name).content

    np.testing.assert_allclose(
        convert_pcm_to_float(data) if name == "pcm" else decode_audio(data), expected, atol=1 / 32768
    )


@pytest.mark.parametrize(("name", "media_type"), [(None, "audio/mpeg"), ("opus", "audio/ogg"), ("aac", "audio/aac")])
def test_lossy_formats_contain_all_the_speech(server, expected, name, media_type):
    response = create_speech(server, response_format=name or openai.omit)

    samples = decode_audio(response.content)
    with av.open(io.BytesIO(response.content)) as container:
        assert container.streams.audio[0].codec_context.codec.canonical_name == (name or "mp3")
    assert response.response.headers["content-type"] == media_type
    assert 0 <= len(samples) - len(expected) < 3000  # the codecs pad
    delay = np.correlate(samples, expected).argmax()
    assert np.corrcoef(samples[delay : delay + len(expected)], expected)[0, 1] > 0.8


@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_audio_is_streamed_before_the_rest_is_generated(name):
    def iter_blocks():
        yield from [np.random.default_rng(0).normal(0, 0.1, 12_000).astype(np.float32)] * 2
        assert sum(map(len, chunks)) > 2000

    chunks = []
    for chunk in encode_to_stream(iter_blocks(), 24_000, name, output_rate=24_000, speed=1):
        chunks.append(chunk)


def test_chunked_and_sse_streams_contain_the_same_audio(server, expected):
    create = server.openai.audio.speech.with_streaming_response.create
    fields = {"model": "realtime", "voice": {"id": "voice"}, "input": TEXT, "response_format": "pcm"}

    with create(**fields) as response:
        assert response.headers["transfer-encoding"] == "chunked"
        audio = b"".join(response.iter_bytes())
    with create(**fields, stream_format="sse") as response:
        *deltas, done_event = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {"))

    assert len(audio) == 2 * len(expected)
    assert len(deltas) > 1
    assert b"".join(base64.b64decode(event["audio"]) for event in deltas) == audio
    assert (done_event["type"], done_event["truncated"]) == ("speech.audio.done", True)
    assert [(item["start"], item["reason"]) for item in done_event["problems"]] == [(1.067, "token_limit")]


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_changes_the_length_and_not_the_pitch(speed):
    tone = np.sin(2 * np.pi * 440 * np.arange(64_000) / 16_000, dtype=np.float32) / 2

    samples = convert_pcm_to_float(
        b"".join(encode_to_stream(np.split(tone, 10), 16_000, "pcm", output_rate=24_000, speed=speed))
    )

    assert len(samples) / 24_000 == pytest.approx(4 / speed, rel=0.03)
    assert np.abs(np.fft.rfft(samples)).argmax() * 24_000 / len(samples) == pytest.approx(440, abs=3)


def test_speed_voices_and_options_reach_the_model(server, expected):
    first, other, reseeded, alias = (
        create_speech(server, model="cloning", response_format="pcm", **fields).content
        for fields in ({"voice": "ref_a"}, {"voice": "REF_B"}, {"extra_body": {"seed": 1}}, {"voice": "nova"})
    )

    assert len({first, other, reseeded}) == 3
    assert alias == first
    assert len(create_speech(server, response_format="pcm", speed=2).content) == pytest.approx(len(expected), rel=0.1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input": " "}, "empty"),
        ({"input": "a" * 4097}, "at most 4096"),
        ({"speed": 5}, "speed"),
        ({"instructions": "Whisper it."}, "does not take instructions"),
        ({"model": "digits"}, "cannot speak"),
        ({"model": "cloning", "voice": str(PI)}, "voice must be one of ref_a, ref_b"),
        ({"model": "cloning", "voice": "voices/ref_a.wav"}, "voice must be one of"),
        ({"voice": "emma"}, "voice must be one of voice"),  # a preset, which would be downloaded
    ],
)
def test_an_invalid_request_is_rejected_before_any_audio(server, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        create_speech(server, **fields)


def test_speech_that_the_models_own_limit_cuts_off_ends_in_an_incomplete_transfer(server, monkeypatch):
    problem = audiopy.Problem(1, 1, "token_limit", "cut off")
    constant_problems = property(lambda _: (problem,), lambda *_: None)
    monkeypatch.setattr("audiopy.tts.SpeechStream.problems", constant_problems, raising=False)
    fields, parts = {"input": "Hi.", "response_format": "pcm", "max_tokens": 0}, []

    with (
        server.http.stream("POST", "/v1/audio/speech", json=fields) as response,
        pytest.raises(Exception, match="incomplete chunked read"),
    ):
        parts.extend(response.iter_bytes())

    assert response.status_code == 200
    assert b"".join(parts)


def test_a_deleted_voice_does_not_expose_its_path(vibevoice, tmp_path, caplog):
    voice = shutil.copy(vibevoice / "realtime" / "voice.pt", tmp_path / "anna.pt")
    with run_server(load_test_model(vibevoice / "realtime", str(voice))) as server:
        voice.unlink()
        with pytest.raises(openai.InternalServerError) as raised:
            create_speech(server, voice="anna")

    assert str(tmp_path) not in raised.value.response.text
    assert str(voice) in caplog.text
