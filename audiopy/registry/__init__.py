"""From a request to a loaded model: specs, plugins and files."""

from audiopy.registry.auto import AutoModel
from audiopy.registry.conformance import check_family
from audiopy.registry.downloads import download_preset
from audiopy.registry.family import Family, ModelPackage, hookimpl
from audiopy.registry.registry import ModelLoadRequest, Registry, load
from audiopy.registry.spec import ModelSpec, read_spec

__all__ = [
    "AutoModel",
    "Family",
    "ModelLoadRequest",
    "ModelPackage",
    "ModelSpec",
    "Registry",
    "check_family",
    "download_preset",
    "hookimpl",
    "load",
    "read_spec",
]
