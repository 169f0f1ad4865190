"""Converts Microsoft's float checkpoint to the two GGUF files, with upstream's quantization rules."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from numpy.typing import NDArray

from audiopy.backend import quantize
from audiopy.errors import ModelError, OptionError
from audiopy.formats.checkpoint import read_checkpoint
from audiopy.formats.gguf_writer import PlannedTensor, write_gguf
from audiopy.formats.json_file import read_json
from audiopy.formats.qwen import HfQwenConfig, to_gguf_name
from audiopy.formats.tensors import F16, F32, I2_S, I8_S, Q6_K, StoredTensor, append_scale, pack_ternary
from audiopy.formats.tokenizer import QWEN_WORD_PATTERN, JsonTokenizer
from audiopy.formats.vocabulary import Vocabulary
from audiopy.registry import ModelPackage, read_spec
from audiopy_vibeasr.files import DECODER, ENCODER, SPEC, renumber_type_ids
from audiopy_vibeasr.model import VibeAsr

_PUBLISHED_IDS = {I2_S: 36, I8_S: 37}
_KERNEL_SIZES = (4, 8, 16)
_SKIPPED_TENSORS = re.compile(r"model\.(acoustic_tokenizer\.decoder\.|prediction_head\.|speech_\w+_factor)")


class _Config(msgspec.Struct):
    decoder_config: HfQwenConfig


def convert_checkpoint(source: Path, destination: Path, type_name: str | None) -> None:
    """Convert the float checkpoint directory `source` to two GGUF files in the directory `destination`.

    If `source` is one of those GGUF files, it is copied to `destination` with audio.cpp's type ids. `type_name` must be
    None, because the tensor types are fixed.
    """
    if type_name is not None:
        raise OptionError(f"vibeasr's tensor types are fixed, so it takes no type, but {type_name!r} was specified")
    if not source.is_dir():
        renumber_type_ids(source, destination)
        return
    config = read_json(source / "config.json", _Config).decoder_config
    vocabulary = JsonTokenizer(source / "tokenizer.json", QWEN_WORD_PATTERN).get_vocabulary()
    tensors = read_checkpoint(source)
    planned: dict[str, list[PlannedTensor]] = {ENCODER: [], DECODER: []}
    if embeddings := tensors.get("model.language_model.embed_tokens.weight"):
        tensors.setdefault("lm_head.weight", embeddings)
    for name, tensor in tensors.items():
        if name == "lm_head.weight" or name.startswith("model.language_model."):
            planned[DECODER].append(_plan_decoder_tensor(name, tensor))
        elif not _SKIPPED_TENSORS.match(name):
            planned[ENCODER].append(_plan_encoder_tensor(name, tensor))

    spec = read_spec(SPEC)
    destination.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", ".", destination) as temporary_directory:
        files = {role: Path(temporary_directory, spec.get_file_names(role)[0]) for role in planned}
        write_decoder(files[DECODER], config, vocabulary, planned[DECODER])
        write_encoder(files[ENCODER], planned[ENCODER])
        try:
            unused = VibeAsr(ModelPackage(spec, files)).unused_tensors
        except ModelError as error:
            raise ModelError(f"{source}: not a vibeasr checkpoint: {str(error).split(': ', 1)[1]}") from error
        if unused:
            raise ModelError(f"{source}: unexpected tensor {unused[0]}, which a vibeasr model does not use")
        for file in files.values():
            file.replace(destination / file.name)


def write_decoder(path: Path, config: HfQwenConfig, vocabulary: Vocabulary, tensors: Sequence[PlannedTensor]) -> None:
    """Write the decoder GGUF to `path`, with the hyperparameters in `config`, `vocabulary` and `tensors`."""
    keys = {
        "general.file_type": 40,
        "qwen2.vocab_size": config.vocab_size,
        "qwen2.context_length": config.max_position_embeddings,
        "qwen2.embedding_length": config.hidden_size,
        "qwen2.block_count": config.num_hidden_layers,
        "qwen2.feed_forward_length": config.intermediate_size,
        "qwen2.rope.dimension_count": config.hidden_size // config.num_attention_heads,
        "qwen2.rope.freq_base": config.rope_theta,
        "qwen2.attention.head_count": config.num_attention_heads,
        "qwen2.attention.head_count_kv": config.num_key_value_heads,
        "qwen2.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    write_gguf(path, "qwen2", keys | vocabulary.to_gguf_keys(config.vocab_size), tensors, _PUBLISHED_IDS)


def write_encoder(path: Path, tensors: Sequence[PlannedTensor]) -> None:
    """Write the encoder GGUF to `path`, with `tensors`."""
    write_gguf(path, "vibeasr-vae", {"general.file_type": 41}, tensors, _PUBLISHED_IDS)


def _plan_decoder_tensor(name: str, tensor: StoredTensor) -> PlannedTensor:
    name = "output.weight" if name == "lm_head.weight" else to_gguf_name(name.removeprefix("model.language_model."))
    is_ternary = name.startswith("blk.") and len(tensor.shape) == 2
    tensor_type = I2_S if is_ternary else {"token_embd.weight": Q6_K, "output.weight": F16}.get(name, F32)
    if tensor.shape[-1] % tensor_type.block_size:
        raise ModelError(
            f"tensor {tensor.name} has shape {tensor.shape}, whose rows are not whole {tensor_type.name} blocks"
        )
    return PlannedTensor(
        name,
        tensor.shape,
        tensor_type,
        partial(_quantize_ternary, tensor) if is_ternary else partial(quantize, tensor, tensor_type),
    )


def _plan_encoder_tensor(name: str, tensor: StoredTensor) -> PlannedTensor:
    name, shape = name.removeprefix("model.").replace("_tokenizer.encoder.", "."), tensor.shape
    if len(shape) == 1:
        return PlannedTensor(name, shape, F32, partial(quantize, tensor, F32))
    if len(shape) == 3:
        shape = (*shape[:2], next((kernel_size for kernel_size in _KERNEL_SIZES if kernel_size >= shape[2]), shape[2]))
    return PlannedTensor(name, shape, I8_S, partial(_quantize_int8, tensor, shape[-1]))


def _quantize_ternary(tensor: StoredTensor) -> NDArray[np.uint8]:
    """Quantize `tensor` by its mean absolute value. The checkpoint's latent weights are only valid once quantized."""
    values = np.concatenate(list(tensor.iter_slices()))
    scale = np.maximum(np.abs(values).mean(), np.float32(1e-5))
    return pack_ternary(np.clip(np.rint(values / scale), -1, 1), float(scale))


def _quantize_int8(tensor: StoredTensor, padded_length: int) -> NDArray[np.uint8]:
    values = np.concatenate(list(tensor.iter_slices()))
    scale = np.abs(values).max() / np.float32(127) or np.float32(1)
    quantized = np.trunc(values / scale + np.copysign(np.float32(0.5), values)).astype(np.int8)  # ties away from zero
    return append_scale(
        np.pad(quantized, [(0, 0)] * (quantized.ndim - 1) + [(padded_length - quantized.shape[-1], 0)]), float(scale)
    )
