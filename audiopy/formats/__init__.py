"""Model files and tokenizers."""
