import numpy as np
import pytest

from asr_support import PI_SAMPLES, FakeRecognizer, build_result
from audiopy.asr.prompts import build_conditioning
from audiopy.generation import create_hotword_processors
from audiopy.tasks import ChunkInput

TERMS = "Siobhan, Montfichet, Harper Valley, Stuteley"
SENTENCE = "We met Siobhan at the station on Monday morning."


def tokenize_bytes(text):
    return list(text.encode())


def create_conditioning(hotwords, initial_prompt, max_tokens, biased_terms=None):
    processors = create_hotword_processors(biased_terms or hotwords, 4, tokenize_bytes)
    options = {"hotwords": hotwords, "initial_prompt": initial_prompt}
    return build_conditioning(ChunkInput(PI_SAMPLES, options, processors, None, None), tokenize_bytes, max_tokens)


@pytest.mark.parametrize(
    ("hotwords", "initial_prompt", "max_tokens", "expected"),
    [
        ("", " ", 20, ""),
        ("Zoe;\r\n Ada  Li,Zoe,", "", 20, " Zoe, Ada Li."),
        ("Zoe", "Hello.", 20, " Zoe. Hello."),
        ("Zoe, Ada, Montfichet, Al", "", 20, " Zoe, Ada."),
        ("Zoe, Ada, Bob, Eve", "Hi.", 20, " Zoe, Ada, Bob. Hi."),
        ("Zoe, Ada, Bob, Eve", SENTENCE, 20, " Zoe, Ada.y morning."),
        ("", SENTENCE, 20, "n on Monday morning."),
        ("Montfichet", "", 5, ""),
    ],
)
def test_the_prompt_has_the_first_terms_and_the_end_of_the_text(hotwords, initial_prompt, max_tokens, expected):
    assert bytes(create_conditioning(hotwords, initial_prompt, max_tokens).prompt_ids).decode() == expected


@pytest.mark.parametrize(("text", "expected"), [("", {" ": 2, "M": 2}), ("Z", {" ": 2, "M": 2, "o": 4})])
def test_only_terms_outside_the_prompt_have_a_bias_on_their_first_token(text, expected):
    (processor,) = create_conditioning("Zoe, Montfichet", "", 10).logits_processors

    processor(tokenize_bytes(text), logits := np.zeros(128, np.float32))

    assert {chr(token): logits[token] for token in np.flatnonzero(logits)} == expected


def test_a_retry_without_hotwords_has_no_bias():
    assert create_conditioning("", "", 20, biased_terms=TERMS) == ([], [])


@pytest.mark.parametrize(
    ("prompted_text", "unprompted_text", "no_speech_probability", "expected"),
    [
        (SENTENCE, None, 0.0, SENTENCE),
        ("Montfichet.", "Mont Fisher.", 0.0, "Montfichet."),
        ("Montfichet.", "Thank you.", 0.0, "Thank you."),
        (f"{SENTENCE} {TERMS}", SENTENCE, 0.0, SENTENCE),
        ("", SENTENCE, 0.0, SENTENCE),
        ("Stuteley and Siobhan.", "", 0.5, ""),
        (SENTENCE, SENTENCE.replace("Siobhan", "Shivon"), 0.5, SENTENCE),
    ],
    ids=["term in speech", "isolated term", "term not spoken", "list copied", "skipped", "non-speech", "noisy speech"],
)
def test_hotwords_stay_only_where_they_are_spoken(prompted_text, unprompted_text, no_speech_probability, expected):
    def get_result(duration, options):
        text = prompted_text if options["hotwords"] else unprompted_text
        return build_result(text, duration, no_speech_probability=no_speech_probability)

    recognizer = FakeRecognizer(get_result)

    assert recognizer.transcribe(PI_SAMPLES, hotwords=TERMS).text == expected
    assert [options["hotwords"] for options in recognizer.options][1:2] == ([] if unprompted_text is None else [""])
