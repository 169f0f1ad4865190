"""Identifies the files of the vibevoice family."""

from pathlib import Path
from typing import Any

import msgspec

from audiopy.formats.checkpoint import is_weight_file
from audiopy.formats.gguf_file import architecture_of
from audiopy.formats.json_file import read_json

AUDIOPY_ARCHITECTURE = "audiopy-vibevoice"
VIBEVOICE_CPP_ARCHITECTURE = "vibevoice"
VARIANTS = {
    "VibeVoiceStreamingForConditionalGenerationInference": "realtime",
    "VibeVoiceForConditionalGeneration": "cloning",
    "VibeVoiceForASRTraining": "asr",
}
_GGUF_ROLES = {AUDIOPY_ARCHITECTURE: "model", VIBEVOICE_CPP_ARCHITECTURE: "model", "vibevoice-tokenizer": "tokenizer"}
_BITNET_HIDDEN_SIZE = 1536


class _PartialConfig(msgspec.Struct):
    architectures: list[str] | None = None
    decoder_config: dict[str, Any] | None = None


def detect_variant(config_path: Path) -> str | None:
    """Return the variant that the config.json at `config_path` describes, or None if it belongs to another family."""
    config = read_json(config_path, _PartialConfig)
    variant = VARIANTS.get((config.architectures or [""])[0])
    # An ASR model with this hidden size is the BitNet, whose float weights are only valid after ternary quantization.
    return (
        None
        if variant == "asr" and (config.decoder_config or {}).get("hidden_size") == _BITNET_HIDDEN_SIZE
        else variant
    )


def probe_file(path: Path) -> str | None:
    """Return the role of the file `path` in a vibevoice model, or None."""
    if path.name == "config.json" or is_weight_file(path):
        config_path = path.with_name("config.json")
        return "model" if config_path.is_file() and detect_variant(config_path) else None
    return _GGUF_ROLES.get(architecture_of(path) or "")
