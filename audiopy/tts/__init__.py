"""The speech synthesis pipeline: text segmentation, voices and speech streams."""

from audiopy.tts.segmentation import TextSegmenter
from audiopy.tts.speech_queue import SpeechQueue
from audiopy.tts.stream import SpeechStream, validate_text
from audiopy.tts.voice_cache import VoiceCache

__all__ = ["SpeechQueue", "SpeechStream", "TextSegmenter", "VoiceCache", "validate_text"]
