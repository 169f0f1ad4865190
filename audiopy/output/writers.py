"""Renders a transcript in any of the output formats."""

from collections.abc import Mapping

from audiopy.errors import OptionError
from audiopy.output.json_transcript import render_json, render_row, replace_surrogates, round_transcript
from audiopy.output.prose import render_markdown, render_text
from audiopy.output.speaker_labels import rename_speakers
from audiopy.output.subtitle_style import SubtitleStyle
from audiopy.output.tables import render_rttm, render_tsv
from audiopy.tasks import Transcript

FORMATS = ("txt", "md", "srt", "vtt", "json", "jsonl", "tsv", "rttm")


def render(
    transcript: Transcript,
    format: str,
    *,
    speaker_names: Mapping[str, str] | None = None,
    max_line_length: int = SubtitleStyle.max_line_length,
    max_line_count: int = SubtitleStyle.max_line_count,
    max_reading_speed: float = SubtitleStyle.max_reading_speed,
) -> str:
    """Return `transcript` as text in `format`: "txt", "md", "srt", "vtt", "json", "jsonl", "tsv" or "rttm".

    `speaker_names` maps speaker labels to their replacements. The other options apply to subtitles:
    `max_line_length` is in columns, `max_line_count` is for each cue, and `max_reading_speed` is in columns a second.
    """
    style = SubtitleStyle(max_line_length, max_line_count, max_reading_speed)
    transcript = round_transcript(rename_speakers(transcript, speaker_names) if speaker_names else transcript)
    match format:
        case "txt":
            text = render_text(transcript.segments)
        case "md":
            text = render_markdown(transcript.segments)
        case "srt" | "vtt":
            from audiopy.output.subtitles import render_subtitles  # imported lazily, since pysubs2 is slow to import

            text = render_subtitles(transcript, format, style)
        case "json":
            text = render_json(transcript)
        case "jsonl":
            text = render_row(transcript)
        case "tsv":
            text = render_tsv(transcript.segments)
        case "rttm":
            text = render_rttm(transcript)
        case _:
            raise OptionError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    return replace_surrogates(text)
