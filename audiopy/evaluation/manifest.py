"""Reads manifests: JSON Lines files of recordings and their reference texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import langcodes
import msgspec

from audiopy.errors import AudiopyError, OptionError
from audiopy.evaluation.scoring import NORMALIZER_LANGUAGES, UNDETERMINED_LANGUAGE
from audiopy.formats.text_file import read_lines
from audiopy.languages import find_language

_MIN_ENGLISH_ASCII_FRACTION = 0.995  # of the letters, which allows for a few foreign names


class _Row(msgspec.Struct):
    audio: Annotated[str, msgspec.Meta(min_length=1)]
    text: str | None = None
    language: str | None = None


@dataclass(frozen=True)
class ManifestEntry:
    line_number: int
    audio: str  # as the manifest has it
    path: Path
    text: str  # empty if the row has none
    language: str | None  # a code


def read_manifest(path: Path) -> list[ManifestEntry]:
    """The rows of the manifest `path`. An invalid one raises an `AudiopyError` with its line number."""
    entries = []
    for line_number, line in enumerate(read_lines(path), 1):
        if not (line := line.strip()):
            continue
        try:
            row = msgspec.json.decode(line, type=_Row)
            language = parse_language(row.language or "")
        except (msgspec.DecodeError, RecursionError) as error:
            example = '{"audio": "a.wav", "text": "Hello."}'
            raise AudiopyError(f"{path}:{line_number}: {error}; expected one line such as {example}") from error
        except OptionError as error:
            raise AudiopyError(f"{path}:{line_number}: {error}") from error
        text = (row.text or "").strip()
        entries.append(ManifestEntry(line_number, row.audio, path.parent / row.audio, text, language))
    return entries


def parse_language(text: str) -> str | None:
    """The code for the language name or tag `text`, or None if it is blank or "auto"."""
    if (tag := text.strip().lower()) in ("", "auto"):
        return None
    if code := find_language(tag, sorted(NORMALIZER_LANGUAGES)):
        return code
    if not langcodes.tag_is_valid(tag):
        raise OptionError(f"the language {text!r} is not a language's name or code, such as German or de", "language")
    return langcodes.Language.get(tag).language or UNDETERMINED_LANGUAGE


def guess_language(references: Sequence[str]) -> str:
    """English if `references` have hardly any letters outside ASCII, or else undetermined.

    The language that a model detects is not used, since all models must be scored by the same rules.
    """
    letters = [character for text in references for character in text if character.isalpha()]
    is_english = sum(map(str.isascii, letters)) >= _MIN_ENGLISH_ASCII_FRACTION * len(letters)
    return "en" if is_english else UNDETERMINED_LANGUAGE
