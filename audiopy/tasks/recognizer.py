"""The two protocols of a recognition session. A family implements one of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, Protocol, runtime_checkable

from audiopy.formats.tensors import Floats
from audiopy.generation import Finish, LogitsProcessor, StageTimer, Steps
from audiopy.tasks.transcript import Segment

Options = Mapping[str, Any]
"""Every option of the family and of the pipeline, validated and with defaults filled in."""


@dataclass(frozen=True)
class Capabilities:
    """What a recognizer supports."""

    languages: tuple[str, ...] = ()  # the codes that the option `language` takes
    word_timestamps: bool = False
    hotwords: bool = False
    translation: bool = False
    speakers: bool = False  # if so, silences do not end a chunk, since speakers are numbered within it


@dataclass(frozen=True)
class Gap:
    """An interval of a chunk that none of its text covers, at `text_offset` in the segment `segment_index`."""

    start: float
    end: float
    segment_index: int
    text_offset: int


@dataclass(frozen=True)
class PieceResult:
    """The result for one chunk of audio."""

    piece: int  # the chunk's index in a call of `Recognizer.recognize`, and otherwise 0
    segments: tuple[Segment, ...]  # timed from the start of the chunk
    finish: Finish
    prompt_tokens: int = 0
    generated_tokens: int = 0
    malformed: bool = False  # the segments are what could be recovered from malformed output
    language: str | None = None  # the spoken language's code
    gaps: tuple[Gap, ...] | None = None  # in order; if given, the pipeline retries those that hold speech
    stops_early: bool = False  # the model signaled that the last gap holds speech that it did not transcribe
    is_unreliable: bool = False  # the text failed the family's checks, so the pipeline samples again
    no_speech_probability: float = 0.0  # the model's own estimate, if it has one
    language_probabilities: Mapping[str, float] | None = None  # by code, if `language` was detected
    is_doubtful: bool = False  # the text passed, but is less probable than that of clear speech


class Recognizer(Protocol):
    """The simple protocol: chunks in, results out. The scheduler makes one call at a time.

    The attributes `max_batch_size` and `capabilities` are optional.
    """

    sample_rate: int
    frame_samples: int  # chunks are split at multiples of this
    tracks_speakers: bool  # as `Capabilities.speakers`
    most_samples: int  # the maximum length of a chunk, whatever the options

    def recognize(
        self,
        pieces: Sequence[Floats],
        options: Options,
        /,
        *,
        rules: Sequence[LogitsProcessor] = (),
        cancel: Event | None = None,
        stopwatch: StageTimer | None = None,
    ) -> Iterator[PieceResult]:
        """Yield one result for each of the independent mono chunks `pieces`.

        `rules` are logits processors, `cancel` is set when no caller waits for the results any longer, and
        `stopwatch` takes the stages "encoder", "prefill" and "decode".
        """
        ...

    def token_ids(self, text: str) -> list[int]:
        """The tokens in which the model would write `text`."""
        ...


class ChunkInput(NamedTuple):
    """One chunk with its own options. `cancel` and `timer` belong to the call that it is part of."""

    samples: Floats
    options: Options
    logits_processors: Sequence[LogitsProcessor]
    cancel: Event
    timer: StageTimer
    is_language_probe: bool = False  # only `language_probabilities` is needed, and `options` may be another model's


class Resources(NamedTuple):
    """Rows of a decoding step and cells of the KV cache: a session's budget, or one chunk's maximum use of it."""

    rows: int
    kv_cells: int = 0


@runtime_checkable
class AutoregressiveRecognizer(Protocol):
    """The protocol with steps. Chunks join and leave a running batch between steps, whatever their options.

    The optional attribute `has_linear_cost` says that two short chunks take no longer than one of their total length.
    """

    sample_rate: int
    frame_samples: int  # chunks are split at multiples of this
    max_samples: int  # the maximum length of a chunk, whatever the options
    capabilities: Capabilities
    budget: Resources

    def estimate_resources(self, chunk: ChunkInput) -> Resources:
        """The most that `chunk` can use of the budget. Any thread may call this, and it may raise `OptionError`."""
        ...

    def recognize_chunk(self, chunk: ChunkInput) -> Steps[PieceResult]:
        """A coroutine that transcribes `chunk`. It runs on the scheduler's thread."""
        ...

    def tokenize(self, text: str) -> list[int]:
        """The tokens in which the model would write `text`. Any thread may call this."""
        ...
