"""Writes a checkpoint of Parakeet TDT 0.6B's size (1.3 GB) with random weights, for timing without a download.

The model emits one meaningless token for every two encoder frames, which is 6.25 tokens per second.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Shape
from safetensors_writer import sample_weights, to_bfloat16, write_bfloat16_file

_HIDDEN_SIZE, _HEAD_COUNT, _LAYER_COUNT, _KERNEL_SIZE = 1024, 8, 24, 9
_N_MELS, _CHANNEL_COUNT, _SUBSAMPLING_FACTOR = 128, 256, 8
_DECODER_SIZE, _DECODER_LAYER_COUNT, _BLANK_ID = 640, 2, 8192
_DURATIONS, _TOKEN_DURATION = [0, 1, 2, 3, 4], 2
_HEAD_ROWS = _BLANK_ID + 1 + len(_DURATIONS)


def _list_biased_layers() -> Iterator[tuple[str, Shape]]:
    """Yield the name and weight shape of each layer that has a bias."""
    subsampling = "encoder.subsampling"
    yield from ((f"{subsampling}.layers.{index}", (_CHANNEL_COUNT, 1, 3, 3)) for index in (0, 2, 5))
    yield from ((f"{subsampling}.layers.{index}", (_CHANNEL_COUNT, _CHANNEL_COUNT, 1, 1)) for index in (3, 6))
    yield f"{subsampling}.linear", (_HIDDEN_SIZE, _CHANNEL_COUNT * _N_MELS // _SUBSAMPLING_FACTOR)
    for index in range(_LAYER_COUNT):
        for name in ("norm_feed_forward1", "norm_self_att", "norm_conv", "conv.norm", "norm_feed_forward2", "norm_out"):
            yield f"encoder.layers.{index}.{name}", (_HIDDEN_SIZE,)
    yield "encoder_projector", (_DECODER_SIZE, _HIDDEN_SIZE)
    yield "decoder.decoder_projector", (_DECODER_SIZE, _DECODER_SIZE)
    yield "joint.head", (_HEAD_ROWS, _DECODER_SIZE)


def _list_block_tensors() -> Iterator[tuple[str, Shape]]:
    """Yield the name and shape of each tensor of a conformer block, except for the weights and biases of its norms."""
    for name in ("feed_forward1", "feed_forward2"):
        yield f"{name}.linear1.weight", (4 * _HIDDEN_SIZE, _HIDDEN_SIZE)
        yield f"{name}.linear2.weight", (_HIDDEN_SIZE, 4 * _HIDDEN_SIZE)
    yield from ((f"self_attn.{part}_proj.weight", (_HIDDEN_SIZE, _HIDDEN_SIZE)) for part in (*"qkvo", "relative_k"))
    yield from ((f"self_attn.bias_{part}", (_HEAD_COUNT, _HIDDEN_SIZE // _HEAD_COUNT)) for part in "uv")
    yield "conv.pointwise_conv1.weight", (2 * _HIDDEN_SIZE, _HIDDEN_SIZE, 1)
    yield "conv.depthwise_conv.weight", (_HIDDEN_SIZE, 1, _KERNEL_SIZE)
    yield "conv.pointwise_conv2.weight", (_HIDDEN_SIZE, _HIDDEN_SIZE, 1)
    yield from ((f"conv.norm.running_{statistic}", (_HIDDEN_SIZE,)) for statistic in ("mean", "var"))


def write_checkpoint(directory: Path, seed: int = 0) -> None:
    """Write the checkpoint to `directory`, with random weights from `seed`."""
    rng = np.random.default_rng(seed)
    shapes: dict[str, Shape] = {"decoder.embedding.weight": (_BLANK_ID + 1, _DECODER_SIZE)}
    for name, shape in _list_biased_layers():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for index in range(_LAYER_COUNT):
        shapes |= {f"encoder.layers.{index}.{name}": shape for name, shape in _list_block_tensors()}
    for suffix in (f"{source}_l{index}" for index in range(_DECODER_LAYER_COUNT) for source in ("ih", "hh")):
        shapes[f"decoder.lstm.weight_{suffix}"] = 4 * _DECODER_SIZE, _DECODER_SIZE
        shapes[f"decoder.lstm.bias_{suffix}"] = (4 * _DECODER_SIZE,)

    def make_values(name: str) -> NDArray[np.uint16]:
        if len(shape := shapes[name]) > 1:
            return sample_weights(rng, shape, math.prod(shape[1:]))
        values = np.full(shape, name.endswith(("weight", "running_var")), np.float32)
        if name == "joint.head.bias":  # suppresses the blank and all other durations
            values[_BLANK_ID:] = -100
            values[_BLANK_ID + 1 + _DURATIONS.index(_TOKEN_DURATION)] = -50
        return to_bfloat16(values)

    directory.mkdir(parents=True, exist_ok=True)
    write_bfloat16_file(directory / "model.safetensors", shapes, make_values)
    encoder_config = {
        "hidden_size": _HIDDEN_SIZE,
        "intermediate_size": 4 * _HIDDEN_SIZE,
        "num_attention_heads": _HEAD_COUNT,
        "num_hidden_layers": _LAYER_COUNT,
        "conv_kernel_size": _KERNEL_SIZE,
        "num_mel_bins": _N_MELS,
        "subsampling_conv_channels": _CHANNEL_COUNT,
        "subsampling_factor": _SUBSAMPLING_FACTOR,
        "scale_input": False,
        "attention_bias": False,
        "convolution_bias": False,
    }
    config = {
        "model_type": "parakeet_tdt",
        "encoder_config": encoder_config,
        "vocab_size": _BLANK_ID + 1,
        "blank_token_id": _BLANK_ID,
        "decoder_start_token_id": _BLANK_ID,
        "decoder_hidden_size": _DECODER_SIZE,
        "num_decoder_layers": _DECODER_LAYER_COUNT,
        "durations": _DURATIONS,
    }
    (directory / "config.json").write_text(json.dumps(config))
    vocabulary = {f"\N{LOWER ONE EIGHTH BLOCK}{index}": index for index in range(_BLANK_ID)}
    (directory / "tokenizer.json").write_text(json.dumps({"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}))
