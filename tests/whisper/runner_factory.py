"""Whisper's weights and runners, without a session."""

from dataclasses import replace
from functools import cache

from audiopy.generation import DecoderRunner, EncoderRunner
from audiopy_whisper.model import Whisper
from support import resolve_package


@cache
def load_tiny_weights(precision):
    package = resolve_package("whisper-tiny")
    return Whisper(replace(package, spec=package.spec.replace_defaults({"precision": precision})))


def create_runner(weights, backend, all_features):
    """A decoder runner whose encoder slot i holds the encoding of `all_features[i]`, unless that is None."""
    network = weights.network
    encoder = EncoderRunner(network.encode, weights.config.max_source_positions, network.decoder, backend)
    for features in all_features:
        slot, _ = encoder.acquire_slot(features)
        if features is not None:
            encoder.encode(slot, features, features)
    return DecoderRunner(network.decoder, backend, encoder)
