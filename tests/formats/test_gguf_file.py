import gguf
import numpy as np
import pytest

from audiopy import ModelError
from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.gguf_writer import write_gguf
from audiopy.formats.tensors import I2_S, I8_S
from audiopy_vibeasr.files import PRIVATE_TYPES
from support import DECODER_FILE, DIGITS, sample_normal


@pytest.fixture
def reference_file(tmp_path, rng):
    """A file from the gguf package's own writer, and the arrays in it."""
    arrays = {"a": sample_normal(rng, 3, 64), "b": np.float16(sample_normal(rng, 2, 5, 4)), "c": sample_normal(rng, 7)}
    writer = gguf.GGUFWriter(tmp_path / "test.gguf", "test")
    writer.add_uint32("count", 7)
    writer.add_float32("ratio", 0.5)
    writer.add_array("numbers", [3, 1, 4])
    writer.add_array("words", ["é", "", "two words"])
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "test.gguf", arrays


def read_all_values(path):
    file = GgufFile(path)
    tensors = {name: tensor.to_floats() for name, tensor in file.tensors().items()}
    return (
        file.get_value("count", int),
        file.get_value("ratio", float),
        file.get_integers("numbers", ()),
        list(file.get_strings("words")),
        tensors,
    )


def test_a_file_written_by_the_gguf_package_is_read(reference_file):
    path, arrays = reference_file

    *values, tensors = read_all_values(path)

    assert values == [7, 0.5, (3, 1, 4), ["é", "", "two words"]]
    np.testing.assert_equal(tensors, arrays)


def test_a_file_truncated_at_any_byte_is_rejected_with_its_name(reference_file, tmp_path):
    original = reference_file[0].read_bytes()
    for length in range(len(original) - 4):  # the last four bytes are padding
        (tmp_path / "prefix.gguf").write_bytes(original[:length])
        with pytest.raises(ModelError, match=r"prefix\.gguf: .*(truncated|empty|not a GGUF)"):
            read_all_values(tmp_path / "prefix.gguf")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_corrupt_header_is_read_or_rejected_and_raises_nothing_else(reference_file, tmp_path, rng):
    original, rejected_count = np.fromfile(reference_file[0], np.uint8), 0
    for _ in range(3000):
        corrupt = original.copy()
        corrupt[rng.integers(0, 340, 2)] = rng.choice([0, 1, 8, 9, 36, 127, 255], 2)
        corrupt.tofile(tmp_path / "corrupt.gguf")
        try:
            read_all_values(tmp_path / "corrupt.gguf")
        except ModelError:
            rejected_count += 1

    assert 1000 < rejected_count < 3000


def test_private_type_ids_must_be_declared_and_match_the_tensor_sizes():
    file = GgufFile(DIGITS / DECODER_FILE)

    assert file.tensors(PRIVATE_TYPES)["blk.0.attn_q.weight"].type is I2_S
    with pytest.raises(ModelError, match="unsupported type id 36"):
        file.tensors()
    with pytest.raises(ModelError, match="does not fit its type"):
        file.tensors({36: I8_S})


def test_strings_of_any_length_and_content_are_read_and_found(tmp_path, rng):
    fragments = ["a", "b", "é", "\0", "\1" + "\0" * 7, "Ġ" * 128, "c" * 8]  # some resemble length prefixes
    for word_count, fragment_probability in [(1, 0.5), (2, 0.5), (300, 0.5), (30_000, 0.001)]:
        words = [
            "".join(fragments[index] for index in rng.integers(len(fragments), size=rng.integers(5)))
            if rng.random() < fragment_probability
            else str(number)
            for number in range(word_count)
        ]
        write_gguf(tmp_path / "words.gguf", "test", {"words": words, "after": ["x"]}, [])

        file = GgufFile(tmp_path / "words.gguf")

        assert (list(file.get_strings("words")), list(file.get_strings("after"))) == (words, ["x"])
        assert file.get_strings("words").find_indices([*words, "c" * 17]) == {
            word: index for index, word in enumerate(words)
        }
