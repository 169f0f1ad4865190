"""Builds a float checkpoint that quantizes to the golden vibeasr model."""

import json
import re
import shutil

import numpy as np

from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.tensors import I2_S
from audiopy_vibeasr.files import PRIVATE_TYPES
from support import DECODER_FILE, ENCODER_FILE, GOLDEN

NAME_REPLACEMENTS = [
    (r"^(acoustic|semantic)\.", r"\1_tokenizer.encoder."), (r"^blk\.", "language_model.layers."),
    ("^token_embd", "language_model.embed_tokens"), ("^output_norm", "language_model.norm"),
    ("attn_norm", "input_layernorm"), (r"(language_model.*)ffn_norm", r"\1post_attention_layernorm"),
    (r"attn_([qkvo])(utput)?\.", r"self_attn.\1_proj."), (r"ffn_(gate|up|down)\.", r"mlp.\1_proj."), ("^", "model."),
]  # fmt: skip


def read_tensors(directory):
    return {
        name: tensor
        for file in (DECODER_FILE, ENCODER_FILE)
        for name, tensor in GgufFile(directory / file).tensors(PRIVATE_TYPES).items()
    }


def make_float_checkpoint(directory, rng):
    """Create `directory` with a config and a tokenizer, and return the arrays for its safetensors file."""
    arrays = {"model.acoustic_tokenizer.decoder.head.conv.conv.bias": np.ones(1)}
    for name, tensor in read_tensors(GOLDEN / "model").items():
        values = tensor.to_floats()
        if tensor.type is I2_S:  # simulate latent weights: add noise, and keep the mean absolute value at the scale
            values = values * rng.uniform(0.7, 1.3, values.shape) + tensor.scale * rng.uniform(-0.1, 0.1, values.shape)
            values *= tensor.scale / np.abs(values).mean()
        if values.ndim == 3:
            values = values[..., values.any(axis=(0, 1)).argmax() :]
        if name != "token_embd.weight":
            name = "token_embd.weight" if name == "output.weight" else name
            for pattern, replacement in NAME_REPLACEMENTS:
                name = re.sub(pattern, replacement, name)
            arrays[name] = values
    directory.mkdir()
    shutil.copy(GOLDEN / "model" / "tokenizer.json", directory)
    sizes = {"vocab_size": 512, "hidden_size": 512, "intermediate_size": 384, "max_position_embeddings": 65536}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    (directory / "config.json").write_text(json.dumps({"decoder_config": sizes | counts}))
    return arrays
