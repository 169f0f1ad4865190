import os
import shutil
from itertools import count

import numpy as np
import pytest

import audiopy
from audiopy.backend import Backend, Weight, choose_device, list_instruction_sets, quantize
from audiopy.formats.tensors import F32, I2_S, I8_S, MappedFile, StoredTensor, append_scale, pack_ternary
from support import DIGITS, copy_vibevoice


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(params=list_instruction_sets())
def isa(request):
    return request.param


@pytest.fixture
def backend(isa):
    return Backend(2, instruction_set=isa)


@pytest.fixture(scope="session")
def device():
    """The device on which ggml's built-in ops are tested. A backend that is missing fails those tests."""
    return choose_device(os.environ.get("AUDIOPY_TEST_BACKEND", "portable"))


@pytest.fixture
def portable(device):
    return Backend(1, device)  # ggml's threads would wait for each other on a busy machine


@pytest.fixture
def reference_backend(device):
    return Backend(2, device, kernels=False)


@pytest.fixture
def make_weight(tmp_path):
    """Stores values in a file of their own. Integer types take whole numbers and a scale."""
    numbers = count()

    def store_tensor(data, shape, tensor_type):
        path = tmp_path / f"weight{next(numbers)}"
        data.tofile(path)
        return StoredTensor(path.name, shape, tensor_type, MappedFile(path), 0)

    def create_weight(values, tensor_type, scale=1.0):
        if tensor_type not in (I8_S, I2_S):
            data = quantize(store_tensor(np.float32(values), values.shape, F32), tensor_type)
        else:
            data = {I8_S: append_scale, I2_S: pack_ternary}[tensor_type](np.int8(values), scale)
        return Weight(store_tensor(data, values.shape, tensor_type))

    return create_weight


@pytest.fixture(scope="session")
def digits():
    return audiopy.load(DIGITS)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Replaces the user's cache directory."""
    monkeypatch.setattr("audiopy.formats.tensor_cache.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(DIGITS, tmp_path / "model")


@pytest.fixture(scope="session")
def vibevoice(tmp_path_factory):
    return copy_vibevoice(tmp_path_factory.mktemp("vibevoice"))
