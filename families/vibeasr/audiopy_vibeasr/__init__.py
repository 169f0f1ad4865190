"""The vibeasr family: Microsoft's VibeVoice-ASR-BitNet."""

import audiopy
from audiopy_vibeasr.convert import convert_checkpoint
from audiopy_vibeasr.files import SPEC, probe_file
from audiopy_vibeasr.model import VibeAsr


@audiopy.hookimpl
def audiopy_families() -> list[audiopy.Family]:
    return [audiopy.Family(SPEC, load=VibeAsr, probe=probe_file, convert=convert_checkpoint)]
