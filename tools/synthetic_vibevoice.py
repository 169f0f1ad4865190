#!/usr/bin/env python3
"""Write a full-size VibeVoice checkpoint with random weights, in Microsoft's layout, for timing.

The realtime model takes 2 GB, the 1.5B (tts) 5.4 GB and the recognizer 17 GB. Their output is meaningless.
"""

import argparse
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.gguf_writer import PlannedTensor, write_gguf
from audiopy.formats.tensors import F32, Shape
from safetensors_writer import sample_weights, to_bfloat16, write_bfloat16_file
from synthetic_vocabulary import create_synthetic_vocabulary, write_tokenizer_json

LAYOUTS = json.loads(Path(__file__).with_name("vibevoice_layouts.json").read_text())
_ELEMENTS_PER_SHARD = 1 << 30
_ORDINARY_TOKEN_COUNT = 151_643
_FRAME_MARKER_ID = 151_654


def get_tensor_shapes(layout: Mapping[str, Any]) -> dict[str, Shape]:
    """Return the shape of every tensor in `layout`, with its includes and {first..last} ranges expanded."""
    patterns = dict(layout["tensors"])
    for prefix, part in layout["include"].items():
        patterns |= {prefix + name: shape for name, shape in LAYOUTS["parts"][part].items()}
    return {name: tuple(shape) for pattern, shape in patterns.items() for name in _expand_ranges(pattern)}


def _expand_ranges(pattern: str) -> Iterator[str]:
    match = re.search(r"\{(\d+)\.\.(\d+)\}", pattern)
    if not match:
        yield pattern
        return
    for number in range(int(match[1]), int(match[2]) + 1):
        yield from _expand_ranges(f"{pattern[: match.start()]}{number}{pattern[match.end() :]}")


def _generate_values(
    name: str, shape: Shape, layout: Mapping[str, Any], rng: np.random.Generator
) -> NDArray[np.uint16]:
    """Return values for the tensor `name` that keep activations finite and never trigger the end of speech."""
    element_count = math.prod(shape)
    if len(shape) < 2:
        constants = {**layout.get("scalars", {}), "tts_eos_classifier.fc2.bias": -100}
        value = constants.get(name, 0 if name.endswith("bias") else 0.1 if name.endswith("gamma") else 1)
        return to_bfloat16(np.full(element_count, value))
    fan_in = 2 * shape[0] if "convtr" in name else element_count // shape[0]
    return sample_weights(rng, shape, fan_in)


def _bias_frame_marker(name: str, values: NDArray[np.uint16]) -> None:
    """Make the 1.5B always predict the frame marker: channel 0 is large in every input, and largest in its row."""
    if name.endswith("embed_tokens.weight"):
        values[:, 0] = to_bfloat16(30)
        values[_FRAME_MARKER_ID, 0] = to_bfloat16(60)[0]
    elif name == "model.acoustic_connector.fc2.bias":
        values[0] = to_bfloat16(30)[0]


def write_checkpoint(directory: Path, variant: str, seed: int = 0) -> None:
    """Write a checkpoint of `variant` to `directory`, with random weights from `seed`."""
    layout, rng = LAYOUTS["checkpoints"][variant], np.random.default_rng(seed)
    shapes = get_tensor_shapes(layout)
    if (len(shapes), sum(map(math.prod, shapes.values()))) != (layout["tensor_count"], layout["value_count"]):
        raise ValueError(f"the layout of {variant} does not match its published tensor_count and value_count")
    shard_indices = np.cumsum([math.prod(shape) for shape in shapes.values()]) // _ELEMENTS_PER_SHARD
    weight_map = {
        name: f"model-{shard_index:05}.safetensors" if shard_indices[-1] else "model.safetensors"
        for name, shard_index in zip(shapes, shard_indices, strict=True)
    }

    def make_values(name: str) -> NDArray[np.uint16]:
        values = _generate_values(name, shapes[name], layout, rng)
        if variant == "tts":
            _bias_frame_marker(name, values)
        return values

    directory.mkdir(parents=True, exist_ok=True)
    for shard in sorted(set(weight_map.values())):
        write_bfloat16_file(
            directory / shard, {name: shapes[name] for name in shapes if weight_map[name] == shard}, make_values
        )
    if shard_indices[-1]:
        (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (directory / "config.json").write_text(json.dumps(layout["config"]))
    write_tokenizer_json(directory / "tokenizer.json", create_synthetic_vocabulary(_ORDINARY_TOKEN_COUNT))
    if variant == "realtime":
        _write_voice(directory / "voice.gguf", layout["config"], rng)


def _write_voice(path: Path, config: Mapping[str, Any], rng: np.random.Generator) -> None:
    """Write a random voice whose KV caches have the lengths of the published en-Mike voice."""
    decoder, tts_layer_count = config["decoder_config"], config["tts_backbone_num_hidden_layers"]
    head_shape = (decoder["num_key_value_heads"], decoder["hidden_size"] // decoder["num_attention_heads"])
    shapes: dict[str, Shape] = {"voice.neg_tts_lm.last_hidden": (1, decoder["hidden_size"])}
    for stream, layer_count, position_count in (
        ("lm", decoder["num_hidden_layers"] - tts_layer_count, 49),
        ("tts_lm", tts_layer_count, 148),
        ("neg_tts_lm", tts_layer_count, 1),
    ):
        shapes |= {
            f"voice.{stream}.{cache_name}.{layer}": (position_count, *head_shape)
            for cache_name in "kv"
            for layer in range(layer_count)
        }
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    write_gguf(
        path,
        "vibevoice-voice",
        {},
        [PlannedTensor(name, array.shape, F32, array.view) for name, array in arrays.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variant", choices=LAYOUTS["checkpoints"])
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    write_checkpoint(arguments.directory, arguments.variant)


if __name__ == "__main__":
    main()
