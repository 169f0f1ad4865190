import pytest

from parakeet.tiny_checkpoint import sample_tensors, write_checkpoint


@pytest.fixture
def tensors():
    return sample_tensors(8, has_biases=False)


@pytest.fixture
def checkpoint(tmp_path, cache, tensors):
    return write_checkpoint(tmp_path / "parakeet", tensors)
