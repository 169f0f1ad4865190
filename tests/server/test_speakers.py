"""diarized_json and known speakers, with a diarizer whose speakers are predefined."""

import base64

import numpy as np
import openai
import pytest
import soundfile
from openai.types.audio import TranscriptionDiarized

from audiopy.server.models import ServedRecognizer
from diarization_support import FakeDiarizer, load_digits
from server_support import encode_audio_file, run_server
from support import CLIPS, PI

FIRST, SECOND = (soundfile.read(path, dtype="float32")[0] for path in list(CLIPS)[:2])
CHANGE_SECONDS, TEXTS = soundfile.info(PI).duration, list(CLIPS.values())[:2]
DIALOGUE = encode_audio_file(np.concatenate([FIRST, SECOND]), soundfile.info(PI).samplerate)
REFERENCE = "data:audio/wav;base64," + base64.b64encode(encode_audio_file(SECOND)).decode()


@pytest.fixture(scope="module")
def server():
    with load_digits(FakeDiarizer([(0, CHANGE_SECONDS)], [(CHANGE_SECONDS, 20)])) as model:
        configured = ServedRecognizer("configured", model, {"diarization_model": "directory"})
        with run_server(configured, ServedRecognizer("plain", model, {})) as handle:
            yield handle


def test_diarized_json_has_openais_schema_whole_and_streamed(server):
    fields = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json", "chunking_strategy": "auto"}

    response = TranscriptionDiarized.model_validate(server.transcribe(DIALOGUE, **fields).to_dict())
    events = [event for event in server.transcribe(DIALOGUE, stream=True, **fields) if event.type.endswith("segment")]

    assert [(segment.speaker, segment.text) for segment in response.segments] == [("1", TEXTS[0]), ("2", TEXTS[1])]
    assert [event.to_dict() for event in events] == [segment.to_dict() for segment in response.segments]


def test_speakers_are_named_by_reference_and_by_label(server):
    known = {"known_speaker_names": ["Bob"], "known_speaker_references": [REFERENCE]}
    assert len(REFERENCE) > 100_000  # the limit of other fields

    response = server.transcribe(
        DIALOGUE, response_format="diarized_json", extra_body={"speaker_names": "1=Ann"}, **known
    )

    assert [segment.speaker for segment in response.segments] == ["Ann", "Bob"]


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"diarization_model": "demo"}, "diarization_model", "does not take"),
        ({"speaker_voices": f"Ann={PI}"}, "speaker_voices", "does not take"),
        ({"known_speaker_names": ["Ann"]}, "known_speaker_names", "a different name for each"),
        ({"known_speaker_names": ["Ann"], "known_speaker_references": [str(PI)]}, "known_speaker_references", "URL"),
        (
            {"known_speaker_names": ["Ann"], "known_speaker_references": ["data:audio/wav;base64,AAAA"]},
            "known_speaker_references",
            "the voice of Ann",
        ),
        ({"prompt": "a" * 100_001}, None, "the field prompt is longer"),
        ({"model": "plain", "response_format": "diarized_json"}, "response_format", "--diarization-model"),
        ({"model": "plain", "num_speakers": 2}, "diarize", "--diarization-model"),
    ],
)
def test_a_request_cannot_name_a_path_start_a_download_or_have_invalid_references(server, fields, param, message):
    with pytest.raises(openai.BadRequestError, match=message) as raised:
        server.transcribe(PI, extra_body=fields)

    assert raised.value.param == param


def test_a_live_session_cannot_diarize(server):
    with server.openai.realtime.connect(model="configured", websocket_connection_options={"proxy": None}) as connection:
        connection.session.update(
            session={"type": "transcription", "audio": {"input": {"transcription": {"diarize": True}}}}
        )
        connection.input_audio_buffer.append(audio=base64.b64encode(bytes(4800)).decode())
        connection.input_audio_buffer.commit()
        error = next(event.error for event in connection if event.type == "error")

    assert (error.param, "live audio" in error.message) == ("diarize", True)
