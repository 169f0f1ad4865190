from dataclasses import replace

import pytest

from audiopy.backend import Backend
from audiopy_vibeasr.model import VibeAsr
from support import resolve_package
from synthetic_vibeasr import MODEL_CONFIGS, write_checkpoint


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic")
    write_checkpoint(directory, replace(MODEL_CONFIGS["narrow"], hidden_size=256))
    return VibeAsr(resolve_package(directory)).decoder


@pytest.fixture(params=["cpu", "device"])
def cpu_or_device(request, portable):
    return Backend(1) if request.param == "cpu" else portable
