"""Renders a transcript for reading: a sentence on each line, or Markdown paragraphs."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from audiopy.output.speaker_labels import format_prefix
from audiopy.output.text_units import count_columns, join_units, split_into_units
from audiopy.tasks import Segment
from audiopy.tasks.transcript import join_texts

_SENTENCE_PAUSE_SECONDS = 2.0
_MAX_SENTENCE_UNITS = 150  # beyond this, the model has stopped punctuating
# The pause that ends a paragraph falls linearly from this value to 0 as the paragraph grows to the maximum length.
_PARAGRAPH_PAUSE_SECONDS = 4.0
_MAX_PARAGRAPH_COLUMNS = 700
# A dollar sign before a digit cannot close a formula, so amounts stay readable.
_MARKDOWN_MARKUP = re.compile(r"[\\`*_\[\]~|]|\$(?!\d)")
_HTML_MARKUP = re.compile(r"<|&(?=#?\w+;)")


class _Sentence(NamedTuple):
    start: float
    end: float
    text: str
    speaker: str | None


def render_text(segments: Sequence[Segment]) -> str:
    """Return one line for each sentence of `segments`, which starts with the speaker if that changed."""
    lines, speaker = [], None
    for sentence in _iter_sentences(segments):
        lines.append(f"{format_prefix(sentence.speaker) if sentence.speaker != speaker else ''}{sentence.text}\n")
        speaker = sentence.speaker
    return "".join(lines)


def render_markdown(segments: Sequence[Segment]) -> str:
    """Return paragraphs of the sentences of `segments`, each of which starts with its time and speaker."""
    paragraphs = []
    for sentences in _iter_paragraphs(segments):
        minutes, seconds = divmod(int(sentences[0].start), 60)
        prefix = _escape_markdown(format_prefix(sentences[0].speaker))
        heading = f"[{minutes // 60:02}:{minutes % 60:02}:{seconds:02}] {prefix}".rstrip()
        paragraphs.append(f"**{heading}** {_escape_markdown(join_texts(sentence.text for sentence in sentences))}\n")
    return "\n".join(paragraphs)


def _iter_sentences(segments: Sequence[Segment]) -> Iterator[_Sentence]:
    """Yield the sentences of `segments`. Where punctuation is missing, the end of a segment may end one."""
    units, start_index = split_into_units(segments), 0
    has_punctuation = any(unit.ends_sentence for unit in units)
    for stop_index, (unit, following) in enumerate(zip_longest(units, units[1:]), 1):
        is_implied_end = unit.ends_segment and (
            not (following and has_punctuation)
            or following.speaker != unit.speaker
            or stop_index - start_index > _MAX_SENTENCE_UNITS
            or (following.start - unit.end >= _SENTENCE_PAUSE_SECONDS and not following.text[0].islower())
        )
        if unit.ends_sentence or is_implied_end:
            yield _Sentence(units[start_index].start, unit.end, join_units(units[start_index:stop_index]), unit.speaker)
            start_index = stop_index


def _iter_paragraphs(segments: Sequence[Segment]) -> Iterator[list[_Sentence]]:
    paragraph: list[_Sentence] = []
    column_count = 0
    for sentence in _iter_sentences(segments):
        min_pause = _PARAGRAPH_PAUSE_SECONDS * (1 - column_count / _MAX_PARAGRAPH_COLUMNS)
        if paragraph and (
            sentence.speaker != paragraph[-1].speaker or max(sentence.start - paragraph[-1].end, 0) >= min_pause
        ):
            yield paragraph
            paragraph, column_count = [], 0
        paragraph.append(sentence)
        column_count += count_columns(sentence.text)
    if paragraph:
        yield paragraph


def _escape_markdown(text: str) -> str:
    """Escape the inline markup of `text`. Block markup is not parsed, since `text` never starts a line."""
    escaped = _MARKDOWN_MARKUP.sub(r"\\\g<0>", text)
    return _HTML_MARKUP.sub(lambda match: "&lt;" if match[0] == "<" else "&amp;", escaped)
