"""The whisper family: OpenAI's Whisper, and whatever shares its layout."""

from pathlib import Path

import audiopy
from audiopy_whisper.checkpoint import probe_file
from audiopy_whisper.model import Whisper
from audiopy_whisper.tokens import PUBLISHED_LANGUAGES, check_options


@audiopy.hookimpl
def audiopy_families() -> list[audiopy.Family]:
    spec = Path(__file__).with_name("whisper.yaml")
    return [
        audiopy.Family(spec, load=Whisper, probe=probe_file, check_options=check_options, languages=PUBLISHED_LANGUAGES)
    ]
