"""Times crispasr, which runs the same model from a single GGUF in its own layout."""

import re
import sys
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.tensors import F32, I2_S, StoredTensor
from audiopy_vibeasr.files import PRIVATE_TYPES
from processes import run_process
from synthetic_vibeasr import DECODER_FILE, DEPTHS, ENCODER_FILE, KERNEL_SIZES, STRIDES, ModelConfig
from workspace import create_if_missing

_RENAMES = [
    (r"^acoustic_connector", "at_conn"), (r"^semantic_connector", "se_conn"), (r"^acoustic", "at_enc"),
    (r"^semantic", "st_enc"), ("downsample_layers", "ds"), ("stages", "s"), ("mixer.conv.conv.conv", "dw_conv"),
    ("head.conv.conv", "head"), ("conv.conv", "conv"), ("linear1", "up"), ("linear2", "down"),
    ("token_embd", "lm.tok_emb"), ("output_norm", "lm.norm"), ("^blk", "lm.layers"), ("_norm", "_ln"),
    (r"attn_([qkvo])(utput)?\.", r"attn.\1_proj."), (r"ffn_(gate|up|down)\.", r"ffn.\1."),
]  # fmt: skip

# Runs in a separate process, since crispasr links its own ggml.
_TIMING_SCRIPT = """
import sys, time, crispasr, soundfile, soxr
model, audio, thread_count, max_tokens = sys.argv[1:]
session = crispasr.Session(model, n_threads=int(thread_count))
session.set_max_new_tokens(int(max_tokens))
samples = soxr.resample(*soundfile.read(audio, dtype="float32"), 16000)
times = []
for _ in range(2):
    start = time.perf_counter()
    session.transcribe(samples)
    times.append(time.perf_counter() - start)
print(1000 * min(times))
"""


def time_crispasr_ms(directory: Path, audio: Path, thread_count: int, max_tokens: int) -> float:
    """The faster of two transcriptions of `audio`, with the weights of the vibeasr checkpoint in `directory`."""
    model = create_if_missing(directory.with_name("crispasr.gguf"), partial(_convert_checkpoint, directory))
    return float(
        run_process([sys.executable, "-c", _TIMING_SCRIPT, model, audio, thread_count, max_tokens]).stdout.split()[-1]
    )


def _convert_checkpoint(directory: Path, path: Path) -> None:
    """Write the weights in `directory` to `path`, in the tensor types of crispasr's default package."""
    config, decoder = ModelConfig(), GgufFile(directory / DECODER_FILE)
    writer = gguf.GGUFWriter(path, "vibevoice-asr")
    hyperparameters = {
        "d_lm": config.hidden_size, "n_lm_layers": config.layer_count, "n_heads": config.head_count,
        "n_kv_heads": config.kv_head_count, "d_ffn": config.intermediate_size, "vocab_size": config.vocab_size,
        "head_dim": config.hidden_size // config.head_count,
        "vae_dim_acoustic": config.acoustic_latent, "vae_dim_semantic": config.semantic_latent,
        "n_encoder_stages": len(STRIDES), "n_filters": config.channels[0], "total_downsample": int(np.prod(STRIDES)),
        "has_decoder": 0, "tts_n_layers": 0, "has_tokenizer": 1,
    }  # fmt: skip
    for key, value in hyperparameters.items():
        writer.add_uint32(f"vibevoice.{key}", value)
    writer.add_float32("vibevoice.rope_theta", 1e6)
    writer.add_array("vibevoice.encoder_ratios", STRIDES[:0:-1])
    writer.add_array("vibevoice.encoder_depths", DEPTHS)
    writer.add_token_list(list(decoder.get_strings("tokenizer.ggml.tokens")))

    tensors = decoder.tensors(PRIVATE_TYPES) | GgufFile(directory / ENCODER_FILE).tensors(PRIVATE_TYPES)
    tensors["token_embd.weight"] = tensors.pop("output.weight")  # crispasr stores the tied matrix once, in F16
    for name, tensor in tensors.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        tensor_type = _select_tensor_type(tensor)
        writer.add_tensor(name, gguf.quantize(_remove_kernel_padding(tensor), tensor_type), raw_dtype=tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _select_tensor_type(tensor: StoredTensor) -> gguf.GGMLQuantizationType:
    types = gguf.GGMLQuantizationType
    if tensor.type in (F32, I2_S):
        return types.F32 if tensor.type is F32 else types.TQ2_0
    return types.F16 if len(tensor.shape) == 3 or tensor.name == "output.weight" else types.Q8_0


def _remove_kernel_padding(tensor: StoredTensor) -> np.ndarray:
    if len(tensor.shape) < 3:
        return tensor.to_floats()
    stage = re.search(r"downsample_layers\.(\d)", tensor.name)
    return tensor.to_floats()[..., -(KERNEL_SIZES[int(stage[1])] if stage else 7) :].copy()
