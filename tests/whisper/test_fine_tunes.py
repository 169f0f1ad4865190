"""Copies of whisper-tiny that are changed as fine-tuning and distillation change a checkpoint."""

import json
import re

import pytest

import audiopy
from audiopy.formats.checkpoint import read_checkpoint
from audiopy_whisper.tokens import Tokens
from support import PI, write_safetensors


@pytest.fixture
def checkpoint(tiny_package, tmp_path):
    for path in tiny_package.files.values():
        (tmp_path / path.name).symlink_to(path)
    return tmp_path


def update_json(path, **values):
    content = json.loads(path.read_text()) | values
    path.unlink()
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("generation_config", "expected"),
    [
        ({"language": "german"}, "de"),
        ({"language": "<|nl|>"}, "nl"),
        ({"forced_decoder_ids": [[1, 50261], [2, 50359]]}, "de"),
    ],
)
def test_a_fine_tune_keeps_its_language_unless_another_is_given(checkpoint, generation_config, expected):
    update_json(checkpoint / "generation_config.json", **generation_config)
    model, options = audiopy.load(checkpoint), {"max_tokens": 4, "loop_guard": False}

    assert model.transcribe(PI, **options).language == expected
    assert model.transcribe(PI, language="en", **options).language == "en"


def test_the_english_that_openais_config_forces_is_not_a_fine_tunes_language(checkpoint, monkeypatch):
    (checkpoint / "generation_config.json").unlink()
    assert [1, 50259] in json.loads((checkpoint / "config.json").read_text())["forced_decoder_ids"]
    monkeypatch.setattr(Tokens, "compute_language_probabilities", lambda *_: {"fr": 1.0})

    assert audiopy.load(checkpoint).transcribe(PI, max_tokens=4, loop_guard=False).language == "fr"


@pytest.mark.usefixtures("cache")
def test_a_model_that_has_forgotten_timestamps_runs_without_them(checkpoint, tokens):
    tensors = {name: tensor.to_floats() for name, tensor in read_checkpoint(checkpoint).items()}
    embeddings = tensors["model.decoder.embed_tokens.weight"] = tensors["model.decoder.embed_tokens.weight"].copy()
    embeddings[tokens.first_timestamp :] = embeddings[: tokens.end].mean(axis=0)
    (checkpoint / "model.safetensors").unlink()
    write_safetensors(checkpoint / "model.safetensors", tensors)

    transcript = audiopy.load(checkpoint).transcribe(PI, word_timestamps=True)

    assert ("".join(re.findall(r"\d", transcript.text)), transcript.problems) == ("314159", ())
    assert transcript.metrics.prompt_tokens == 4  # the last is <|notimestamps|>
    assert transcript.segments[0].end == pytest.approx(transcript.duration, abs=0.6)
