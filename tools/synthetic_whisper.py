#!/usr/bin/env python3
"""Write a checkpoint of whisper-turbo's size (1.6 GB) with random weights, for timing where it cannot be downloaded.

The model generates meaningless text until it reaches the token limit.
"""

import argparse
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Shape
from safetensors_writer import sample_weights, to_bfloat16, write_bfloat16_file
from synthetic_vocabulary import create_synthetic_vocabulary, write_tokenizer_json

_TEXT_TOKEN_COUNT, _VOCAB_SIZE, _HIDDEN_SIZE, _N_MELS = 50_257, 51_866, 1280, 128
_LAYER_COUNTS = {"encoder": 32, "decoder": 4}
_POSITION_COUNTS = {"encoder": 1500, "decoder": 448}
_SPECIAL_TOKEN_NAMES = ["endoftext", "startoftranscript", "en", *(f"l{index}" for index in range(99))]
_SPECIAL_TOKEN_NAMES += ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]


def _list_layers() -> Iterator[tuple[str, Shape]]:
    """Yield the name and weight shape of each linear, convolution and norm layer."""
    yield from (("encoder.conv1", (_HIDDEN_SIZE, _N_MELS, 3)), ("encoder.conv2", (_HIDDEN_SIZE, _HIDDEN_SIZE, 3)))
    for stack, layer_count in _LAYER_COUNTS.items():
        yield f"{stack}.layer_norm", (_HIDDEN_SIZE,)
        for layer in (f"{stack}.layers.{index}" for index in range(layer_count)):
            yield from (
                (f"{layer}.fc1", (4 * _HIDDEN_SIZE, _HIDDEN_SIZE)),
                (f"{layer}.fc2", (_HIDDEN_SIZE, 4 * _HIDDEN_SIZE)),
            )
            yield f"{layer}.final_layer_norm", (_HIDDEN_SIZE,)
            for attention in ("self_attn", "encoder_attn")[: 1 if stack == "encoder" else 2]:
                yield f"{layer}.{attention}_layer_norm", (_HIDDEN_SIZE,)
                yield from (
                    (f"{layer}.{attention}.{part}_proj", (_HIDDEN_SIZE, _HIDDEN_SIZE))
                    for part in ("q", "k", "v", "out")
                )


def write_checkpoint(directory: Path, seed: int = 0) -> None:
    """Write the checkpoint to `directory`, with random weights from `seed`."""
    rng = np.random.default_rng(seed)
    shapes: dict[str, Shape] = {"model.decoder.embed_tokens.weight": (_VOCAB_SIZE, _HIDDEN_SIZE)}
    shapes |= {
        f"model.{stack}.embed_positions.weight": (position_count, _HIDDEN_SIZE)
        for stack, position_count in _POSITION_COUNTS.items()
    }
    for name, shape in _list_layers():
        shapes[f"model.{name}.weight"] = shape
        if not name.endswith("k_proj"):
            shapes[f"model.{name}.bias"] = shape[:1]

    def make_values(name: str) -> NDArray[np.uint16]:
        if len(shape := shapes[name]) == 1:
            return to_bfloat16(np.full(shape, name.endswith("weight")))
        if "embed_tokens" not in name:
            return sample_weights(rng, shape, math.prod(shape[1:]))
        # At this scale the top text token is more probable than all timestamp tokens together.
        embeddings = sample_weights(rng, shape, _HIDDEN_SIZE // 16)
        embeddings[_TEXT_TOKEN_COUNT:] = 0
        return embeddings

    directory.mkdir(parents=True, exist_ok=True)
    write_bfloat16_file(directory / "model.safetensors", shapes, make_values)
    config = {"model_type": "whisper", "d_model": _HIDDEN_SIZE, "vocab_size": _VOCAB_SIZE, "num_mel_bins": _N_MELS}
    for stack, layer_count in _LAYER_COUNTS.items():
        config |= {f"{stack}_layers": layer_count, f"{stack}_attention_heads": 20, f"{stack}_ffn_dim": 4 * _HIDDEN_SIZE}
    (directory / "config.json").write_text(json.dumps(config))
    special_ids = {f"<|{name}|>": index for index, name in enumerate(_SPECIAL_TOKEN_NAMES, _TEXT_TOKEN_COUNT)}
    write_tokenizer_json(
        directory / "tokenizer.json", replace(create_synthetic_vocabulary(_TEXT_TOKEN_COUNT), special_ids=special_ids)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    write_checkpoint(parser.parse_args().directory)


if __name__ == "__main__":
    main()
