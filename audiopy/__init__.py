"""Fast speech to text and text to speech on ordinary computers.

model = audiopy.load("vibeasr")
print(model.transcribe("talk.mp3").text)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from audiopy.errors import AudioError, AudiopyError, ModelError, OptionError, SpecError

if TYPE_CHECKING:
    from audiopy.asr import TranscriptStream
    from audiopy.model import Model
    from audiopy.output import read_transcript, render
    from audiopy.problems import Reason
    from audiopy.registry import Family, ModelLoadRequest, Registry, hookimpl, load
    from audiopy.tasks import (
        Capabilities,
        Metrics,
        Problem,
        Progress,
        Segment,
        SpeakerTurn,
        SpeakOptions,
        Speech,
        SpeechMetrics,
        TranscribeOptions,
        Transcript,
        Word,
    )
    from audiopy.tts import SpeechStream

    __version__: str

__all__ = [
    "AudioError",
    "AudiopyError",
    "Capabilities",
    "Family",
    "Metrics",
    "Model",
    "ModelError",
    "ModelLoadRequest",
    "OptionError",
    "Problem",
    "Progress",
    "Reason",
    "Registry",
    "Segment",
    "SpeakOptions",
    "SpeakerTurn",
    "SpecError",
    "Speech",
    "SpeechMetrics",
    "SpeechStream",
    "TranscribeOptions",
    "Transcript",
    "TranscriptStream",
    "Word",
    "hookimpl",
    "load",
    "read_transcript",
    "render",
]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `audiopy --help` loads neither numpy nor ggml.
    if name == "__version__":
        return import_module("importlib.metadata").version("audiopy")
    if name not in __all__:
        raise AttributeError(f"module 'audiopy' has no attribute {name!r}")
    modules = (import_module(f"audiopy.{module}") for module in ("problems", "tasks", "registry", "model", "output"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))
