"""Renders a transcript as SRT or WebVTT."""

import html
import re

import pysubs2

from audiopy.output.cue_layout import CueLine, lay_out_cues
from audiopy.output.cue_timing import schedule_cues
from audiopy.output.speaker_labels import get_display_name
from audiopy.output.subtitle_style import SubtitleStyle
from audiopy.tasks import Transcript

# SRT has no escapes, so an invisible word joiner breaks up what players would parse as a tag, a time or a command.
_SRT_MARKUP = re.compile(r"(?<=<)(?=.*>)|(?<=<)(?=\S)|(?<=--)(?=>)|(?<=\{)|(?<=&)(?=[\w#]+;)")
_BACKSLASH_COMMAND = re.compile(r"(?<=\\)(?=[A-Za-z])")
_JOINER = "\N{WORD JOINER}"


def render_subtitles(transcript: Transcript, format: str, style: SubtitleStyle) -> str:
    """Return `transcript` in `format`. In "srt" speakers are prefixes of the text, and in "vtt" voice tags."""
    cues = lay_out_cues(transcript.segments, style, has_prefixes=format == "srt")
    format_line = _format_srt_line if format == "srt" else _format_vtt_line
    file = pysubs2.SSAFile()
    for cue, (start_ms, end_ms) in zip(cues, schedule_cues(cues, transcript.duration, style), strict=True):
        lines = (_BACKSLASH_COMMAND.sub(_JOINER, format_line(line)) for line in cue.lines)
        file.append(pysubs2.SSAEvent(start_ms, end_ms, r"\N".join(lines)))
    return file.to_string(format, keep_ssa_tags=True)


def _format_srt_line(line: CueLine) -> str:
    return _SRT_MARKUP.sub(_JOINER, line.text)


def _format_vtt_line(line: CueLine) -> str:
    text = html.escape(line.text, quote=False)
    return f"<v {html.escape(get_display_name(line.speaker), quote=False)}>{text}</v>" if line.speaker else text
