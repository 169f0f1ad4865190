"""An option's type and limits, and the options that every recognizer has."""

import math
import os
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from audiopy.tasks import to_single_line

_TYPES: dict[str, type] = {"bool": bool, "int": int, "float": float, "string": str, "enum": str}


class OptionSpec(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    # An index is one of `values`, or an integer from 0. Names and recordings are mappings with text as keys.
    type: Literal["bool", "int", "float", "string", "enum", "index", "path", "names", "recordings"]
    default: bool | int | float | str
    description: str
    min: float = -math.inf  # of a number, or of a string's length
    max: float = math.inf
    values: tuple[str, ...] = ()
    scope: Literal["request", "load"] = "request"  # a load option is fixed when the model is loaded

    def __post_init__(self) -> None:
        self.convert_value(self.default)

    @property
    def accepts_paths(self) -> bool:
        """Whether a value can name a file, which a server's client must not."""
        return self.type in ("path", "recordings")

    def convert_value(self, value: object) -> Any:
        """`value` in this option's type. It may be text, as from the command line."""
        if self.type in ("names", "recordings"):
            return self._parse_mapping(value)
        if self.type == "path":
            if not isinstance(value, str | os.PathLike):
                raise ValueError(f"must be a path, not {value!r}")
            return os.fsdecode(value)
        scalar = value.item() if hasattr(value, "item") else value  # a numpy scalar
        if self.type == "index":
            return self._parse_index(scalar)
        try:
            converted: Any = msgspec.convert(scalar, _TYPES[self.type], strict=False)
        except msgspec.ValidationError:
            converted = self._parse_float(scalar)
        if self.type == "enum" and converted not in self.values:
            raise ValueError(f"must be one of {', '.join(self.values)}, not {value!r}")
        is_text = isinstance(converted, str)
        magnitude = len(converted.encode().decode()) if is_text else converted  # encoding rejects lone surrogates
        if not self.min <= magnitude <= self.max or magnitude in (math.inf, -math.inf):
            limits = {"at least": self.min, "at most": self.max}
            allowed = " and ".join(f"{label} {limit:.10g}" for label, limit in limits.items() if math.isfinite(limit))
            raise ValueError(f"must be {allowed or 'finite'}{' characters long' if is_text else ''}, not {magnitude}")
        return converted

    def _parse_index(self, value: object) -> str:
        if (text := str(value)) in self.values:
            return text
        if not (text.isascii() and text.isdigit()):
            raise ValueError(f"must be {', '.join(self.values)} or a number from 0, not {value!r}")
        return str(int(text))

    def _parse_mapping(self, value: object) -> dict[str, object]:
        pairs: list[tuple[str, object]]
        if isinstance(value, str):
            items = (item.partition("=") for item in value.split(",") if item.strip())
            pairs = [(key.strip(), text.strip()) for key, _, text in items]
        elif isinstance(value, Mapping):
            pairs = [(str(key), item) for key, item in value.items()]
        else:
            raise ValueError(f"must be a mapping, or KEY=VALUE pairs separated by commas, not {value!r}")
        for key, item in pairs:
            if isinstance(item, str) and not item:
                raise ValueError(f"has no value for {key!r}")
            for name in (key, item) if self.type == "names" else (key,):
                if not (isinstance(name, str) and name.strip() and name.encode().decode() == to_single_line(name)):
                    raise ValueError(f"takes names that are one line of text, not {name!r}")
        if len(mapping := dict(pairs)) < len(pairs):
            raise ValueError("has the same key twice")
        return mapping

    def _parse_float(self, value: object) -> float:
        try:
            if self.type == "float" and isinstance(value, str):
                return float(value)  # accepts ".5", which is not a JSON number
        except ValueError:
            pass
        raise ValueError(f"must be of type {self.type}, not {value!r}")


# The pipeline reads these, so every recognizer has them. A spec may declare one to change its default.
PIPELINE_OPTIONS = {
    "hotwords": OptionSpec("string", "", "Names and terms to favor, separated by commas or line breaks.", max=20_000),
    "hotword_bias": OptionSpec("float", 5.0, "The logit bias for a hotword's tokens.", min=0, max=100),
    "split_channels": OptionSpec("bool", False, "Transcribe each channel as a speaker of its own."),
    "audio_track": OptionSpec(
        "index",
        "auto",
        "The audio track, from 0. With auto, the first with speech, starting from the language's or the default one.",
        values=("auto", "all"),
    ),
    "start": OptionSpec("float", 0.0, "The second at which to start. Times stay those of the recording.", min=0),
    "end": OptionSpec("float", 0.0, "The second at which to stop. With 0, the end of the recording.", min=0),
    "loop_guard": OptionSpec("bool", True, "Split and retry a chunk that repeats or hits the token limit."),
    "audio_chunk_mode": OptionSpec(
        "enum",
        "auto",
        "With none there is no speech detection: all audio is transcribed, and split only at the model's limit.",
        values=("auto", "none"),
    ),
    "audio_chunk_seconds": OptionSpec("float", 30.0, "The maximum duration of a chunk.", min=1),
    "diarize": OptionSpec(
        "bool", False, "Label the speakers, as 1, 2 and so on in the order in which they first speak."
    ),
    "num_speakers": OptionSpec(
        "int", 0, "Diarize into this number of speakers. With 0, diarize estimates it.", min=0, max=100
    ),
    "diarization_model": OptionSpec(
        "path",
        "",
        "For diarize: a directory with segmentation.onnx and embedding.onnx. By default they are downloaded.",
    ),
    "speaker_names": OptionSpec("names", "", "Names to replace speaker labels, as in 1=Ann,2=Bob."),
    "speaker_voices": OptionSpec(
        "recordings", "", "Diarize, and name speakers from a recording of each, as in Ann=ann.wav,Bob=bob.wav."
    ),
}
