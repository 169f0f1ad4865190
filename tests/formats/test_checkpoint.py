import zipfile

import numpy as np
import pytest

from audiopy import ModelError
from audiopy.formats.checkpoint import read_checkpoint
from audiopy.formats.tensors import MappedFile
from support import sample_normal, write_safetensors
from torch_support import write_state_dict


def test_a_pytorch_state_dict_is_memory_mapped_in_its_stored_types(tmp_path, rng):
    values = np.float32(rng.integers(-100, 100, (3, 5)))  # exact in all three types
    arrays = {"F32": values, "F16": np.float16(values), "BF16": np.uint16(values.view(np.uint32) >> 16)}
    special_cases = {"transposed": np.asfortranarray(values), "scalar": np.array(2.5, np.float32)}
    write_state_dict(tmp_path / "pytorch_model.bin", arrays | special_cases)

    tensors = read_checkpoint(tmp_path)

    assert list(tensors) == [*arrays, *special_cases]
    assert [(tensors[name].type.name, type(tensors[name].storage)) for name in arrays] == [
        (name, MappedFile) for name in arrays
    ]
    for name in (*arrays, "transposed"):
        np.testing.assert_array_equal(tensors[name].to_floats(), values)
    assert tensors["scalar"].to_floats().tolist() == [2.5]


def test_integer_and_empty_safetensors_are_skipped(tmp_path, rng):
    arrays = {"counter": np.array(3, np.int64), "empty": np.zeros((0, 2)), "weight": sample_normal(rng, 2, 3)}
    write_safetensors(tmp_path / "model.safetensors", arrays)

    tensors = read_checkpoint(tmp_path)

    assert list(tensors) == ["weight"]
    np.testing.assert_array_equal(tensors["weight"].to_floats(), arrays["weight"])


def test_safetensors_take_precedence(tmp_path, rng):
    write_state_dict(tmp_path / "pytorch_model.bin", {"old": sample_normal(rng, 2)})
    write_safetensors(tmp_path / "model.safetensors", {"new": sample_normal(rng, 2)})

    assert list(read_checkpoint(tmp_path)) == ["new"]


@pytest.mark.parametrize(
    ("arrays", "compression", "cause"),
    [({}, zipfile.ZIP_STORED, "not a state dict"), ({"x": np.ones(2, np.float32)}, zipfile.ZIP_DEFLATED, "compressed")],
)
def test_an_unusable_archive_is_rejected(tmp_path, arrays, compression, cause):
    write_state_dict(tmp_path / "pytorch_model.bin", arrays, compression)

    with pytest.raises(ModelError, match=rf"pytorch_model\.bin: .*{cause}"):
        read_checkpoint(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_corrupt_state_dict_is_read_or_rejected_and_raises_nothing_else(tmp_path, rng):
    path, rejected_count = tmp_path / "pytorch_model.bin", 0
    write_state_dict(path, {"a": sample_normal(rng, 2, 3), "b": np.asfortranarray(sample_normal(rng, 3, 2))})
    original = np.fromfile(path, np.uint8)

    for _ in range(1000):
        corrupt = original.copy()
        corrupt[rng.integers(len(corrupt))] = rng.integers(256)
        corrupt.tofile(path)
        try:
            assert all(tensor.to_floats().shape == tensor.shape for tensor in read_checkpoint(tmp_path).values())
        except ModelError:
            rejected_count += 1

    assert 300 < rejected_count < 1000
