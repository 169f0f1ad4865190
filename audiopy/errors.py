"""Errors caused by the input. Each message is one line that names the file and the cause."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from audiopy.tasks import Transcript


class AudiopyError(Exception):
    """The base of every error that audiopy raises on purpose."""

    transcripts: Sequence[Transcript | None] = ()
    """If `Model.transcribe_many` raised it: one entry for each recording, None where it is unfinished."""


class ModelError(AudiopyError):
    """A model's files are missing, corrupt or inconsistent, it cannot do the requested task, or inference failed."""


class SpecError(AudiopyError):
    """A model spec is missing or invalid."""


class OptionError(AudiopyError, ValueError):
    """An option is unknown, or its value is not allowed. `option` is its name, if the error concerns one."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class AudioError(AudiopyError):
    """A recording cannot be read or written."""


def to_audiopy_error(error: BaseException) -> BaseException:
    """A `ModelError` caused by `error`, which a model's session raised, unless it is an `AudiopyError` or an exit."""
    if isinstance(error, AudiopyError) or not isinstance(error, Exception):
        return error
    cause = "out of memory" if isinstance(error, MemoryError) else " ".join(f"{type(error).__name__}: {error}".split())
    wrapped = ModelError(f"inference failed ({cause})")
    wrapped.__cause__ = error
    return wrapped
