"""The functions of audiopy.h. Only the shared library imports this."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from itertools import count
from typing import Any

import msgspec
import numpy as np

from audiopy import registry
from audiopy.errors import AudioError, AudiopyError, ModelError, OptionError, SpecError
from audiopy.model import Model
from audiopy.output import render, render_problems
from audiopy.tasks import Speech, Transcript

Pointer = Any

_library = import_module("_audiopy_capi")  # cffi registers it as the library starts
ffi, lib = _library.ffi, _library.lib

_STATUSES: dict[type[Exception], int] = {
    OptionError: lib.AUDIOPY_BAD_ARGUMENT,
    ModelError: lib.AUDIOPY_BAD_MODEL,
    SpecError: lib.AUDIOPY_BAD_MODEL,
    AudioError: lib.AUDIOPY_BAD_AUDIO,
}
_MAX_MESSAGE_BYTES = 2000  # fits startup.c's buffer


class _LoadOptions(msgspec.Struct, forbid_unknown_fields=True):
    family: str | None = None
    backend: str = "cpu"
    device: int = 0
    threads: int | None = None
    precision: str | None = None


@dataclass
class _HandleEntry:
    value: Model | Transcript | Speech
    texts: dict[str | None, Pointer] = field(default_factory=dict)  # owned until the handle is freed


_entries: dict[int, _HandleEntry] = {}
_handle_counter = count(1)


def _export_function(name: str) -> Callable[[Callable[..., None]], None]:
    """Return a decorator that implements audiopy_`name`, and converts exceptions to statuses."""

    def register_function(function: Callable[..., None]) -> None:
        def call_function(*arguments: object) -> Any:
            try:
                function(*arguments)
            except Exception as error:
                message = str(error) if isinstance(error, AudiopyError) else repr(error)
                truncated = message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
                lib.set_last_error(truncated.encode())
                return _STATUSES.get(type(error), lib.AUDIOPY_FAILED)
            return lib.AUDIOPY_OK

        ffi.def_extern(f"python_{name}", error=lib.AUDIOPY_FAILED)(call_function)

    return register_function


@_export_function("load")
def load_model(name: Pointer, threads: int, model: Pointer) -> None:
    _create_handle(model, lambda: registry.load(_read_string(name, "name"), threads=threads or None))


@_export_function("load_on_device")
def load_model_on_device(name: Pointer, backend: Pointer, device: int, threads: int, model: Pointer) -> None:
    def create_model() -> Model:
        path, backend_name = _read_string(name, "name"), _read_string(backend, "backend")
        return registry.load(path, backend=backend_name, device=device, threads=threads or None)

    _create_handle(model, create_model)


@_export_function("load_with_options")
def load_model_with_options(name: Pointer, options: Pointer, model: Pointer) -> None:
    def create_model() -> Model:
        settings = msgspec.structs.asdict(_parse_json(options, _LoadOptions))
        return registry.load(_read_string(name, "name"), **settings)

    _create_handle(model, create_model)


@_export_function("transcribe")
def transcribe_file(model: int, path: Pointer, options: Pointer, transcript: Pointer) -> None:
    _create_handle(
        transcript,
        lambda: _get_value(model, Model).transcribe(
            _read_string(path, "path"), **_parse_options(model, "asr", options)
        ),
    )


@_export_function("transcribe_samples")
def transcribe_samples(
    model: int, samples: Pointer, sample_count: int, sample_rate: int, options: Pointer, transcript: Pointer
) -> None:
    def create_transcript() -> Transcript:
        data = (
            ffi.buffer(_require_pointer(samples, "samples"), sample_count * ffi.sizeof("float"))
            if sample_count
            else b""
        )
        return _get_value(model, Model).transcribe(
            (np.frombuffer(data, np.float32), sample_rate), **_parse_options(model, "asr", options)
        )

    _create_handle(transcript, create_transcript)


@_export_function("text")
def get_text(transcript: int, format_name: Pointer, result: Pointer) -> None:
    value, name = _get_value(transcript, Transcript), _read_string(format_name, "format") if format_name else None
    rendered = ffi.new("char[]", (value.text if name is None else render(value, name)).replace("\0", "").encode())
    _require_pointer(result, "text")[0] = _entries[transcript].texts.setdefault(name, rendered)


@_export_function("speak")
def speak_text(model: int, text: Pointer, voice: Pointer, options: Pointer, speech: Pointer) -> None:
    voice_name = _read_string(voice, "voice") if voice else None
    _create_handle(
        speech,
        lambda: _get_value(model, Model).speak(
            _read_string(text, "text"), voice=voice_name, **_parse_options(model, "tts", options)
        ),
    )


@_export_function("samples")
def get_samples(speech: int, result: Pointer, sample_count: Pointer, sample_rate: Pointer) -> None:
    value = _get_value(speech, Speech)
    _require_pointer(result, "samples")[0] = ffi.from_buffer("float[]", value.samples)
    _require_pointer(sample_count, "count")[0] = len(value.samples)
    _require_pointer(sample_rate, "rate")[0] = value.sample_rate


@_export_function("save")
def save_speech(speech: int, path: Pointer) -> None:
    _get_value(speech, Speech).save(_read_string(path, "path"))


@_export_function("truncated")
def get_truncated(handle: int, result: Pointer) -> None:
    value: Any = _get_value(handle, Transcript, Speech)
    _require_pointer(result, "truncated")[0] = value.truncated


@_export_function("problems")
def get_problems(handle: int, result: Pointer) -> None:
    value: Any = _get_value(handle, Transcript, Speech)
    rendered = ffi.new("char[]", render_problems(value.problems).encode())
    _require_pointer(result, "json")[0] = _entries[handle].texts.setdefault("problems", rendered)


@_export_function("free")
def free_handle(handle: int) -> None:
    if handle and not _entries.pop(handle, None):
        raise OptionError(f"{handle} is not a handle, or was freed")


def _create_handle(result: Pointer, create_value: Callable[[], Model | Transcript | Speech]) -> None:
    """Store a handle for the value of `create_value` in `result`. After a failure it is 0, which is safe to free."""
    _require_pointer(result, "the pointer for the new handle")[0] = 0
    handle = next(_handle_counter)
    _entries[handle] = _HandleEntry(create_value())
    result[0] = handle


def _get_value[T](handle: int, *value_types: type[T]) -> T:
    entry = _entries.get(handle)
    if entry is None or not isinstance(entry.value, value_types):
        expected = " or ".join(value_type.__name__.lower() for value_type in value_types)
        raise OptionError(f"{handle} is not a {expected} handle, or was freed")
    return entry.value


def _require_pointer(pointer: Pointer, name: str) -> Pointer:
    if not pointer:
        raise OptionError(f"{name} is NULL")
    return pointer


def _read_string(pointer: Pointer, name: str) -> str:
    return os.fsdecode(ffi.string(_require_pointer(pointer, name)))


def _parse_options(model: int, task: str, pointer: Pointer) -> dict[str, Any]:
    return _get_value(model, Model).resolve_options(task, _parse_json(pointer, dict[str, object]))


def _parse_json[T](pointer: Pointer, value_type: type[T]) -> T:
    """The JSON object at `pointer` as `value_type`. NULL stands for an empty object."""
    try:
        return msgspec.json.decode(ffi.string(pointer) if pointer else b"{}", type=value_type)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise OptionError(f"the options are not a JSON object of the expected form: {error}") from error
