"""/v1/audio/transcriptions, through OpenAI's client."""

import io

import numpy as np
import openai
import pytest
import soundfile
import srt
import webvtt

from server_support import concatenate_clips, encode_audio_file
from support import CLIPS, PI, PI_TEXT

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI is retiring its translation model
ALL_TEXT = " ".join(CLIPS.values())


@pytest.mark.parametrize("model", ["digits", "whisper-1", "gpt-4o-transcribe"])
def test_json_has_the_text_and_the_usage(server, model):
    response = server.transcribe(PI, model, temperature=0, chunking_strategy="auto")

    assert response.text == PI_TEXT
    assert response.usage.seconds == pytest.approx(soundfile.info(PI).duration, abs=1e-3)


def test_text_and_subtitles_contain_the_same_words(server):
    file = encode_audio_file(concatenate_clips())

    text, as_srt, as_vtt = (server.transcribe(file, response_format=name) for name in ("text", "srt", "vtt"))

    assert text == ALL_TEXT + "\n"
    assert [cue.content for cue in srt.parse(as_srt)] == list(CLIPS.values())
    assert [cue.text for cue in webvtt.from_string(as_vtt)] == list(CLIPS.values())


def test_verbose_json_has_the_times_of_the_python_call(server, digits):
    file = encode_audio_file(concatenate_clips())
    expected = digits.transcribe(io.BytesIO(file))

    response = server.transcribe(file, response_format="verbose_json", timestamp_granularities=["segment"])

    assert (response.text, response.duration) == (ALL_TEXT, round(expected.duration, 3))
    assert [(segment.id, segment.start, segment.end, segment.text) for segment in response.segments] == [
        (index, round(segment.start, 3), round(segment.end, 3), segment.text)
        for index, segment in enumerate(expected.segments)
    ]


def test_streamed_deltas_add_up_to_the_text(server):
    *deltas, done_event = server.transcribe(encode_audio_file(concatenate_clips()), stream=True)

    assert [event.type for event in (*deltas, done_event)] == ["transcript.text.delta"] * 3 + ["transcript.text.done"]
    assert "".join(event.delta for event in deltas) == done_event.text == ALL_TEXT


def test_the_final_event_has_the_fields_of_the_response_format(server):
    *_, subtitled = server.transcribe(PI, stream=True, response_format="srt")
    *_, verbose = server.transcribe(PI, stream=True, response_format="verbose_json")

    assert subtitled.subtitles == {name: server.transcribe(PI, response_format=name) for name in ("srt", "vtt")}
    assert [segment["text"] for segment in verbose.segments] == [PI_TEXT]


def test_invalid_samples_in_a_stream_are_a_problem_of_its_last_event(server):
    samples = np.append(concatenate_clips(repeat_count=6), np.float32([np.nan] * 100))
    file = io.BytesIO()
    soundfile.write(file, samples, 24_000, "FLOAT", format="WAV")

    first, *_, last = server.transcribe(file.getvalue(), stream=True)

    assert first.delta == PI_TEXT
    assert ["NaN" in problem["message"] for problem in last.problems] == [True]


def test_diarized_json_names_the_speakers(server):
    left, right = np.zeros((2, 6 * 24_000), np.float32)
    left[: 4 * 24_000], right[:] = (
        concatenate_clips()[: 4 * 24_000],
        np.roll(concatenate_clips(), 2 * 24_000)[: len(right)],
    )
    fields = {"response_format": "diarized_json", "extra_body": {"split_channels": True}}
    file = encode_audio_file(np.stack([left, right], axis=1))

    segments = server.transcribe(file, **fields).segments
    turns = [event for event in server.transcribe(file, stream=True, **fields) if event.type.endswith("segment")]

    assert [segment.text for segment in segments] == [PI_TEXT] * 2
    assert len({segment.speaker for segment in segments}) == 2
    assert [turn.to_dict() for turn in turns] == [segment.to_dict() for segment in segments]


def test_a_token_limit_is_reported(server):
    create = server.openai.audio.transcriptions.with_raw_response.create

    response = create(file=PI, model="digits", extra_body={"max_tokens": 2, "loop_guard": False})

    assert response.parse().truncated
    assert response.parse().problems[0]["reason"] == "token_limit"
    assert response.headers["audiopy-truncated"] == "true"


def test_a_truncated_file_is_reported_and_logged(server, caplog):
    samples = concatenate_clips()
    file = encode_audio_file(samples)[:300_000]
    warning = "the upload: the file is cut off"

    response = server.openai.audio.transcriptions.with_raw_response.create(file=file, model="digits")
    *_, done_event = server.transcribe(file, stream=True)

    assert response.parse().text == PI_TEXT
    assert all(
        warning in text
        for text in (response.parse().warnings[0], done_event.warnings[0], response.headers["audiopy-warnings"])
    )
    for body in (response.parse(), done_event):
        (problem,) = body.problems
        assert (body.truncated, problem["reason"]) == (True, "corrupt_audio")
        assert (problem["start"], problem["end"]) == pytest.approx((6.249, len(samples) / 24_000), abs=1e-3)
        assert body.warnings == [f"the upload: {problem['message']}"]
    assert response.headers["audiopy-truncated"] == "true"
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", done_event.warnings[0])
    ] * 2
    assert not {"warnings", "problems", "truncated"} & server.transcribe(PI).to_dict().keys()


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"response_format": "doc"}, "response_format", "verbose_json"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities", "cannot produce word timestamps"),
        ({"include": ["logprobs"]}, "include", "does not take include"),
        ({"temperature": -1}, "temperature", "temperature must be at least 0"),
        ({"model": "realtime"}, "model", "cannot transcribe"),
        ({"extra_body": {"cancel": 1}}, "cancel", "does not take cancel"),
    ],
)
def test_an_unsupported_parameter_is_rejected(server, fields, param, message):
    with pytest.raises(openai.BadRequestError, match=message) as raised:
        server.transcribe(PI, **fields)

    assert (raised.value.param, raised.value.type) == (param, "invalid_request_error")


def test_translation_is_rejected_if_the_model_lacks_it(server):
    with pytest.raises(openai.BadRequestError, match="digits cannot translate"):
        server.openai.audio.translations.create(file=PI, model="whisper-1")


def test_models_are_listed_without_their_paths(server):
    models = server.openai.models

    assert [(model.id, model.task) for model in models.list()] == [
        ("digits", "asr"),
        ("realtime", "tts"),
        ("cloning", "tts"),
    ]
    assert [models.retrieve(name).id for name in ("whisper-1", "tts-1", "cloning")] == ["digits", "realtime", "cloning"]
    assert models.retrieve("cloning").voices == ["ref_a", "ref_b"]
    with pytest.raises(openai.NotFoundError):
        models.retrieve("absent")


def test_a_model_without_a_language_option_ignores_the_field(server):
    assert server.transcribe(PI, language="en").text == PI_TEXT
