"""Corrupts the files that audiopy parses. Each must still work, or be rejected with a one-line error naming a file.

The suite runs a few seeds of each target. For more: `./run python tests/fuzzing.py SECONDS [TARGET...]`.
"""

import faulthandler
import io
import json
import logging
import random
import re
import shutil
import struct
import sys
import time
import traceback
import zipfile
from collections.abc import Callable
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import yaml

import audiopy
from parakeet.tiny_checkpoint import sample_tensors, write_checkpoint
from support import DECODER_FILE, DIGITS, ENCODER_FILE, ROOT, VIBEVOICE, copy_vibevoice

REGISTRY = audiopy.Registry.default()
INTEGERS = [0, 1, 2, 3, 7, 8, 9, 32, 36, 37, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e-40, 1e30, float("inf"), float("nan")]
TEXTS = ["", " ", ".", "..", "*", "**", "a**/*", "a\nb", "\0", "é\x1b", "1-1", "0-0-0-0-0-0-0", "x" * 5000]
VALUES = [*INTEGERS, *FLOATS, *TEXTS, -1, 10**400, None, True, [], {}, [[]], [1], [1] * 70, [""]]


def corrupt_bytes(data, rng):
    """Mutate `data` just after a name, where binary headers store types, sizes and values."""
    name_ends = [match.end() for match in re.finditer(rb"[a-z][\w.]{7,}", data[: 1 << 17])] or [0]
    offset = rng.choice(rng.choice([name_ends, name_ends[:30], [0]])) + rng.choice(
        [0, 4, 4, 4, 8, 12, 16, 20, rng.randrange(-8, 64)]
    )
    number = rng.choice(
        [rng.choice(INTEGERS), int.from_bytes(data[offset : offset + 4], "little") * rng.randrange(5) // 2]
    )
    replacement = rng.choice([(number % 2**32).to_bytes(4, "little")] * 3 + [number.to_bytes(8, "little")])
    replacement = rng.choice([replacement, replacement, struct.pack("<f", rng.choice(FLOATS)), rng.randbytes(1)])
    offset = max(offset, 0)
    return data[:offset] if rng.random() < 0.05 else data[:offset] + replacement + data[offset + len(replacement) :]


def corrupt_value(node, rng):
    """Return a copy of the JSON or YAML document `node` with one value replaced, scaled or deleted."""
    if not (isinstance(node, dict | list) and node) or rng.random() < 0.03:
        return node * rng.randrange(5) // 2 if isinstance(node, int) and rng.random() < 0.4 else rng.choice(VALUES)
    mutated, key = node.copy(), rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    mutated[key] = corrupt_value(node[key], rng)
    if rng.random() < 0.05:
        del mutated[key]
    return mutated


def corrupt_json(data, rng):
    if rng.random() < 0.1:
        return corrupt_bytes(data, rng)
    return json.dumps(corrupt_value(json.loads(data), rng)).encode()


def corrupt_yaml(data, rng):
    if rng.random() < 0.3:
        fragments = [
            b"&a [*a]",
            b"!!int ",
            b"!!bool ",
            b"!!float ",
            b"!!timestamp ",
            b"!!set ",
            b"[" * 999,
            b"<<: ",
            b"\xff",
        ]
        offset = rng.choice([match.end() for match in re.finditer(rb": |\n", data)])
        return data[:offset] + rng.choice(fragments) + data[offset:]
    return yaml.safe_dump(corrupt_value(yaml.safe_load(data), rng)).encode()


def corrupt_safetensors(data, rng):
    end = 8 + int.from_bytes(data[:8], "little")
    header = corrupt_json(data[8:end], rng)
    return rng.choice([len(header)] * 200 + INTEGERS).to_bytes(8, "little") + header + data[end:]


def corrupt_pickle(data, rng):
    """Rewrite the archive with valid checksums, or most corruption would be rejected before the pickle is parsed."""
    if rng.random() < 0.3:
        return corrupt_bytes(data[::-1], rng)[::-1]  # the ZIP central directory is at the end
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            content = bytearray(source.read(name))
            if name.endswith(".pkl"):
                content[rng.randrange(len(content))] = rng.choice([rng.choice(content), rng.randrange(8)])
            archive.writestr(name, content)
    return copy.getvalue()


class Target(NamedTuple):
    model: str  # a directory that `prepare_models` creates
    file: str
    corrupt_content: Callable
    voice: str = "voice.pt"


TARGETS = {
    "decoder-gguf": Target("digits", DECODER_FILE, corrupt_bytes),
    "encoder-gguf": Target("digits", ENCODER_FILE, corrupt_bytes),
    "port-gguf": Target("gguf", "realtime-q8_0.gguf", corrupt_bytes, "voice.gguf"),
    "own-gguf": Target("own", "vibevoice-1.gguf", corrupt_bytes),
    "vocabulary-gguf": Target("gguf", "tokenizer.gguf", corrupt_bytes, "voice.gguf"),
    "vocabulary-json": Target("asr", "tokenizer.json", corrupt_json),
    "voice-gguf": Target("gguf", "voice.gguf", corrupt_bytes, "voice.gguf"),
    "voice-pickle": Target("realtime", "voice.pt", corrupt_pickle),
    "safetensors": Target("realtime", "model.safetensors", corrupt_safetensors),
    "realtime-config": Target("realtime", "config.json", corrupt_json),
    "cloning-config": Target("tts", "config.json", corrupt_json, "ref_b.wav"),
    "asr-config": Target("asr", "config.json", corrupt_json),
    "whisper-config": Target("whisper", "config.json", corrupt_json),
    "whisper-generation": Target("whisper", "generation_config.json", corrupt_json),
    "parakeet-config": Target("parakeet", "config.json", corrupt_json),
    "parakeet-tokenizer": Target("parakeet", "tokenizer.json", corrupt_json),
    "parakeet-safetensors": Target("parakeet", "model.safetensors", corrupt_safetensors),
    "vibeasr-spec": Target("digits", "vibeasr.yaml", corrupt_yaml),
    "vibevoice-spec": Target("realtime", "vibevoice.yaml", corrupt_yaml),
}


def prepare_models(root):
    """Create directories of valid models under `root`, each with a copy of the specs."""
    copy_vibevoice(root)
    shutil.copytree(DIGITS, root / "digits")
    shutil.copytree(VIBEVOICE.with_name("formats"), root / "own")
    shutil.copy(root / "realtime" / "voice.pt", root / "own")
    write_checkpoint(root / "parakeet", sample_tensors(0, has_biases=False))
    (root / "whisper").mkdir()
    for file in REGISTRY.resolve(audiopy.ModelLoadRequest("whisper-tiny")).files.values():
        (root / "whisper" / file.name).symlink_to(file)
    for name in {target.model for target in TARGETS.values()}:
        shutil.copytree(ROOT / "model_specs", root / name, dirs_exist_ok=True)
    return root


def run_model(target, directory):
    """Load and run the model in `directory`: corruption that the parser accepts must not crash the kernels."""
    spec = directory / target.file if target.file.endswith(".yaml") else None
    model = REGISTRY.load(audiopy.ModelLoadRequest(directory, model_spec_override=spec, threads=1))
    if "asr" in model.spec.tasks:
        options = {"max_tokens": 4} if "max_tokens" in model.spec.options else {"hotwords": "cab"}
        model.transcribe((np.sin(np.arange(8000.0)), 16_000), loop_guard=False, audio_chunk_mode="none", **options)
    else:
        assert np.isfinite(model.speak("Hello.", voice=directory / target.voice, max_tokens=2).samples).all()


@contextmanager
def replace_file(path, content):
    original = path.rename(path.with_suffix(".original"))
    path.write_bytes(content)
    try:
        yield
    finally:
        original.replace(path)


def is_rejected(name, seed, root):
    target = TARGETS[name]
    directory = root / target.model
    corrupted = target.corrupt_content((directory / target.file).read_bytes(), random.Random(seed))
    offline = patch("huggingface_hub.hf_hub_download", side_effect=OSError("offline"))
    with replace_file(directory / target.file, corrupted), offline:
        try:
            run_model(target, directory)
        except audiopy.AudiopyError as error:
            message, is_option_error = str(error), isinstance(error, audiopy.OptionError)
        else:
            return False
    assert message.isprintable(), ascii(message)
    # A valid file may set a limit that the request exceeds, and a tokenizer that fails the probe triggers a download.
    assert str(directory) in message or is_option_error or "(offline)" in message, message
    return True


def main(duration_seconds, *names):
    faulthandler.enable()
    logging.disable(logging.WARNING)
    run_count = failure_count = 0
    with TemporaryDirectory() as temporary_directory:
        root, deadline = prepare_models(Path(temporary_directory)), time.monotonic() + float(duration_seconds)
        for seed in count(random.randrange(1 << 30)):
            for name in names or TARGETS:
                print(f"{name} {seed}".ljust(40), end="\r", flush=True)  # remains visible after a crash
                run_count += 1
                try:
                    is_rejected(name, seed, root)
                except Exception:
                    failure_count += 1
                    print(f"\n{traceback.format_exc(limit=-2)}")
            if time.monotonic() > deadline:
                print(f"\n{failure_count} failures in {run_count} runs")
                return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
