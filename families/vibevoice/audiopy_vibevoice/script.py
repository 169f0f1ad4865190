"""Parses multi-speaker scripts, and builds their prompts for the 1.5B model."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from audiopy.errors import OptionError
from audiopy.formats.tokenizer import Tokenizer
from audiopy.tts import TextSegmenter

MAX_SPEAKERS = 4

_SPEAKER_LABEL = re.compile(
    r"""
    [-*+>#_`\s]*+                            # a Markdown bullet, quote, heading or emphasis
    (?P<bracket>[\[(\u3010\uff08])?
    speaker[\s_#-]*+(?P<number>\d{1,9}+)
    (?(bracket)
        \s*+[:\uff1a]?[\])\u3011\uff09][*_`]*+\s*+(?:[:\uff1a\u2013\u2014]|-+(?!\S))?
        | [*_`]*+\s*+(?:[:\uff1a\u2013\u2014]|-+(?!\S)|$)
    )
    (?:[*_`]++(?!\S))?                       # the end of the emphasis
    (?P<text>.*)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_INSTRUCTION = (
    " Transform the text provided by various speakers into speech output,"
    " utilizing the distinct voice of each respective speaker.\n"
)


class Turn(NamedTuple):
    speaker: int
    text: str


class MarkerIds(NamedTuple):
    start: int
    end: int
    frame: int
    end_of_text: int


def parse_script(text: str) -> list[Turn]:
    """Parse `text` into turns. Speakers are renumbered from 0 in ascending order of their labels.

    A label is "Speaker 1" before a colon, a dash or the end of its line, or in brackets, with any Markdown around it.
    A line without a label continues the previous speaker.
    """
    lines = [line.strip() for line in text.splitlines()]
    labels = [_SPEAKER_LABEL.fullmatch(line) for line in lines]
    speaker, turns = next((int(label["number"]) for label in labels if label), 0), []
    for line, label in zip(lines, labels, strict=True):
        speaker, spoken_text = (int(label["number"]), label["text"].strip()) if label else (speaker, line)
        if spoken_text:
            turns.append(Turn(speaker, spoken_text))
    speaker_numbers = sorted({turn.speaker for turn in turns})
    if not turns:
        raise OptionError("the text is empty except for its speaker labels")
    if len(speaker_numbers) > MAX_SPEAKERS:
        raise OptionError(
            f"the script has {len(speaker_numbers)} speakers, and the model supports at most {MAX_SPEAKERS}"
        )
    return [Turn(speaker_numbers.index(turn.speaker), turn.text) for turn in turns]


class ScriptTemplate:
    def __init__(self, tokenizer: Tokenizer, markers: MarkerIds) -> None:
        self._tokenizer = tokenizer
        self.markers = markers

    def build_prefix_ids(self, voice_frame_counts: Sequence[int]) -> list[int]:
        """Return the ids of the prompt's prefix, with `voice_frame_counts[i]` placeholders for speaker i's voice."""
        encode, markers = self._tokenizer.encode, self.markers
        ids = encode(_INSTRUCTION) + (encode(" Voice input:\n") if voice_frame_counts else [])
        for speaker, frame_count in enumerate(voice_frame_counts):
            ids += [
                *encode(f" Speaker {speaker}:"),
                markers.start,
                *[markers.frame] * frame_count,
                markers.end,
                *encode("\n"),
            ]
        return ids + encode(" Text input:\n")

    def iter_suffix_ids(self, turns: Sequence[Turn], token_budget: int) -> Iterator[list[int]]:
        """Split `turns` into parts of about `token_budget` tokens, and yield each part's ids after the prefix."""
        suffix_ids = [*self._tokenizer.encode(" Speech output:\n"), self.markers.start]
        ids: list[int] = []
        for turn in turns:
            segmenter = TextSegmenter([turn.text], self._tokenizer)
            while segmenter.has_more():
                spoken_text = "".join(word for word, _ in segmenter.read_utterance(token_budget)).strip()
                line_ids = self._tokenizer.encode(f" Speaker {turn.speaker}: {spoken_text}\n")
                if ids and len(ids) + len(line_ids) > token_budget:
                    yield ids + suffix_ids
                    ids = []
                ids += line_ids
        yield ids + suffix_ids
