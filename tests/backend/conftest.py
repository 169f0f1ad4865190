import pytest

from audiopy.backend import Backend, list_instruction_sets


@pytest.fixture(params=[*list_instruction_sets(), "device"])
def any_backend(request, device):
    """The CPU kernels of each instruction set, and then ggml's built-in ops."""
    return Backend(1, device) if request.param == "device" else Backend(2, instruction_set=request.param)


@pytest.fixture(params=["cpu", "device"])
def cpu_or_device(request, device):
    return Backend(1, device if request.param == "device" else None)
