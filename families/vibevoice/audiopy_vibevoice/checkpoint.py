"""Opens Microsoft's checkpoint directories, vibevoice.cpp's GGUFs and audiopy's GGUFs through one interface.

Tensors have Microsoft's names without `model.`, except that the speech encoders and decoder have shorter prefixes and
the language models use GGUF names, under `lm.` and `tts_lm.`.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from audiopy.backend import Weights
from audiopy.errors import ModelError
from audiopy.formats.checkpoint import read_checkpoint
from audiopy.formats.gguf_file import GgufFile, architecture_of
from audiopy.formats.gguf_tokenizer import GgufTokenizer
from audiopy.formats.json_file import parse_json, read_json
from audiopy.formats.qwen import to_gguf_name
from audiopy.formats.tokenizer import QWEN_WORD_PATTERN, JsonTokenizer, Tokenizer
from audiopy.formats.vocabulary import Vocabulary
from audiopy.registry import ModelPackage
from audiopy_vibevoice import vibevoice_cpp
from audiopy_vibevoice.config import Config
from audiopy_vibevoice.probing import AUDIOPY_ARCHITECTURE, VIBEVOICE_CPP_ARCHITECTURE, detect_variant

FORMAT_VERSION = 1
VERSION_KEY, CONFIG_KEY = "audiopy.format_version", "audiopy.config"


@dataclass
class Checkpoint:
    package: ModelPackage
    config: Config
    weights: Weights
    converted_file: GgufFile | None = None  # set for audiopy's own GGUF, which embeds the vocabulary

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer: Tokenizer
        if self.converted_file:
            tokenizer = GgufTokenizer(Vocabulary.from_gguf(self.converted_file))
        elif (path := self.package.get_optional_file("tokenizer")).suffix == ".json":
            tokenizer = JsonTokenizer(path, QWEN_WORD_PATTERN)
        else:
            tokenizer = GgufTokenizer(Vocabulary.from_gguf(GgufFile(path), prefix="tokenizer"))
        vocab_size = self.config.decoder_config.vocab_size
        if not vocab_size // 2 < tokenizer.ordinary_token_count <= vocab_size:
            raise ModelError(
                f"{tokenizer.path}: its {tokenizer.ordinary_token_count} tokens do not fit a model "
                f"with vocab_size={vocab_size}"
            )
        return tokenizer


def open_checkpoint(package: ModelPackage) -> Checkpoint:
    """Open the model file of `package`, in any of the three formats."""
    path = package.files["model"]
    architecture = architecture_of(path)
    if architecture not in (AUDIOPY_ARCHITECTURE, VIBEVOICE_CPP_ARCHITECTURE):
        return _open_directory(package, path.parent)
    file = GgufFile(path)
    if architecture == VIBEVOICE_CPP_ARCHITECTURE:
        weights = Weights(
            path, {vibevoice_cpp.map_tensor_name(name): tensor for name, tensor in file.tensors().items()}
        )
        try:
            return Checkpoint(package, msgspec.convert(vibevoice_cpp.read_config(file, weights), Config), weights)
        except msgspec.ValidationError as error:
            raise file.create_error(str(error)) from error
    if (version := file.get_value(VERSION_KEY, int)) != FORMAT_VERSION:
        raise file.create_error(f"its format version is {version}, which needs a newer audiopy")
    return Checkpoint(
        package, parse_json(file.get_value(CONFIG_KEY, str), Config, path), Weights(path, file.tensors()), file
    )


def _open_directory(package: ModelPackage, directory: Path) -> Checkpoint:
    config = read_json(directory / "config.json", Config)
    if detect_variant(directory / "config.json") is None:
        raise ModelError(f"{directory}: this is the BitNet's float checkpoint; convert it with the family vibeasr")
    tensors = {_map_tensor_name(name): tensor for name, tensor in read_checkpoint(directory).items()}
    return Checkpoint(package, config, Weights(directory, tensors))


def _map_tensor_name(name: str) -> str:
    if match := re.fullmatch(r"model\.(tts_)?language_model\.(.+)", name):
        return f"{match[1] or ''}lm.{to_gguf_name(match[2])}"
    return "lm.output.weight" if name == "lm_head.weight" else name.removeprefix("model.").replace("_tokenizer.", "_")
