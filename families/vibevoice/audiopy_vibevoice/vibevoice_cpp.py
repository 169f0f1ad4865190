"""Maps the tensor names and metadata of vibevoice.cpp's GGUF files to audiopy's."""

import re
from typing import Any

from audiopy.backend import Weights
from audiopy.formats.gguf_file import GgufFile
from audiopy_vibevoice.probing import VARIANTS

# Maps vibevoice.cpp's variant name to audiopy's, and to max_position_embeddings, which its files do not store.
_VARIANTS = {"realtime-0.5b": ("realtime", 8192), "1.5b": ("cloning", 65536), "asr-7b": ("asr", 131072)}

_RENAMES = [
    (r"^tlm\.", "tts_lm."),
    (r"^lm_head\.", "lm.output."),
    (r"\.tok_embd\.", ".token_embd."),
    (r"\.attn_o\.", ".attn_output."),
    (r"^tts\.input_types", "tts_input_types"),
    (r"^speech\.(\w+)", r"speech_\1_factor"),
    (r"^ac\.", "acoustic_connector."),
    (r"^sc\.", "semantic_connector."),
    (r"^eos\.", "tts_eos_classifier."),
    # The diffusion head
    (r"^dh\.noisy_proj", "dh.noisy_images_proj"),
    (r"t_embed_lin1", "t_embedder.mlp.0"),
    (r"t_embed_lin2", "t_embedder.mlp.2"),
    (r"^dh\.final\.proj", "dh.final.linear"),
    (r"^dh\.final", "dh.final_layer"),
    (r"\.adaln$", ".adaLN_modulation.1"),
    (r"^(dh\..*)\.ffn_(gate|up|down)$", r"\1.ffn.\2_proj"),
    (r"^dh\.layer_", "dh.layers."),
    (r"^dh\.(.*)", r"prediction_head.\1.weight"),
    # The speech tokenizers
    (r"^at\.enc\.", "acoustic_encoder."),
    (r"^at\.dec\.", "acoustic_decoder."),
    (r"^st\.enc\.", "semantic_encoder."),
    (r"encoder\.stem\.", "encoder.down_0."),
    (r"\.down_(\d+)\.", r".downsample_layers.\1.0.conv.conv."),
    (r"decoder\.stem\.", "decoder.upsample_layers.0.0.conv.conv."),
    (r"\.up_(\d+)\.", r".upsample_layers.\1.0.convtr.convtr."),
    (r"coder\.head\.", "coder.head.conv.conv."),
    (r"\.weight\.(\w*norm)$", r".weight.\1.weight"),
    (r"\.mixer_(weight|bias)$", r".mixer.conv.conv.conv.\1"),
    (r"\.ffn_linear(\d)_bias$", r".ffn.linear\1.bias"),
    (r"\.ffn_linear(\d)$", r".ffn.linear\1.weight"),
    (r"\.stage_(\d+)_block_(\d+)\.weight\.", r".stages.\1.\2."),
]


def map_tensor_name(name: str) -> str:
    """Return audiopy's name for the vibevoice.cpp tensor `name`."""
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def read_config(file: GgufFile, weights: Weights) -> dict[str, Any]:
    """Return the equivalent of Microsoft's config.json, from the metadata of `file` and the shapes in `weights`."""

    def read_integer(key: str, default: int | None = None) -> int:
        return file.get_value(f"vibevoice.{key}", int, default)

    def read_tokenizer_config(name: str, vae_dim: int, defaults: dict[str, Any]) -> dict[str, Any]:
        def read_depths(key: str) -> str | None:
            return "-".join(map(str, file.get_integers(f"vibevoice.{name}.{key}", ()))) or defaults.get(key)

        return {
            "vae_dim": read_integer(f"{name}.vae_dim", vae_dim),
            "encoder_ratios": file.get_integers(f"vibevoice.{name}.encoder_ratios", defaults.get("encoder_ratios", ())),
            "encoder_depths": read_depths("encoder_depths"),
            "decoder_depths": read_depths("decoder_depths"),
        }

    if (stored_variant := file.get_value("vibevoice.variant", str)) not in _VARIANTS:
        raise file.create_error(f"the variant {stored_variant!r:.80} is not supported")
    variant, max_positions = _VARIANTS[stored_variant]
    tts_layer_count, acoustic = read_integer("n_layers_tlm", 0), read_tokenizer_config("acoustic", 64, {})
    return {
        "architectures": [name for name in VARIANTS if VARIANTS[name] == variant],
        "decoder_config": {
            "vocab_size": read_integer("vocab_size"),
            "hidden_size": read_integer("hidden"),
            "intermediate_size": weights.get_shape("lm.blk.0.ffn_up.weight", 2)[0],
            "num_hidden_layers": read_integer("n_layers_lm") + tts_layer_count,
            "num_attention_heads": read_integer("n_heads"),
            "num_key_value_heads": read_integer("n_kv_heads"),
            "max_position_embeddings": max_positions,
            "rms_norm_eps": file.get_value("vibevoice.rms_norm_eps", float),
            "rope_theta": file.get_value("vibevoice.rope_theta", float),
        },
        "acoustic_tokenizer_config": acoustic,
        "semantic_tokenizer_config": read_tokenizer_config("semantic", 128, acoustic),
        "diffusion_head_config": {"head_layers": read_integer("diffusion.head_layers", 0) or 4},
        "tts_backbone_num_hidden_layers": tts_layer_count,
    }
