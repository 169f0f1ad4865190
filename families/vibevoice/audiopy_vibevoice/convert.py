"""Converts a checkpoint in any supported format to one GGUF file that includes its config and vocabulary."""

import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from audiopy.backend import quantize
from audiopy.errors import ModelError, OptionError
from audiopy.formats.atomic import atomic_write
from audiopy.formats.conv_layouts import (
    get_conv_matrix_shape,
    get_transposed_conv_matrix_shape,
    to_conv_matrix,
    to_transposed_conv_matrix,
)
from audiopy.formats.gguf_writer import PlannedTensor, write_gguf
from audiopy.formats.tensors import F16, F32, Q4_0, Q8_0, StoredTensor, TensorType
from audiopy.registry import ModelLoadRequest, Registry
from audiopy_vibevoice.checkpoint import CONFIG_KEY, FORMAT_VERSION, VERSION_KEY
from audiopy_vibevoice.model import load_model
from audiopy_vibevoice.probing import AUDIOPY_ARCHITECTURE

_TYPES = {"f16": F16, "q8_0": Q8_0, "q4_0": Q4_0}
# Tensors that the published checkpoints contain but inference never uses, by variant.
_UNUSED_TENSORS = {"realtime": r"tts_lm\.token_embd\.weight", "asr": r"acoustic_decoder\..*"}
# Sensitive to quantization: small matrices that every activation passes through, and the acoustic decoder's last
# stages, whose quantization noise is directly audible.
_F16_TENSORS = re.compile(
    r"\w+_connector\.|tts_|prediction_head\.(t_embedder|noisy|cond|final_layer\.linear)"
    r"|\w+coder\.head\.|acoustic_decoder\.(upsample_layers\.[056]|stages\.[56])\."
)


def convert_checkpoint(source: Path, destination: Path, type_name: str | None) -> None:
    """Convert the model at `source` to the GGUF file `destination`, quantized to `type_name` (default q8_0)."""
    if (target_type := _TYPES.get((type_name or "q8_0").lower())) is None:
        raise OptionError(f"the type must be one of {', '.join(_TYPES)}, not {type_name!r}")
    if destination.suffix != ".gguf" or not destination.parent.is_dir():
        raise OptionError(f"{destination}: the destination must be a .gguf file in a directory that exists")
    package = Registry.default().resolve(ModelLoadRequest(source, "vibevoice"))
    if destination.exists() and any(map(destination.samefile, package.files.values())):
        raise OptionError(f"{destination}: the destination is one of the model's own files")

    checkpoint = load_model(package).checkpoint  # loading validates every tensor that the model needs
    config, weights = checkpoint.config, checkpoint.weights
    unused = re.compile(_UNUSED_TENSORS.get(config.variant, ""))
    if unmapped := [name for name in weights.list_unbound() if not unused.fullmatch(name)]:
        raise ModelError(
            f"{source}: unexpected tensor {weights.tensors[unmapped[0]].name}, which the model does not use"
        )
    tensors = [
        _plan_tensor(name, tensor, target_type)
        for name, tensor in weights.tensors.items()
        if not unused.fullmatch(name)
    ]
    keys = {VERSION_KEY: FORMAT_VERSION, CONFIG_KEY: msgspec.json.encode(config).decode()}
    with atomic_write(destination) as temporary_path:
        write_gguf(
            temporary_path,
            AUDIOPY_ARCHITECTURE,
            keys | checkpoint.tokenizer.get_vocabulary().to_gguf_keys(config.decoder_config.vocab_size),
            tensors,
        )


def _plan_tensor(name: str, tensor: StoredTensor, target_type: TensorType) -> PlannedTensor:
    shape = tensor.shape
    rearrange_tensor: Callable[[StoredTensor], StoredTensor] = lambda stored: stored  # noqa: E731
    if "convtr" in name and len(shape) == 3:
        rearrange_tensor, shape = to_transposed_conv_matrix, get_transposed_conv_matrix_shape(tensor)
    elif len(shape) == 3 and shape[1] > 1:
        rearrange_tensor, shape = to_conv_matrix, get_conv_matrix_shape(tensor)

    if len(shape) != 2:
        tensor_type = F32
    elif target_type is F16 or shape[1] % Q8_0.block_size or (_F16_TENSORS.match(name) and "lm.blk." not in name):
        tensor_type = F16
    else:
        tensor_type = target_type if "lm.blk." in name else Q8_0  # only language model layers use 4 bits
    return PlannedTensor(name, shape, tensor_type, lambda: quantize(rearrange_tensor(tensor), tensor_type))
