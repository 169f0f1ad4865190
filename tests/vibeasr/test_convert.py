import numpy as np
import pytest

import audiopy
from audiopy.formats.tensors import I2_S, Q6_K
from float_vibeasr import make_float_checkpoint, read_tensors
from support import GOLDEN, compute_relative_error, write_safetensors


@pytest.fixture
def float_checkpoint(tmp_path, rng):
    return tmp_path / "float", make_float_checkpoint(tmp_path / "float", rng)


def test_a_float_checkpoint_converts_to_the_published_layout(float_checkpoint, tmp_path):
    directory, arrays = float_checkpoint
    write_safetensors(directory / "model.safetensors", arrays)

    audiopy.Registry.default().convert(directory, tmp_path / "out", "vibeasr")

    actual, expected = read_tensors(tmp_path / "out"), read_tensors(GOLDEN / "model")
    assert {name: (tensor.shape, tensor.type) for name, tensor in actual.items()} == {
        name: (tensor.shape, tensor.type) for name, tensor in expected.items()
    }
    for name, tensor in expected.items():
        tolerance = {I2_S: 1e-5, Q6_K: 0.04}.get(tensor.type, 0.03 if tensor.type.trailer_bytes else 1e-9)
        assert compute_relative_error(actual[name].to_floats(), tensor.to_floats()) < tolerance, name
    assert audiopy.load(tmp_path / "out").transcribe(GOLDEN / "whole.wav").text == "Please leave the key under the mat."


def test_an_unexpected_tensor_is_rejected_and_no_file_is_written(float_checkpoint, tmp_path):
    directory, arrays = float_checkpoint
    write_safetensors(directory / "model.safetensors", arrays | {"model.stray.bias": np.ones(3)})

    with pytest.raises(audiopy.ModelError, match=r"unexpected tensor .*stray"):
        audiopy.Registry.default().convert(directory, tmp_path / "out", "vibeasr")

    assert not list((tmp_path / "out").iterdir())
