"""Paths and small helpers that tests share. It imports only what the kernel tests need."""

import json
import shutil
from pathlib import Path

import numpy as np

import audiopy

ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "demo" / "digits"
PI = ROOT / "demo" / "pi.flac"
PI_TEXT = "Three one four one five nine."
CLIPS = {PI: PI_TEXT, PI.with_stem("e"): "Two seven one eight two eight.", PI.with_stem("evens"): "Zero six four two."}
GOLDEN = ROOT / "tests" / "data" / "vibeasr"
VIBEVOICE = ROOT / "tests" / "data" / "vibevoice"
SHARED = ROOT.parent / "shared"  # recordings that may not be redistributed with the project
DECODER_FILE = "vibeasr-lm-i2_s-embed-q6_k.gguf"
ENCODER_FILE = "vibeasr-vae-encoder-i8_s.gguf"


def resolve_package(model):
    return audiopy.Registry.default().resolve(audiopy.ModelLoadRequest(model))


def copy_vibevoice(root):
    """The three tiny VibeVoice checkpoints and the port's GGUFs, each in a directory with its tokenizer."""
    shutil.copytree(VIBEVOICE, root, dirs_exist_ok=True)
    for name in ("realtime", "tts", "asr"):
        shutil.copy(root / "tokenizer" / "tokenizer.json", root / name)
    return root


def compute_relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def sample_normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def rms_normalize(x, eps):
    return x / np.sqrt(np.mean(np.float64(x) ** 2, axis=-1, keepdims=True) + eps)


def quantize_dequantize_int8(x):
    """x as the kernels see it: each row quantized to 255 levels."""
    scale = np.maximum(np.abs(x).max(axis=-1, keepdims=True), 1e-30) / 127
    return np.rint(x / scale) * scale


def write_safetensors(path, arrays):
    """Write int64 `arrays` as they are, and all others as float32."""
    arrays = {name: array if array.dtype == np.int64 else np.float32(array) for name, array in arrays.items()}
    header, offset = {}, 0
    for name, array in arrays.items():
        header[name] = {
            "dtype": "I64" if array.dtype == np.int64 else "F32",
            "shape": array.shape,
            "data_offsets": (offset, offset := offset + array.nbytes),
        }
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(array.tobytes() for array in arrays.values()))
