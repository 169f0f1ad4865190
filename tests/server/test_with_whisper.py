"""The fields that the digits model lacks, through OpenAI's client."""

import openai
import pytest
import srt
import webvtt

from server_support import load_test_model, run_server
from support import DIGITS, PI, PI_TEXT

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI is retiring its translation model


@pytest.fixture(scope="module")
def served_whisper():
    return load_test_model("whisper-tiny")


@pytest.fixture(scope="module")
def whisper(served_whisper):
    with run_server(served_whisper) as handle:
        yield handle


def test_prompts_keywords_and_languages_become_the_models_options(server, served_whisper):
    digits, whisper = load_test_model(DIGITS), served_whisper

    assert digits.resolve_options({"prompt": "pi", "keywords": ["a", "b"]})["context"] == "pi"
    assert digits.resolve_options({"keywords": ["a", "b"]})["hotwords"] == "a,b"
    assert whisper.resolve_options({"prompt": "pi"})["initial_prompt"] == "pi"
    assert [whisper.resolve_options({"languages": codes})["language"] for codes in (["de"], ["de", "fr"])] == [
        "de",
        "auto",
    ]
    assert server.transcribe(PI, keywords=["nine", "four"], prompt="").text == PI_TEXT


def test_word_times_and_the_language(whisper):
    fields = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}

    response = whisper.transcribe(PI, **fields)

    assert response.language == "en"
    assert "".join(word.word for word in response.words) == response.text.replace(" ", "") != ""
    times = [time for word in response.words for time in (word.start, word.end)]
    assert [0, *times, response.duration] == sorted([0, *times, response.duration])
    assert whisper.transcribe(PI, language="de", **fields).language == "de"


def test_translations_in_every_format(whisper, served_whisper):
    def request_translation(name):
        create = whisper.openai.audio.translations.create
        return create(file=PI, model="whisper-1", response_format=name, extra_body={"language": "ja"})

    model = served_whisper.model
    expected = model.transcribe(PI, language="ja", translate=True).text

    assert expected != model.transcribe(PI, language="ja").text
    assert request_translation("json").text == request_translation("text").strip() == expected
    assert (request_translation("verbose_json").language, request_translation("verbose_json").text) == (
        "english",
        expected,
    )
    assert " ".join(cue.content for cue in srt.parse(request_translation("srt"))).split() == expected.split()
    assert " ".join(cue.text for cue in webvtt.from_string(request_translation("vtt"))).split() == expected.split()


def test_a_request_cannot_change_the_precision(whisper):
    with pytest.raises(openai.BadRequestError, match="loaded with precision=int8") as raised:
        whisper.transcribe(PI, extra_body={"precision": "float"})

    assert raised.value.param == "precision"


def test_an_unknown_language_is_named_in_param(whisper):
    with pytest.raises(openai.BadRequestError, match="Klingon") as raised:
        whisper.transcribe(PI, language="Klingon")

    assert raised.value.param == "language"


def test_a_default_precision_is_applied_on_load_to_the_models_that_have_it():
    digits, whisper = (load_test_model(model, precision="float") for model in (DIGITS, "whisper-tiny"))

    assert "precision" not in digits.resolve_options({})
    assert whisper.model.spec.options["precision"].default == "float"
    assert whisper.resolve_options({"precision": "float"}) == whisper.resolve_options({})
