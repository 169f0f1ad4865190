"""Reads a Hugging Face Parakeet TDT checkpoint: its hyperparameters and its weights."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from audiopy.backend import Weights, load_checkpoint
from audiopy.formats.checkpoint import probe_checkpoint_file
from audiopy.formats.tensors import StoredTensor

Dimension = Annotated[int, Meta(ge=1, le=1 << 16)]

# All matrices but the embeddings, of which a step reads one row.
_INT8_NAMES = r"linear|_proj|pointwise|subsampling\.layers\.(3|6|9)\.|lstm|head"
# The encoder's activations have outliers, which one int8 scale per frame would let dominate. Decoding steps keep
# theirs in float.
_ROTATED_NAMES = r"^encoder"
_NARROW_NAMES = r"^encoder\.layers\.(?!.*relative_k)"  # 96% of the multiply-adds


class EncoderConfig(Struct):
    hidden_size: Dimension
    intermediate_size: Dimension
    num_hidden_layers: Dimension
    num_attention_heads: Dimension
    num_mel_bins: Annotated[int, Meta(ge=1, le=256)]
    conv_kernel_size: Dimension
    subsampling_conv_channels: Dimension
    subsampling_factor: Literal[2, 4, 8, 16]
    subsampling_conv_kernel_size: Literal[3] = 3
    subsampling_conv_stride: Literal[2] = 2
    hidden_act: Literal["silu"] = "silu"
    scale_input: bool = True

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads or self.hidden_size % 2 or self.conv_kernel_size % 2 == 0:
            raise ValueError(
                f"hidden_size={self.hidden_size} must be even and a multiple of "
                f"num_attention_heads={self.num_attention_heads}, and conv_kernel_size={self.conv_kernel_size} odd"
            )


class Config(Struct):
    encoder_config: EncoderConfig
    vocab_size: Dimension
    blank_token_id: int
    decoder_hidden_size: Dimension
    num_decoder_layers: Dimension
    durations: Annotated[tuple[Annotated[int, Meta(ge=0, le=1000)], ...], Meta(min_length=1)]
    max_symbols_per_step: Annotated[int, Meta(ge=1, le=100)] = 10
    hidden_act: Literal["relu"] = "relu"

    def __post_init__(self) -> None:
        if not 0 <= self.blank_token_id < self.vocab_size:
            raise ValueError(f"blank_token_id={self.blank_token_id} is outside vocab_size={self.vocab_size}")


def probe_file(path: Path) -> str | None:
    """Return the role of the file `path` in a Parakeet model, or None."""
    return probe_checkpoint_file(path, "parakeet_tdt")


def read_weights(directory: Path, *, quantized: bool) -> Weights:
    """Return the weights in `directory`. If `quantized` is set, matrices are quantized to int8 and cached on disk."""
    int8_names = _INT8_NAMES if quantized else None
    return load_checkpoint(
        directory, int8=int8_names, rotated=_ROTATED_NAMES, narrow=_NARROW_NAMES, rearrange=_pad_head
    )


def _pad_head(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """The kernels need a multiple of 16 rows."""
    return tensors | {
        name: tensor.rearrange(np.pad(tensor.elements, {0: (0, -tensor.shape[0] % 16)}))
        for name, tensor in tensors.items()
        if name.startswith("joint.head.")
    }
