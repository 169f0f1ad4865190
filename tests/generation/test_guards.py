import numpy as np
import pytest

from audiopy import OptionError
from audiopy.generation import (
    Finish,
    GenerationRequest,
    Prompt,
    Stage,
    create_hotword_processors,
    generate_tokens,
    run_steps,
    run_unbatched,
)
from audiopy.generation.repetition import detect_repetition


class RepeatingRunner:
    """A fake runner whose greedy token is always 7."""

    head = None

    def prefill(self, slot, prompt, output):
        return run_unbatched(Stage.PREFILL, lambda: 7)

    def decode_step(self, slots, tokens, output):
        return run_unbatched(Stage.DECODE, lambda: [7] * len(slots))


@pytest.mark.parametrize(("is_enabled", "expected"), [(True, (Finish.LOOP, 48)), (False, (Finish.TOKEN_LIMIT, 100))])
def test_a_repetition_ends_a_request_only_with_stops_on_repetition(is_enabled, expected):
    request = GenerationRequest(Prompt([1]), 100, [0], stops_on_repetition=is_enabled)

    hypothesis = run_steps(generate_tokens(RepeatingRunner(), 0, request))

    assert (hypothesis.finish, len(hypothesis.tokens)) == expected


def test_many_periods_are_a_repetition_and_a_few_are_not(rng):
    for period in (1, 2, 5, 13, 60):
        prefix, phrase = rng.integers(0, 999, 70).tolist(), rng.integers(0, 999, period).tolist()

        assert detect_repetition(prefix + phrase * max(4, 50 // period + 1))
        assert not detect_repetition(prefix + phrase * max(3, 40 // period))


def compute_biases(hotwords, generated_text):
    (processor,) = create_hotword_processors(hotwords, 4, lambda text: list(text.encode()))
    logits = np.zeros(256, np.float32)
    processor(list(generated_text.encode()), logits)
    return {chr(token): logits[token] for token in np.flatnonzero(logits)}


def test_a_hotword_is_biased_along_its_tokens():
    assert compute_biases("ab, ac", "x") == {" ": 2, "a": 2, "A": 2}
    assert compute_biases("ab, ac", "x A") == {" ": 2, "a": 2, "A": 2, "b": 4, "c": 4}


@pytest.mark.parametrize("hotwords", ["\ufeffab\r\né f\r\n", " ab ; e\u0301\xa0 f,,ab"])
def test_a_list_of_hotwords_is_normalized(hotwords):
    assert all(compute_biases(hotwords, text) == compute_biases("ab,é f", text) for text in ("", "a", "é", "é "))


def test_the_same_terms_make_equal_processors_so_that_their_chunks_can_share_a_call():
    first, again, other = (
        create_hotword_processors(terms, 5, lambda text: list(text.encode())) for terms in ("a, b", "b;a", "a")
    )

    assert first == again != other


def test_no_hotwords_make_no_processor_and_an_overlong_hotword_is_rejected():
    assert create_hotword_processors(" , ", 5, None) == ()
    with pytest.raises(OptionError, match="commas"):
        create_hotword_processors("word " * 99, 5, None)
