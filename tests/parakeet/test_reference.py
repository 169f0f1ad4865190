"""A tiny seeded checkpoint against the NumPy implementation."""

from itertools import pairwise

import numpy as np
import pytest

from audiopy.backend import Backend
from audiopy.backend.compiled import CompiledFunction
from audiopy.generation import ConformerRunner
from audiopy_parakeet.features import FeatureExtractor
from generation.runner_support import record_calls
from parakeet.numpy_parakeet import NumpyParakeet, extract_features
from parakeet.session_support import decode_tokens, load_weights
from parakeet.tiny_checkpoint import BLANK_ID, N_MELS, sample_tensors, write_checkpoint
from support import compute_relative_error, sample_normal


def create_encoder(model, backend, max_frames=100):
    return ConformerRunner(model.encoder, model.transducer.encoder_projector, max_frames, backend)


@pytest.mark.parametrize("sample_count", [320, 479, 48_017])
def test_features_match(rng, sample_count):
    samples = 0.1 * sample_normal(rng, sample_count)

    assert compute_relative_error(FeatureExtractor(N_MELS)(samples), extract_features(samples)) < 1e-4


def test_features_of_digital_silence_are_zeros():
    assert np.abs(FeatureExtractor(N_MELS)(np.zeros(16_000, np.float32))).max() < 1e-6


@pytest.mark.parametrize(("precision", "max_error"), [("float", 1e-5), ("int8", 0.03)])
def test_encoder_matches_at_every_length(checkpoint, tensors, backend, rng, precision, max_error):
    encoder, reference = create_encoder(load_weights(checkpoint, precision), backend), NumpyParakeet(tensors)

    for frame_count in (2, 9, 128, 129, 256, 257, 800, 61):
        features = sample_normal(rng, frame_count, N_MELS)
        assert compute_relative_error(encoder.encode(features), reference.encode(features)) < max_error


@pytest.mark.parametrize(("precision", "kernels", "max_error"), [("float", False, 1e-5), ("int8", True, 0.03)])
def test_encoder_matches_on_a_device(checkpoint, tensors, device, rng, precision, kernels, max_error):
    encoder = create_encoder(load_weights(checkpoint, precision), Backend(1, device, kernels=kernels))

    for frame_count in (9, 301):
        features = sample_normal(rng, frame_count, N_MELS)
        assert compute_relative_error(encoder.encode(features), NumpyParakeet(tensors).encode(features)) < max_error


def test_checkpoint_with_biases_and_an_input_scale_matches(tmp_path, rng):
    tensors, features = sample_tensors(2, has_biases=True), sample_normal(rng, 150, N_MELS)
    model = load_weights(write_checkpoint(tmp_path, tensors, scale_input=True), "float")

    expected = NumpyParakeet(tensors, scale_input=True).encode(features)
    assert compute_relative_error(create_encoder(model, Backend(1)).encode(features), expected) < 1e-5


@pytest.mark.parametrize("kernels", [True, False])
def test_tokens_times_and_probabilities_match(checkpoint, tensors, rng, kernels):
    samples, reference = 0.1 * sample_normal(rng, 150_000), NumpyParakeet(tensors)

    actual = decode_tokens(load_weights(checkpoint, "float").session(Backend(1, kernels=kernels)), samples)

    expected = reference.decode(reference.encode(extract_features(samples)))
    assert [token[:3] for token in actual] == [token[:3] for token in expected]
    np.testing.assert_allclose([token[3] for token in actual], [token[3] for token in expected], atol=1e-4)
    assert len({token.id for token in actual}) > 8
    assert {token.stop - token.start for token in actual} == {0, 1, 2, 3, 4}
    assert any(previous.stop < token.start for previous, token in pairwise(actual))  # a blank


def test_a_frame_emits_at_most_ten_tokens(tmp_path, tensors, rng):
    tensors["joint.head.bias"][[3, BLANK_ID + 1]] = 100  # always token 3 with duration 0
    session = load_weights(write_checkpoint(tmp_path, tensors), "float").session(Backend(1))

    tokens = decode_tokens(session, sample_normal(rng, 3 * 1280))

    assert [token[:3] for token in tokens] == [(3, frame, frame + (i == 9)) for frame in range(3) for i in range(10)]


def test_encoding_does_not_depend_on_earlier_inputs_or_threads(checkpoint, rng):
    model, features = load_weights(checkpoint), sample_normal(rng, 203, N_MELS)
    used = create_encoder(model, Backend(3))
    used.encode(sample_normal(rng, 790, N_MELS))

    np.testing.assert_array_equal(used.encode(features), create_encoder(model, Backend(1)).encode(features))


def test_no_length_is_traced_twice(checkpoint, monkeypatch):
    encoder = create_encoder(load_weights(checkpoint), Backend(1), max_frames=500)
    traces = record_calls(monkeypatch, CompiledFunction, "_trace_function")

    for frame_count in [*range(2, 4000, 61), 4000, *range(3, 4000, 250)]:
        assert len(encoder.encode(np.zeros((frame_count, N_MELS), np.float32))) == -(-frame_count // 8)

    assert len(traces) == 47 + 1  # the buckets, and the projection of positions
    with pytest.raises(ValueError, match="max_frames=500"):
        encoder.encode(np.zeros((4001, N_MELS), np.float32))
