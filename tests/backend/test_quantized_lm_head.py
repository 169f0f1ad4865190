import os
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from audiopy.backend import Backend, Weight, ops
from audiopy.formats.tensors import F16, MappedFile
from support import sample_normal


@pytest.fixture
def table(make_weight, rng, cache, monkeypatch):
    monkeypatch.setattr("audiopy.backend.quantized_lm_head._MIN_CACHED_BYTES", 0)
    return make_weight(sample_normal(rng, 2048, 128), F16).stored


def is_argmax_correct(table, isa=None):
    weight, rows = Weight(table), table.to_floats()
    run_argmax = Backend(2, instruction_set=isa).compile(lambda x: ops.argmax_linear(x, weight))
    return np.concatenate([run_argmax(batch) for batch in np.split(rows, 256)]).tolist() == list(range(len(rows)))


def test_the_cache_entry_is_written_once_and_reused(table, cache):
    assert is_argmax_correct(table)
    (entry,) = cache.glob("weights/*")
    inode = entry.stat().st_ino

    assert is_argmax_correct(table)
    assert entry.stat().st_ino == inode


def test_the_cache_entry_is_valid_for_any_instruction_set(table, isa):
    is_argmax_correct(table)

    assert is_argmax_correct(table, isa)


@pytest.mark.parametrize("offset", [0, 300, 40_000, -9000, -32])
@pytest.mark.parametrize("length", [1, 4096])
def test_a_corrupt_cache_entry_is_rebuilt(table, cache, offset, length):
    is_argmax_correct(table)
    (entry,) = cache.glob("weights/*")
    original, data = entry.read_bytes(), np.fromfile(entry, np.uint8)
    data[offset:][:length] ^= 0x40
    data.tofile(entry)

    assert is_argmax_correct(table)
    assert entry.read_bytes() == original


def test_a_file_replaced_after_opening_gets_its_own_cache_entry(table, make_weight, rng):
    path = table.storage.path
    make_weight(sample_normal(rng, *table.shape), F16).stored.storage.path.replace(path)

    assert is_argmax_correct(table)
    assert is_argmax_correct(replace(table, storage=MappedFile(path)))


def test_a_file_overwritten_with_unchanged_mtime_invalidates_the_cache_entry(table, make_weight, rng):
    path, original_stat = table.storage.path, table.storage.path.stat()
    is_argmax_correct(table)
    shutil.copyfile(make_weight(sample_normal(rng, *table.shape), F16).stored.storage.path, path)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))

    assert is_argmax_correct(replace(table, storage=MappedFile(path)))


def test_an_unwritable_cache_directory_logs_nothing(table, cache, caplog):
    cache.write_text("not a directory")

    assert is_argmax_correct(table)
    assert not caplog.records


def test_argmax_works_without_a_home_directory(table, monkeypatch):
    monkeypatch.setattr("audiopy.formats.tensor_cache.user_cache_path", Mock(side_effect=RuntimeError("no home")))

    assert is_argmax_correct(table)
