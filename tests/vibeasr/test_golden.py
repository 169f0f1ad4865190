"""Features, prompts and logits against two other implementations. tests/data/README.md has the tolerances."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

import audiopy
from audiopy.audio import normalize_loudness
from audiopy.backend import Backend
from audiopy.formats.gguf_file import GgufFile
from audiopy.generation import DecoderRunner
from audiopy.modules import EncoderStreams
from audiopy.modules.convnext import StreamState, run_layers
from audiopy_vibeasr.model import VibeAsr
from audiopy_vibeasr.session import build_suffix_ids, read_chat_template
from generation.runner_support import compute_logits
from support import GOLDEN, compute_relative_error, resolve_package

CASES = json.loads((GOLDEN / "cases.json").read_text())["cases"]
BRANCHES = ("acoustic", "semantic")
for_each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
for_each_clip = pytest.mark.parametrize("clip", ["ragged", "whole"])


@pytest.fixture(scope="module")
def model():
    return VibeAsr(resolve_package(GOLDEN / "model"))


def read_clip(clip):
    return normalize_loudness(soundfile.read(GOLDEN / f"{clip}.wav", dtype="float32")[0], -25)


def encode_clip(model, backend, clip, branch):
    samples, streams = read_clip(clip), EncoderStreams([model.branches[branch]], backend)
    return np.vstack([embeddings for (embeddings,) in streams.encode(samples[: len(samples) // 3200 * 3200])])


def build_prompt(model, case, embeddings):
    suffix_ids = build_suffix_ids(model.chat, len(read_clip(case["clip"])), case["format"], case["context"])
    return model.chat.build_prompt(embeddings, suffix_ids)


def compute_logits_error(model, backend, case, embeddings, expected_name):
    arrays, runner = np.load(GOLDEN / case["arrays"]), DecoderRunner(model.decoder, backend)
    expected = arrays[expected_name]
    actual = compute_logits(runner, build_prompt(model, case, embeddings), arrays["tokens"][: len(expected) - 1])
    return compute_relative_error(actual, expected)


def load_upstream_embeddings(case):
    arrays = np.load(GOLDEN / f"{case['clip']}.features.npz")
    return np.float32(arrays["upstream_acoustic"] + arrays["upstream_semantic"])


@for_each_clip
@pytest.mark.parametrize("branch", BRANCHES)
def test_float_features(model, reference_backend, clip, branch):
    expected = np.load(GOLDEN / f"{clip}.features.npz")[f"float_{branch}"]

    assert compute_relative_error(encode_clip(model, reference_backend, clip, branch), expected) < 0.001


@for_each_clip
@pytest.mark.parametrize("branch", BRANCHES)
def test_int8_features(model, backend, clip, branch):
    arrays, actual = np.load(GOLDEN / f"{clip}.features.npz"), encode_clip(model, backend, clip, branch)
    upstream = arrays[f"upstream_{branch}"]

    assert compute_relative_error(actual, arrays[f"float_{branch}"]) < 0.04
    assert np.vdot(actual, upstream) / np.linalg.norm(actual) / np.linalg.norm(upstream) > 0.9


@for_each_case
def test_prompt_ids(model, case):
    assert build_prompt(model, case, load_upstream_embeddings(case)).ids == list(
        np.load(GOLDEN / case["arrays"])["prompt_ids"]
    )


@for_each_case
def test_float_decoder_logits(model, reference_backend, case):
    assert (
        compute_logits_error(
            model, reference_backend, case, load_upstream_embeddings(case), "float_logits_on_upstream_features"
        )
        < 0.003
    )


@for_each_case
def test_int8_decoder_logits(model, backend, case):
    assert compute_logits_error(model, backend, case, load_upstream_embeddings(case), "upstream_logits_no_gap") < 0.03


@for_each_case
def test_int8_logits_from_audio(model, backend, case):
    embeddings = sum(encode_clip(model, backend, case["clip"], branch) for branch in BRANCHES)

    assert compute_logits_error(model, backend, case, embeddings, "float_logits") < 0.035


@for_each_case
def test_completions(isa, monkeypatch, case):
    monkeypatch.setenv("AUDIOPY_ISA", isa)
    options = {"output_format": case["format"], "context": case["context"]}

    transcript = audiopy.load(GOLDEN / "model").transcribe(GOLDEN / f"{case['clip']}.wav", **options)

    assert transcript.metrics.generated_tokens == len(np.load(GOLDEN / case["arrays"])["tokens"])
    if case["format"] == "json":
        (expected,) = json.loads(case["reply"])
        assert transcript.segments == (audiopy.Segment(expected["Start"], expected["End"], expected["Content"], "0"),)
    else:
        assert transcript.text == case["reply"]


def test_a_long_recording_gives_the_same_features_in_passes_as_at_once(model, backend):
    (encoder, connector), samples = model.branches["acoustic"], np.tile(read_clip("whole"), 7)
    state = StreamState()
    encode_whole = backend.compile(lambda x: connector(run_layers(encoder.layers, x, state)))
    streams = EncoderStreams([(encoder, connector)], backend)
    list(streams.encode(read_clip("ragged")))  # its convolution states must be reset

    passes = [embeddings for (embeddings,) in streams.encode(samples)]

    assert len(passes) > 1
    np.testing.assert_array_equal(np.vstack(passes), encode_whole(samples[:, None]))


def test_interleaved_recordings_do_not_affect_each_other(model, monkeypatch):
    monkeypatch.setattr("audiopy.modules.encoder_stream._LATE_FRAMES", 12)  # so that short clips take several passes
    streams = EncoderStreams(list(model.branches.values()), Backend(2))
    recordings = [np.resize(read_clip(clip), 30 * 3200) for clip in ("whole", "ragged")]
    expected = [list(streams.encode(samples)) for samples in recordings]

    interleaved = list(zip(*map(streams.encode, recordings), strict=True))

    assert len(interleaved) == 3
    for actual_passes, expected_passes in zip(zip(*interleaved, strict=True), expected, strict=True):
        np.testing.assert_array_equal(np.hstack(actual_passes), np.hstack(expected_passes))


@pytest.mark.skipif("AUDIOPY_QWEN2_VOCAB" not in os.environ, reason="AUDIOPY_QWEN2_VOCAB names no vocabulary")
def test_prompts_under_the_real_vocabulary():
    chat = read_chat_template(GgufFile(Path(os.environ["AUDIOPY_QWEN2_VOCAB"])), 151_936)

    for case in json.loads((GOLDEN / "prompts_full_vocab.json").read_text(encoding="utf-8")):
        suffix_ids = build_suffix_ids(chat, case["samples"], case["format"], case["context"])
        prompt = chat.build_prompt(np.zeros((case["frames"], 1)), suffix_ids)
        assert prompt.ids == [*case["before"], *[151_648] * case["frames"], *case["after"]]
    assert chat.assistant_header == [151_644, 77_091, 198]
