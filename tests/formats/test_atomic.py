import os
import stat

import pytest

from audiopy.formats.atomic import atomic_write, open_output


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_and_is_private_while_it_is_written(tmp_path, mode):
    (path := tmp_path / "file").touch()
    path.chmod(mode)

    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600

    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_new_file_has_the_default_mode_and_may_have_the_longest_name(tmp_path):
    (tmp_path / "reference").touch()

    with open_output(path := tmp_path / ("a" * 255)) as file:
        file.write(b"new")

    assert (path.read_text(), path.stat().st_mode) == ("new", (tmp_path / "reference").stat().st_mode)


def test_a_fifo_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_output(path) as file:
            file.write(b"old")
            file.seek(0)
            file.write(b"new")

        assert (reader.read(), path.is_fifo()) == (b"new", True)
