import pytest

import audiopy
from audiopy_whisper.tokens import Tokens
from support import resolve_package


@pytest.fixture(scope="session")
def tiny_package():
    return resolve_package("whisper-tiny")


@pytest.fixture(scope="session")
def tiny():
    return audiopy.load("whisper-tiny")


@pytest.fixture(scope="session")
def tokens(tiny_package):
    return Tokens(tiny_package.files["tokenizer"], 51_865, [1, 2])
