"""Transcripts as text, subtitles, tables and JSON, and reading saved JSON transcripts."""

from audiopy.output.json_transcript import read_transcript, render_failure_row, render_problems
from audiopy.output.prose import render_text
from audiopy.output.writers import FORMATS, render

__all__ = ["FORMATS", "read_transcript", "render", "render_failure_row", "render_problems", "render_text"]
