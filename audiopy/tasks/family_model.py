"""The protocol of a family's loaded weights."""

from collections.abc import Mapping
from typing import Protocol

from audiopy.backend import Backend
from audiopy.tasks.recognizer import AutoregressiveRecognizer, Recognizer
from audiopy.tasks.speech import Synthesizer


class FamilyModel(Protocol):
    """Validated, read-only weights, which any number of sessions share."""

    @property
    def variant(self) -> str | None:
        """Which of the spec's variants it is, if the spec has any."""
        ...

    def describe(self) -> Mapping[str, object]:
        """The hyperparameters, for `--inspect`."""
        ...

    def session(self, backend: Backend) -> Recognizer | AutoregressiveRecognizer | Synthesizer:
        """A new session, whose graphs and caches are on `backend`."""
        ...
