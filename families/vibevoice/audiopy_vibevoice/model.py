"""Builds whichever of the three models a checkpoint holds."""

from audiopy.registry import ModelPackage
from audiopy_vibevoice.asr import AsrModel
from audiopy_vibevoice.checkpoint import open_checkpoint
from audiopy_vibevoice.cloning import CloningModel
from audiopy_vibevoice.realtime import RealtimeModel


def load_model(package: ModelPackage) -> RealtimeModel | CloningModel | AsrModel:
    """Bind the weights of `package` to the model class of its variant."""
    checkpoint = open_checkpoint(package)
    if checkpoint.config.variant == "realtime":
        return RealtimeModel(checkpoint)
    return CloningModel(checkpoint) if checkpoint.config.variant == "cloning" else AsrModel(checkpoint)
