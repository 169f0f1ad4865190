"""Identifies the encoder and decoder GGUF files, and converts between two numberings of their private tensor types."""

import shutil
from pathlib import Path

from audiopy.formats.atomic import atomic_write
from audiopy.formats.gguf_file import GgufFile, TensorEntry, architecture_of
from audiopy.formats.tensors import I2_S, I8_S

SPEC = Path(__file__).with_name("vibeasr.yaml")
ENCODER, DECODER = "vae_weights", "lm_weights"
AUDIO_CPP_TYPE_IDS = {36: 43, 37: 42}  # maps Microsoft's type ids to audio.cpp's; the data is identical
PRIVATE_TYPES = {36: I2_S, 43: I2_S, 37: I8_S, 42: I8_S}


def detect_role(file: GgufFile) -> str | None:
    """Return `ENCODER` or `DECODER` for `file`, or None if it is neither."""
    architecture = file.get_value("general.architecture", str, "")
    if architecture == "vibeasr-vae":
        return ENCODER
    # Only the ternary tensor type distinguishes the decoder from an ordinary Qwen2 model.
    if architecture == "qwen2" and any(PRIVATE_TYPES.get(entry.type_id) is I2_S for entry in file.entries):
        return DECODER
    return None


def probe_file(path: Path) -> str | None:
    """Return the role of the file `path` in a vibeasr model, or None."""
    return detect_role(GgufFile(path)) if architecture_of(path) in ("vibeasr-vae", "qwen2") else None


def open_model_file(path: Path, role: str | None = None) -> GgufFile:
    """Open `path`, which must be a vibeasr encoder or decoder, and must have `role` if that is set."""
    file = GgufFile(path)
    if (actual_role := detect_role(file)) is None or role not in (None, actual_role):
        expected = {ENCODER: "encoder", DECODER: "decoder", None: "encoder or decoder"}[role]
        raise file.create_error(
            f"not a vibeasr {expected} (its architecture is {file.get_value('general.architecture', str)!r:.80})"
        )
    return file


def list_entries_to_renumber(file: GgufFile) -> list[TensorEntry]:
    """Return the entries of `file` that have Microsoft's type ids."""
    file.tensors(PRIVATE_TYPES)  # validates the sizes, the only evidence that the ids denote these types
    return [entry for entry in file.entries if entry.type_id in AUDIO_CPP_TYPE_IDS]


def renumber_type_ids(source: Path, destination: Path) -> None:
    """Atomically write a copy of `source` with audio.cpp's type ids to `destination`, which may be the same path."""
    entries = list_entries_to_renumber(open_model_file(source))
    with atomic_write(destination) as temporary_path:
        shutil.copyfile(source, temporary_path)
        with temporary_path.open("r+b") as copy:
            for entry in entries:
                copy.seek(entry.type_id_offset)
                copy.write(AUDIO_CPP_TYPE_IDS[entry.type_id].to_bytes(4, "little"))
        shutil.copymode(source, temporary_path)
