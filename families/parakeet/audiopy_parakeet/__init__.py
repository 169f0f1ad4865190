"""The parakeet family: NVIDIA's Parakeet TDT, and whatever shares its layout."""

from pathlib import Path

import audiopy
from audiopy.languages import parse_language
from audiopy.tasks import Options
from audiopy_parakeet.checkpoint import probe_file
from audiopy_parakeet.model import Parakeet
from audiopy_parakeet.session import LANGUAGES


def check_options(options: Options) -> None:
    parse_language(options["language"], LANGUAGES)


@audiopy.hookimpl
def audiopy_families() -> list[audiopy.Family]:
    spec = Path(__file__).with_name("parakeet.yaml")
    return [audiopy.Family(spec, load=Parakeet, probe=probe_file, check_options=check_options, languages=LANGUAGES)]
