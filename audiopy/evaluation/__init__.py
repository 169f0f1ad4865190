"""Scores a model's transcripts against references."""
