"""Compares whisper-tiny's features, logits and text with those of transformers."""

import numpy as np
import pytest

import audiopy
from audiopy.backend import Backend, list_instruction_sets
from audiopy.generation import Prompt
from audiopy_whisper.features import FeatureExtractor
from generation.runner_support import compute_logits, run_decode_step, run_prefill
from support import ROOT, compute_relative_error
from whisper.runner_factory import create_runner, load_tiny_weights

REFERENCE = np.load(ROOT / "tests" / "data" / "whisper" / "tiny.npz")
SAMPLES = REFERENCE["pcm"] / np.float32(32768)
FEATURES = FeatureExtractor(80, 3000)(SAMPLES)


def test_the_spectrogram_matches():
    np.testing.assert_allclose(FEATURES[::7], REFERENCE["features"], atol=1e-4)


@pytest.mark.parametrize(
    ("precision", "settings", "tolerance"),
    [
        ("float", {"kernels": False, "float32_cache": True}, 1e-5),
        ("float", {}, 5e-4),
        *(("int8", {"instruction_set": name}, 0.03) for name in list_instruction_sets()),
    ],
    ids=str,
)
def test_the_logits_match(precision, settings, tolerance):
    runner = create_runner(load_tiny_weights(precision), Backend(2, **settings), [FEATURES])
    ids = REFERENCE["ids"].tolist()

    logits = compute_logits(runner, Prompt(ids[:1]), ids[1:])

    assert compute_relative_error(logits[:, ::23], REFERENCE["logits"]) < tolerance
    np.testing.assert_array_equal(logits.argmax(axis=1), REFERENCE["best"])


@pytest.mark.parametrize("settings", [{}, {"float32_cache": True}], ids=str)
def test_a_copied_sequence_continues_as_its_source_does(settings):
    runner, ids = (
        create_runner(load_tiny_weights("int8"), Backend(2, **settings), [FEATURES]),
        REFERENCE["ids"].tolist(),
    )
    _, destination, source = (runner.acquire_slot() for _ in range(3))
    run_prefill(runner, source, Prompt(ids))

    runner.slots.copy(source, destination, len(ids))

    np.testing.assert_allclose(*run_decode_step(runner, [destination, source], [11, 11]), atol=1e-4)


@pytest.mark.parametrize("precision", ["int8", "float"])
def test_the_text_is_that_of_transformers(tiny, tokens, precision):
    model = tiny if precision == "int8" else audiopy.load("whisper-tiny", precision=precision)

    transcript = model.transcribe((SAMPLES, 16_000), language="en")

    assert transcript.text == tokens.text.decode(REFERENCE["ids"].tolist()).strip() == "3, 1, 4, 1, 5, 9."
