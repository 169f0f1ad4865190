"""The pyannote family: speaker labels from pyannote's segmentation model and CAM++ speaker embeddings."""

from pathlib import Path

import audiopy
from audiopy_pyannote.model import Pyannote, probe_file


@audiopy.hookimpl
def audiopy_families() -> list[audiopy.Family]:
    return [audiopy.Family(Path(__file__).with_name("pyannote.yaml"), load=Pyannote, probe=probe_file)]
