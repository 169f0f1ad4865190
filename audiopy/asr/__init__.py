"""The speech recognition pipeline and its stages."""

from audiopy.asr.chat_recognizer import ChatRecognizer
from audiopy.asr.chat_template import ChatTemplate, SpecialIds
from audiopy.asr.gaps import find_gaps_between, is_gap_search_enabled
from audiopy.asr.json_segments import parse_segments
from audiopy.asr.pipeline import TranscriptionPipeline
from audiopy.asr.recognizer_set import Member, RecognizerSet
from audiopy.asr.stream import TranscriptStream

__all__ = [
    "ChatRecognizer",
    "ChatTemplate",
    "Member",
    "RecognizerSet",
    "SpecialIds",
    "TranscriptStream",
    "TranscriptionPipeline",
    "find_gaps_between",
    "is_gap_search_enabled",
    "parse_segments",
]
