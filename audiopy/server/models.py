"""The served models, by name. All are resolved and loaded before the first request."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from threading import Event
from typing import Annotated, Any

from fastapi import Depends
from starlette.requests import HTTPConnection

from audiopy.errors import AudiopyError, OptionError
from audiopy.model import Model
from audiopy.registry import ModelLoadRequest, ModelPackage, Registry
from audiopy.registry.downloads import find_installed_package
from audiopy.server.errors import ApiError, create_unsupported_error
from audiopy.server.metrics import BATCH_SIZE
from audiopy.tts import SpeechQueue

_OPENAI_MODEL_PREFIXES = ("whisper-1", "tts-1", "gpt-")
_OPENAI_VOICES = (
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer", "verse",
)  # fmt: skip
_OPTION_ALIASES = {"prompt": ("initial_prompt", "context"), "keywords": ("hotwords",), "languages": ("language",)}


class ServedModel:
    """A `model` served as `name`. Those of `defaults` that it declares apply to every request."""

    task: str
    action: str

    def __init__(self, name: str, model: Model, defaults: Mapping[str, object]) -> None:
        self.name = name
        self.model = model
        self._defaults = {key: value for key, value in defaults.items() if key in model.spec.options}
        self._client_options = [key for key, option in model.spec.options.items() if not option.accepts_paths]
        self._created = int(time.time())
        self.resolve_options({})

    def resolve_options(self, fields: Mapping[str, object]) -> dict[str, Any]:
        """Return all the model's options for a request's `fields`, which have OpenAI's names or the spec's."""
        overrides, params = dict(self._defaults), dict[str | None, str]()
        for param, value in fields.items():
            if value not in (None, "", []):
                names = [name for name in (param, *_OPTION_ALIASES.get(param, ())) if name in self._client_options]
                if not names:
                    raise create_unsupported_error(self.name, param)
                overrides[names[0]], params[names[0]] = value, param
        try:
            return self.model.resolve_options(self.task, overrides)
        except OptionError as error:
            error.option = params.get(error.option, error.option)  # the name that the client used
            raise

    def describe_model(self) -> dict[str, object]:
        """Return the model's entry in /v1/models."""
        identity = {"id": self.name, "object": "model", "created": self._created, "owned_by": "audiopy"}
        return identity | {"task": self.task, "options": self._client_options}


class ServedRecognizer(ServedModel):
    """A served model that transcribes. With `has_diarizer`, its default diarization model needs no download."""

    task, action = "asr", "transcribe"

    def __init__(self, name: str, model: Model, defaults: Mapping[str, object], *, has_diarizer: bool = False) -> None:
        self._has_diarizer = True  # the server's own defaults may start a download
        super().__init__(name, model, defaults)
        model.preload(**(options := self.resolve_options({})))
        is_configured = options["diarize"] or bool(options["diarization_model"])
        model.load_diarizer(options | {"diarize": is_configured})
        self._has_diarizer = has_diarizer or is_configured
        model.set_batch_observer(BATCH_SIZE.labels(name).observe)

    def resolve_options(self, fields: Mapping[str, object]) -> dict[str, Any]:
        overrides = dict(fields)
        if isinstance(languages := overrides.get("languages"), list):
            # With several candidates, the model detects the language.
            overrides["languages"] = languages[0] if len(languages) == 1 else None
        if "language" not in self.model.spec.options:  # a hint, which many clients always send
            overrides |= {"language": None, "languages": None}
        options = super().resolve_options(overrides)
        return self.enable_diarization(options, "diarize") if options["diarize"] else options

    def enable_diarization(self, options: Mapping[str, Any], param: str) -> dict[str, Any]:
        """Return `options` with `diarize`, which the request's field `param` needs. No request starts a download."""
        if not self._has_diarizer:
            action = "label speakers until the server is started with --diarization-model diarization, or a directory"
            raise create_unsupported_error(self.name, param, action)
        return {**options, "diarize": True}


class ServedSynthesizer(ServedModel):
    """A served model that speaks in one of `voices`, which are preset names or paths."""

    task, action = "tts", "speak"

    def __init__(self, name: str, model: Model, defaults: Mapping[str, object], voices: Sequence[str]) -> None:
        super().__init__(name, model, defaults)
        self.voices: dict[str, str | None] = {}
        for voice in voices:
            if self.voices.setdefault(Path(voice).stem.lower(), voice) != voice:
                raise OptionError(f"{voice}: another voice has the same name")
        self.voices = self.voices or {"default": None}
        self.queue = SpeechQueue()

        # Download and validate each voice now, so that no request starts a download.
        cancelled = Event()
        cancelled.set()
        for source in self.voices.values():
            model.speak("Hello.", voice=source, cancel=cancelled)

    def resolve_voice(self, name: str | None) -> str | None:
        """Return the configured voice for `name`. A name from a request is never used as a path."""
        if name and name.lower() in self.voices:
            return self.voices[name.lower()]
        if not name or name in _OPENAI_VOICES:
            return next(iter(self.voices.values()))
        raise ApiError(f"the voice must be one of {', '.join(self.voices)}", param="voice", code="invalid_value")

    def describe_model(self) -> dict[str, object]:
        return super().describe_model() | {"voices": list(self.voices)}


class Catalog:
    """The served `models`, whose names must be unique."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.models = {served.name: served for served in models}
        if len(self.models) < len(models):
            raise AudiopyError(f"two models have the same name: {', '.join(served.name for served in models)}")

    def find_model[S: ServedModel](self, name: str | None, model_type: type[S]) -> S:
        """Return the model `name` of `model_type`. For no name or an OpenAI alias, return the first of that type."""
        if name in self.models:
            if not isinstance(served := self.models[name], model_type):
                raise create_unsupported_error(name, "model", model_type.action)
            return served
        candidates = [served for served in self.models.values() if isinstance(served, model_type)]
        if candidates and (not name or name.startswith(_OPENAI_MODEL_PREFIXES)):
            return candidates[0]
        names = ", ".join(served.name for served in candidates)
        message = f"that model is not served; use {names}" if candidates else f"no served model can {model_type.action}"
        raise ApiError(message, status=404, param="model", code="model_not_found")


async def _get_catalog(connection: HTTPConnection) -> Any:
    return connection.app.state.catalog


CatalogDependency = Annotated[Catalog, Depends(_get_catalog)]


def load_served_model(
    registry: Registry, request: ModelLoadRequest, defaults: Mapping[str, object], voices: Sequence[str]
) -> ServedModel:
    """Load the model of `request` from `registry`, with the option `defaults` and, if it speaks, `voices`."""
    package = registry.resolve(request).apply_load_options(defaults)
    model = registry.load_package(package, request)
    if ServedRecognizer.task in model.spec.tasks:
        has_diarizer = bool((diarizer := registry.find_default_diarizer()) and find_installed_package(diarizer))
        return ServedRecognizer(model.name, model, defaults, has_diarizer=has_diarizer)
    return ServedSynthesizer(model.name, model, defaults, voices or _find_bundled_voices(package))


def _find_bundled_voices(package: ModelPackage) -> list[str]:
    """Return the files in the `voices` subdirectory of `package`, and the presets beside its weights."""
    directory, presets = next(iter(package.files.values())).parent, package.spec.voices
    paths = [
        *directory.glob("voices/[!.]*"),
        *(directory.glob(f"*{PurePosixPath(presets.url).suffix}") if presets else ()),
    ]
    return sorted(str(file) for file in paths if file.is_file())
