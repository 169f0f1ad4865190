"""Converts a Hugging Face Whisper checkpoint to whisper.cpp's file format."""

import json
import struct
from pathlib import Path

import gguf
import numpy as np

from audiopy.audio.mel import create_mel_filters
from audiopy.formats.checkpoint import read_checkpoint
from audiopy.formats.tokenizer import GPT2_WORD_PATTERN, JsonTokenizer
from audiopy.formats.vocabulary import BYTE_TOKENS

_OPENAI_NAMES = {
    "model.": "", "layers": "blocks", "self_attn_layer_norm": "attn_ln", "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln", "self_attn": "attn", "encoder_attn": "cross_attn", "q_proj": "query", "k_proj": "key",
    "v_proj": "value", "out_proj": "out", "fc1": "mlp.0", "fc2": "mlp.2", "encoder.layer_norm": "encoder.ln_post",
    "layer_norm": "ln", "embed_positions.weight": "positional_embedding", "embed_tokens": "token_embedding",
}  # fmt: skip


def write_whisper_cpp_model(source: Path, path: Path) -> None:
    """Write the checkpoint in `source` to `path`, in the tensor types of whisper.cpp's own q8_0 models."""
    config, types = json.loads((source / "config.json").read_bytes()), gguf.GGMLQuantizationType
    keys = "vocab_size max_source_positions d_model encoder_attention_heads encoder_layers max_target_positions d_model"
    hyperparameters = [config[key] for key in f"{keys} decoder_attention_heads decoder_layers num_mel_bins".split()]
    filters = create_mel_filters(16_000, 400, config["num_mel_bins"])
    tokens = JsonTokenizer(source / "tokenizer.json", GPT2_WORD_PATTERN).get_vocabulary().tokens
    with path.open("wb") as file:
        file.write(b"lmgg" + np.array([*hyperparameters, 2007, *filters.shape], "<i4").tobytes() + filters.tobytes())
        file.write(struct.pack("<i", len(tokens)))
        for token in tokens:
            file.write(struct.pack("<i", len(token)) + bytes(map(BYTE_TOKENS.index, token)))
        for name, tensor in read_checkpoint(source).items():
            for hf_name, openai_name in _OPENAI_NAMES.items():
                name = name.replace(hf_name, openai_name)
            tensor_type = (
                types.F32 if "positional" in name else (types.F32, types.Q8_0, types.F16)[len(tensor.shape) - 1]
            )
            shape = (*tensor.shape, 1) if "conv" in name and "bias" in name else tensor.shape
            file.write(np.array([len(shape), len(name), tensor_type, *shape[::-1]], "<i4").tobytes() + name.encode())
            file.write(gguf.quantize(tensor.to_floats(), tensor_type).tobytes())
