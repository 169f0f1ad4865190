"""The protocols of a family that labels speakers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from audiopy.backend import Backend
from audiopy.formats.tensors import Floats


class Speaker(NamedTuple):
    """One person in a recording."""

    intervals: Sequence[tuple[float, float]]  # of their speech, in seconds and in order; at least one
    name: str | None = None  # that of the known voice that is theirs


class Diarizer(Protocol):
    """Finds who speaks when. Any number of threads may share it."""

    sample_rate: int

    def embed_voice(self, samples: Floats) -> Floats | None:
        """The embedding of the main speaker in the mono `samples`, or None if they have too little speech."""
        ...

    def find_speakers(
        self, blocks: Iterable[Floats], speaker_count: int | None, voices: Mapping[str, Floats], /
    ) -> list[Speaker]:
        """The speakers in consecutive mono `blocks`: at most `speaker_count`, or an estimated number if it is None.

        `voices` are results of `embed_voice`, by name. Each names at most one speaker.
        """
        ...


class DiarizationModel(Protocol):
    """What the family loads. Its members are those of `FamilyModel`, but its session is a `Diarizer`."""

    @property
    def variant(self) -> str | None: ...

    def describe(self) -> Mapping[str, object]: ...

    def session(self, backend: Backend) -> Diarizer: ...
