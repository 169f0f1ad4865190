"""Reads a Hugging Face Whisper checkpoint: its hyperparameters, and its tensors in the layout that the modules use."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from audiopy.backend import Weights
from audiopy.backend.quantization_cache import QuantizationPlan, load_cached_tensors
from audiopy.formats.checkpoint import list_checkpoint_files, probe_checkpoint_file, read_checkpoint
from audiopy.formats.conv_layouts import to_conv_matrix
from audiopy.formats.tensors import F32, I8_R, StoredTensor

Dimension = Annotated[int, Meta(ge=1, le=1 << 20)]
_EMBEDDINGS_NAME = "decoder.embed_tokens.weight"


class Config(Struct):
    d_model: Dimension
    vocab_size: Dimension
    num_mel_bins: Dimension
    encoder_layers: Dimension
    encoder_attention_heads: Dimension
    encoder_ffn_dim: Dimension
    decoder_layers: Dimension
    decoder_attention_heads: Dimension
    decoder_ffn_dim: Dimension
    max_source_positions: Dimension = 1500
    max_target_positions: Annotated[int, Meta(ge=16, le=1 << 20)] = 448
    activation_function: Literal["gelu"] = "gelu"

    def __post_init__(self) -> None:
        if self.d_model % self.encoder_attention_heads or self.d_model % (2 * self.decoder_attention_heads):
            raise ValueError(
                f"the attention heads do not divide d_model: d_model={self.d_model}, "
                f"encoder_attention_heads={self.encoder_attention_heads}, "
                f"decoder_attention_heads={self.decoder_attention_heads}"
            )


def probe_file(path: Path) -> str | None:
    """Return the role of the file `path` in a Whisper model, or None."""
    return probe_checkpoint_file(path, "whisper")


def read_weights(directory: Path, *, quantized: bool) -> Weights:
    """Return the weights in `directory`. If `quantized` is set, matrices are quantized to int8 and cached on disk."""
    stored = {name.removeprefix("model."): tensor for name, tensor in read_checkpoint(directory).items()}
    Weights(directory, stored).get_shape(_EMBEDDINGS_NAME, 2)
    if not quantized:
        return Weights(directory, _rearrange_tensors(stored))

    def plan_quantization() -> QuantizationPlan:
        return {
            name: (tensor, I8_R if _is_quantizable(name, tensor) else F32)
            for name, tensor in _rearrange_tensors(stored).items()
            if name != _EMBEDDINGS_NAME
        }

    # Each token reads only one row of the embeddings, so they stay unquantized.
    return Weights(
        directory,
        load_cached_tensors(list_checkpoint_files(directory), plan_quantization)
        | {_EMBEDDINGS_NAME: stored[_EMBEDDINGS_NAME]},
    )


def _rearrange_tensors(stored: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    tensors = {name: to_conv_matrix(tensor) if len(tensor.shape) == 3 else tensor for name, tensor in stored.items()}
    lm_head = tensors.pop("proj_out.weight", tensors[_EMBEDDINGS_NAME])
    # The kernels need a multiple of 16 rows.
    padding = [(0, -lm_head.shape[0] % 16), *[(0, 0)] * (len(lm_head.shape) - 1)]
    return tensors | {"decoder.head.weight": lm_head.rearrange(np.pad(lm_head.elements, padding))}


def _is_quantizable(name: str, tensor: StoredTensor) -> bool:
    # conv1 stays in float: 8 bits are too coarse for its input, the spectrogram, and it is only 1% of the work.
    return len(tensor.shape) == 2 and "embed_positions" not in name and "conv1" not in name
