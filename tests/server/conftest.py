import shutil

import pytest

from server_support import load_test_model, run_server
from support import DIGITS


@pytest.fixture(scope="session")
def server(vibevoice, tmp_path_factory):
    cloning = shutil.copytree(vibevoice / "tts", tmp_path_factory.mktemp("served") / "cloning")
    (cloning / "voices").mkdir()
    for name in ("ref_a.wav", "ref_b.wav"):
        (cloning / name).rename(cloning / "voices" / name)
    models = (
        load_test_model(DIGITS),
        load_test_model(vibevoice / "realtime", max_tokens=8),
        load_test_model(cloning, max_tokens=2),
    )
    with run_server(*models) as handle:
        yield handle
