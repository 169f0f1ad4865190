"""The protocols that families implement, and the result types."""

from audiopy.problems import Problem
from audiopy.tasks.diarizer import DiarizationModel, Diarizer, Speaker
from audiopy.tasks.family_model import FamilyModel
from audiopy.tasks.options import SpeakOptions, TranscribeOptions
from audiopy.tasks.recognizer import (
    AutoregressiveRecognizer,
    Capabilities,
    ChunkInput,
    Gap,
    Options,
    PieceResult,
    Recognizer,
    Resources,
)
from audiopy.tasks.speech import Speech, SpeechMetrics, Synthesizer
from audiopy.tasks.transcript import Metrics, Progress, Segment, SpeakerTurn, Transcript, Word, to_single_line

__all__ = [
    "AutoregressiveRecognizer",
    "Capabilities",
    "ChunkInput",
    "DiarizationModel",
    "Diarizer",
    "FamilyModel",
    "Gap",
    "Metrics",
    "Options",
    "PieceResult",
    "Problem",
    "Progress",
    "Recognizer",
    "Resources",
    "Segment",
    "SpeakOptions",
    "Speaker",
    "SpeakerTurn",
    "Speech",
    "SpeechMetrics",
    "Synthesizer",
    "TranscribeOptions",
    "Transcript",
    "Word",
    "to_single_line",
]
