from itertools import chain

import numpy as np
import pytest
import soundfile

import audiopy
from support import PI


@pytest.mark.parametrize(
    ("completion", "warning"),
    [
        ('[{"Start":0,"End":1.5,"Speaker":0,"Content":"a"},{"Start":6,"End":7,"Speaker":1,"Content":"b"}]', None),
        ('[{"Start":0,"End":1.5,"Speaker":0,"Content":"a"} {"Start":6,"End":7,"Speaker":1,"Content":"b', "malformed"),
    ],
)
def test_the_recognizer_gives_segments_with_speakers_and_reports_malformed_output(
    vibevoice, monkeypatch, caplog, completion, warning
):
    model, speech = audiopy.load(vibevoice / "asr"), soundfile.read(PI)[0][:32_000]
    session = model._recognizer
    tokens = iter([*session.chat.assistant_header, *session.tokenize(completion), session.chat.stop_ids[0]])
    monkeypatch.setattr(session._runner, "forward", lambda requests: [next(tokens) for _ in requests])

    transcript = model.transcribe((np.concatenate([speech, np.zeros(64_000), speech]), 16_000))

    assert transcript.segments == (audiopy.Segment(0, 1.5, "a", "0"), audiopy.Segment(6, 7, "b", "1"))
    assert (warning in caplog.text) if warning else not caplog.records
    assert [problem.reason for problem in transcript.problems] == (["malformed_output"] if warning else [])


def test_speech_that_the_model_marks_as_silence_is_transcribed_again(vibevoice, monkeypatch):
    model, speech = audiopy.load(vibevoice / "asr"), soundfile.read(PI)[0]
    session = model._recognizer
    completions = [
        '[{"Start":0,"End":4,"Speaker":0,"Content":"a"},{"Start":4,"End":10,"Content":"[Silence]"}]',
        '[{"Start":0,"End":6,"Speaker":0,"Content":"bc"}]',
    ]
    chat = session.chat
    tokens = chain(*([*chat.assistant_header, *session.tokenize(text), chat.stop_ids[0]] for text in completions))
    monkeypatch.setattr(session._runner, "forward", lambda requests: [next(tokens) for _ in requests])

    transcript = model.transcribe((np.concatenate([speech, np.zeros(16_000), speech]), 16_000))

    assert (transcript.text, transcript.problems) == ("a bc", ())


def test_the_recognizer_gives_one_transcript_unless_asked_to_sample(vibevoice):
    model = audiopy.load(vibevoice / "asr")

    texts = [
        model.transcribe(PI, max_tokens=30, loop_guard=False, seed=seed, sample_encoder=sample_encoder).text
        for sample_encoder in (False, True)
        for seed in (1, 2)
    ]

    assert texts[0] == texts[1]
    assert texts[2] != texts[3]
