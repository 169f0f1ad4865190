"""Parakeet's real weights, which are 2.5 GB."""

import json
import re

import jiwer
import numpy as np
import pytest
import soundfile

import audiopy
from audiopy.backend import Backend
from audiopy.registry import check_family
from audiopy_parakeet import audiopy_families
from cli_support import run_cli
from parakeet.session_support import decode_tokens, load_weights
from support import PI, ROOT, SHARED

pytestmark = pytest.mark.slow
needs_speech = pytest.mark.skipif(not (SHARED / "speech").is_dir(), reason="needs the recordings in shared/speech")
# The id, frame and duration of each token that transformers 5.27 decodes in float32.
EXPECTED_TOKENS = json.loads((ROOT / "tests" / "data" / "parakeet_tokens.json").read_text())


@pytest.fixture(scope="module")
def model():
    with audiopy.load("parakeet") as loaded:
        yield loaded


def test_family_conforms():
    check_family(audiopy_families()[0], "parakeet", PI, word_timestamps=True)


def test_auto_is_the_default_and_names_the_model_and_the_language():
    result = json.loads(run_cli("transcribe", PI, "--format", "json", offline=False).stdout)

    assert (result["model"], result["language"], result["segments"][0]["model"]) == ("auto", "en", "parakeet")


def test_words_have_times_and_probabilities(model):
    transcript = model.transcribe(PI, word_timestamps=True)

    words = [word for segment in transcript.segments for word in segment.words]
    assert re.fullmatch(r"(?i)three\W+one\W+four\W+one\W+five\W+nine\W*", transcript.text)
    assert len(words) == 6
    assert all(0 <= word.start < word.end <= transcript.duration and 0 < word.probability <= 1 for word in words)


@needs_speech
def test_float_tokens_frames_and_durations_equal_those_of_transformers():
    session = load_weights("parakeet", "float").session(Backend(2))

    for name, expected in EXPECTED_TOKENS.items():
        tokens = decode_tokens(session, soundfile.read(SHARED / "speech" / name, dtype="float32")[0])
        assert [[token.id, token.start, token.stop - token.start] for token in tokens] == expected, name


@needs_speech
def test_int8_words_are_those_of_float_and_do_not_depend_on_the_batch(model):
    paths, pieces = [SHARED / "speech" / name for name in EXPECTED_TOKENS], load_weights("parakeet").tokenizer.pieces
    float_texts = ["".join(pieces[token_id] for token_id, _, _ in tokens) for tokens in EXPECTED_TOKENS.values()]

    batched = model.transcribe_many(paths, audio_chunk_mode="none", word_timestamps=True)

    normalize = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.ReduceToListOfListOfWords()])
    assert jiwer.wer(float_texts, [transcript.text for transcript in batched], normalize, normalize) < 0.01
    for path, transcript in list(zip(paths, batched, strict=True))[::5]:
        assert model.transcribe(path, audio_chunk_mode="none", word_timestamps=True).segments == transcript.segments


@needs_speech
def test_auto_transcribes_two_languages_within_one_chunk():
    names = "en/6930-75918-0000.flac", "es/fleurs-es-002.flac"
    samples = np.concatenate([soundfile.read(SHARED / "speech" / name, dtype="float32")[0] for name in names])

    transcript = audiopy.load().transcribe((samples, 16_000))

    assert re.fullmatch(r"Concorde? returned .* tents\W+Fue tanta .* San Pedro\W*", transcript.text)
    assert [(s.language, s.model) for s in transcript.segments] == [("en", "parakeet"), ("es", "parakeet")]


@needs_speech
def test_unsupported_language_is_reported(model):
    (path, *_) = sorted((SHARED / "speech" / "ja").iterdir())

    assert {problem.reason for problem in model.transcribe(path).problems} & {"unreliable_text", "no_text"}
