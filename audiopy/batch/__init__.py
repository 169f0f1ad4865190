"""Transcription of many files: output paths, resuming, a local executor and a Ray executor."""
