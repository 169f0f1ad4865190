"""The results of recognition. Times are in seconds."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from audiopy.problems import Problem

SENTENCE_ENDS = ".?!。？！"  # noqa: RUF001

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


@dataclass(frozen=True)
class Word:
    start: float
    end: float
    text: str  # as in the segment's text, without the space before it
    probability: float
    speaker: str | None = None  # that of its segment


class SpeakerTurn(NamedTuple):
    """An interval in which `speaker` talks. Those of different speakers may overlap."""

    start: float
    end: float
    speaker: str


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    speaker: str | None = None
    words: tuple[Word, ...] = ()  # if word timestamps were requested
    pauses: tuple[tuple[float, float], ...] = field(default=(), compare=False, repr=False)  # subtitles avoid these
    language: str | None = None  # the spoken language's code, if the family reports it
    avg_logprob: float | None = None  # the mean log probability of its tokens, if decoding computed a softmax
    model: str | None = None  # the id of the model that wrote it, if the loaded model chooses among several

    def replace_speaker(self, speaker: str) -> Segment:
        """The segment with `speaker` as its own and that of its words."""
        return replace(self, speaker=speaker, words=tuple(replace(word, speaker=speaker) for word in self.words))

    def shift_times(self, offset: float) -> Segment:
        """The segment with `offset` seconds added to its times, and to those of its words and pauses."""
        return replace(
            self,
            start=self.start + offset,
            end=self.end + offset,
            words=tuple(replace(word, start=word.start + offset, end=word.end + offset) for word in self.words),
            pauses=tuple((start + offset, end + offset) for start, end in self.pauses),
        )


@dataclass(frozen=True)
class Metrics:
    """The cost of one call. `wall_ms` sums the scheduler's steps in which the call took part."""

    wall_ms: float
    audio_duration_ms: float
    encoder_ms: float
    prefill_ms: float
    decode_ms: float
    prompt_tokens: int
    generated_tokens: int

    @property
    def rtf(self) -> float:
        """The real-time factor: wall time over audio time, or 0 for no audio."""
        return self.wall_ms / self.audio_duration_ms if self.audio_duration_ms else 0.0


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]
    duration: float
    truncated: bool  # whether there are `problems`
    metrics: Metrics
    language: str | None = None  # the code of the language spoken most, if the family reports it
    problems: tuple[Problem, ...] = ()
    source: str | None = field(default=None, compare=False)  # the recording's path, if it has one
    model: str | None = field(default=None, compare=False)  # the id, repository or directory name that was loaded
    options: Mapping[str, object] = field(default_factory=dict, compare=False)  # all of them, with defaults filled in
    speaker_turns: tuple[SpeakerTurn, ...] = ()  # if it was diarized: all speech, with or without words, in order

    @property
    def text(self) -> str:
        return join_texts(segment.text for segment in self.segments)


@dataclass(frozen=True)
class Progress:
    """The recording at `index` of a call is transcribed up to `position` seconds, of its stated `duration`."""

    index: int
    position: float
    duration: float | None


def join_texts(texts: Iterable[str]) -> str:
    """Join `texts` with spaces, except between characters of scripts that are written without them."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts and not (is_unspaced(parts[-1][-1]) and is_unspaced(text[0])):
            parts.append(" ")
        parts.append(text)
    return "".join(parts)


def is_unspaced(character: str) -> bool:
    """Whether `character` is Chinese or Japanese. Korean has spaces between words, and Thai at pauses."""
    is_wide = unicodedata.east_asian_width(character) in "WF" and unicodedata.category(character) != "So"
    return is_wide and not unicodedata.name(character, "").startswith("HANGUL")


def to_single_line(text: str) -> str:
    """`text` with spaces in place of line breaks and terminal control characters."""
    return _CONTROL_CHARACTERS.sub(" ", text)
