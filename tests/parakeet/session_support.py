"""Runs a Parakeet session without the pipeline."""

from threading import Event

from audiopy.generation import StageTimer, run_steps
from audiopy.tasks import ChunkInput
from audiopy_parakeet.model import Parakeet
from support import resolve_package


def load_weights(model, precision="int8"):
    return Parakeet(resolve_package(model).apply_load_options({"precision": precision}))


def create_chunk(samples, logits_processors=()):
    return ChunkInput(samples, {"word_timestamps": True, "language": "auto"}, logits_processors, Event(), StageTimer())


def decode_tokens(session, samples, logits_processors=()):
    return run_steps(session.decode_tokens(create_chunk(samples, logits_processors)))[0]
