"""The families' reference outputs on a device, within the tolerances that hold for our kernels."""

import numpy as np
import pytest

import audiopy
from audiopy.generation import Prompt
from generation.runner_support import append_tokens, run_prefill
from support import CLIPS, DIGITS, GOLDEN, PI, PI_TEXT, compute_relative_error
from vibeasr import test_golden as vibeasr
from vibevoice import test_golden as vibevoice_golden
from whisper.runner_factory import create_runner, load_tiny_weights
from whisper.test_reference import FEATURES, REFERENCE, SAMPLES

model, eight_bit_paths = vibeasr.model, vibevoice_golden.eight_bit_paths


@pytest.fixture
def backend(portable):
    return portable


test_vibeasr_features = vibeasr.test_int8_features
test_vibeasr_decoder_logits = vibeasr.test_int8_decoder_logits
test_vibeasr_logits_from_audio = vibeasr.test_int8_logits_from_audio
test_vibevoice_realtime_stages = vibevoice_golden.test_each_realtime_stage_at_eight_bits
test_vibevoice_cloning_stages = vibevoice_golden.test_each_cloning_stage_at_eight_bits
test_vibevoice_asr_stages = vibevoice_golden.test_each_asr_stage_at_eight_bits


def test_vibevoice_checkpoints_run_unconverted(vibevoice, portable):
    unconverted = {name: vibevoice / name for name in vibevoice_golden.CASES}

    vibevoice_golden.test_each_realtime_stage_at_eight_bits(vibevoice, unconverted, portable, "realtime", "short")
    vibevoice_golden.test_each_cloning_stage_at_eight_bits(unconverted, portable, "single")
    vibevoice_golden.test_each_asr_stage_at_eight_bits(unconverted, portable)


@pytest.mark.parametrize(("variant", "voice"), [("realtime", "voice.pt"), ("tts", "ref_b.wav")])
def test_a_session_speaks_as_on_the_cpu_and_keeps_nothing_of_earlier_texts(vibevoice, device, variant, voice):
    on_device, on_cpu = (audiopy.load(vibevoice / variant, backend=name, threads=1) for name in (device.backend, "cpu"))

    def synthesize_text(model, text):
        return model.speak(text, voice=vibevoice / variant / voice, seed=1, max_tokens=2).samples

    synthesize_text(on_device, "One.")  # later prompts reuse its prefix, which changes their rounding
    first = synthesize_text(on_device, "Hello there.")
    synthesize_text(on_device, "Something else, and longer.")

    assert compute_relative_error(first, synthesize_text(on_cpu, "Hello there.")) < 0.05
    np.testing.assert_array_equal(synthesize_text(on_device, "Hello there."), first)


@pytest.mark.slow
def test_vibeasr_completions(device):
    loaded = audiopy.load(GOLDEN / "model", backend=device.backend, threads=1)

    for case in vibeasr.CASES:
        actual = loaded.transcribe(
            GOLDEN / f"{case['clip']}.wav", output_format=case["format"], context=case["context"]
        )

        assert actual.metrics.generated_tokens == len(np.load(GOLDEN / case["arrays"])["tokens"])
        assert actual.text == case["reply"] if case["format"] == "text" else f'"{actual.text}"' in case["reply"]


@pytest.mark.slow
def test_the_digits_model_transcribes_clips_alone_and_together(device):
    digits = audiopy.load(DIGITS, backend=device.backend, threads=1)

    assert digits.device is device
    assert digits.transcribe(PI).text == PI_TEXT
    assert [transcript.text for transcript in digits.transcribe_many(list(CLIPS))] == list(CLIPS.values())


def test_whisper_logits_also_after_a_slot_copy(portable):
    runner, ids = create_runner(load_tiny_weights("int8"), portable, [None, FEATURES]), REFERENCE["ids"].tolist()
    destination, _, source = (runner.acquire_slot(encoder_slot=1) for _ in range(3))

    logits = [run_prefill(runner, source, Prompt(ids[:1])), *append_tokens(runner, source, ids[1:5])]
    runner.slots.copy(source, destination, 5)
    logits = np.stack([*logits, *append_tokens(runner, destination, ids[5:])])

    assert compute_relative_error(logits[:, ::23], REFERENCE["logits"]) < 0.03
    np.testing.assert_array_equal(logits.argmax(axis=1), REFERENCE["best"])


def test_whisper_searches_and_times_words_as_on_the_cpu(device):
    options = {"language": "en", "beam_size": 3, "word_timestamps": True}

    actual, expected = (
        audiopy.load("whisper-tiny", backend=backend, threads=1).transcribe((SAMPLES, 16_000), **options)
        for backend in (device.backend, "cpu")
    )

    assert actual.text == expected.text == "3, 1, 4, 1, 5, 9."
    starts = ([word.start for segment in one.segments for word in segment.words] for one in (actual, expected))
    np.testing.assert_allclose(*starts, atol=0.05)
