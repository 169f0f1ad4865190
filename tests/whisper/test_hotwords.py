import numpy as np

from support import PI

TERMS = ["Montfichet", "Boolooroo", "Harper Valley"]


def test_hotwords_and_the_initial_prompt_share_the_prompt(tiny, tokens):
    options = {"language": "en", "max_tokens": 1, "loop_guard": False}

    transcript = tiny.transcribe(PI, hotwords=TERMS, initial_prompt="Digits follow.", **options)

    prompt_ids = tokens.text.encode(" Montfichet, Boolooroo, Harper Valley. Digits follow.")
    assert transcript.metrics.prompt_tokens == len(tokens.build_prompt("en", False, prompt_ids))


def test_hotwords_add_no_text_to_non_speech(tiny):
    tone = 0.1 * np.sin(880 * np.pi * np.arange(32_000) / 16_000), 16_000
    options = {"language": "en", "audio_chunk_mode": "none", "max_tokens": 30}

    assert (
        tiny.transcribe(tone, hotwords=TERMS, hotword_bias=20, **options).text == tiny.transcribe(tone, **options).text
    )
