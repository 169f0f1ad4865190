"""The vibevoice family: Microsoft's VibeVoice-Realtime-0.5B, VibeVoice-1.5B and VibeVoice-ASR."""

from pathlib import Path

import audiopy
from audiopy.registry import ModelPackage
from audiopy.tasks import FamilyModel
from audiopy_vibevoice.probing import probe_file


# The rest is imported on use, so that other families do not start slower for it.
def _load_model(package: ModelPackage) -> FamilyModel:
    from audiopy_vibevoice.model import load_model

    return load_model(package)


def _convert_model(source: Path, destination: Path, tensor_type: str | None) -> None:
    from audiopy_vibevoice.convert import convert_checkpoint

    convert_checkpoint(source, destination, tensor_type)


@audiopy.hookimpl
def audiopy_families() -> list[audiopy.Family]:
    return [
        audiopy.Family(
            Path(__file__).with_name("vibevoice.yaml"), load=_load_model, probe=probe_file, convert=_convert_model
        )
    ]
