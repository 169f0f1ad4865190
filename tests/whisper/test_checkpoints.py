import json
import logging
import shutil
from threading import Event

import huggingface_hub
import numpy as np
import pytest

import audiopy
from audiopy import ModelError
from audiopy.backend import Backend
from audiopy.formats.checkpoint import read_checkpoint
from audiopy.generation import StageTimer, run_steps
from audiopy.tasks import ChunkInput
from audiopy_whisper.model import Whisper
from support import PI, resolve_package, sample_normal, write_safetensors
from torch_support import write_state_dict

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def narrow(tiny_package, tmp_path, rng):
    """A random checkpoint in two shards, with n_mels=128, one decoder layer and its teacher's alignment heads."""
    source, directory = tiny_package.files["config"].parent, tmp_path / "narrow"
    directory.mkdir()
    for name in ("tokenizer.json", "generation_config.json"):
        shutil.copy(source / name, directory)
    sizes = {384: 32, 1536: 64, 80: 128}
    config = json.loads((source / "config.json").read_text()) | {
        "decoder_layers": 1,
        "num_mel_bins": 128,
        "d_model": 32,
    }
    config |= {f"{part}coder_{key}": n for part in ("en", "de") for key, n in (("ffn_dim", 64), ("attention_heads", 2))}
    (directory / "config.json").write_text(json.dumps(config))
    shards = {"en.safetensors": {}, "de.safetensors": {}}
    for name, tensor in read_checkpoint(source).items():
        if "decoder.layers" not in name or "layers.0" in name:
            shards[f"{name[6:8]}.safetensors"][name] = sample_normal(rng, *(sizes.get(n, n) for n in tensor.shape)) / 4
    for shard, arrays in shards.items():
        write_safetensors(directory / shard, arrays)
    index = {name: shard for shard, arrays in shards.items() for name in arrays}
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    return directory


def recognize_tone(model_path, **overrides):
    """The session's result for one second of a sine wave, without the pipeline's VAD and retries."""
    package = resolve_package(model_path)
    options = package.spec.resolve_options({"max_tokens": 6, "language": "en", **overrides})
    chunk = ChunkInput(np.sin(np.arange(16_000, dtype=np.float32)), options, (), Event(), StageTimer())
    return run_steps(Whisper(package).session(Backend(1)).recognize_chunk(chunk))


def test_a_sharded_distilled_checkpoint_with_128_mel_bins_runs_and_times_its_words(narrow):
    result = recognize_tone(narrow, word_timestamps=True, loop_guard=False)

    assert 0 < result.generated_tokens <= 6
    assert result.segments[0].words


def test_a_checkpoint_with_a_pruned_decoder_rejects_translation(narrow):
    with pytest.raises(audiopy.OptionError, match="not trained to translate"):
        audiopy.load(narrow).transcribe(PI, translate=True)


def test_an_older_layout_of_the_tokenizer_gives_the_same_result(narrow, hub):
    expected, tokenizer = recognize_tone(narrow), json.loads((narrow / "tokenizer.json").read_text())
    (narrow / "vocab.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
    (narrow / "merges.txt").write_text("#version: 0.2\n" + "\n".join(tokenizer["model"]["merges"]))
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"][1:107]}
    (narrow / "added_tokens.json").write_text(json.dumps(added))
    (narrow / "tokenizer.json").unlink()
    (narrow / "generation_config.json").unlink()

    assert recognize_tone(narrow) == recognize_tone("example/narrow") == expected


def test_weights_are_quantized_once_and_again_after_corruption_or_a_change(narrow, cache):
    expected = recognize_tone(narrow)
    (entry,) = cache.glob("weights/*")
    inode = entry.stat().st_ino
    assert (recognize_tone(narrow), entry.stat().st_ino) == (expected, inode)

    entry.write_bytes(entry.read_bytes()[:-100])
    assert recognize_tone(narrow) == expected
    entry.write_bytes(entry.read_bytes().replace(b"conv1.weight", b"conv7.weight"))
    assert recognize_tone(narrow) == expected
    intact_bytes = entry.read_bytes()
    entry.write_bytes(intact_bytes[:-8192] + bytes(4096) + intact_bytes[-4096:])
    assert (recognize_tone(narrow), entry.read_bytes()) == (expected, intact_bytes)

    arrays = {name: -tensor.to_floats() for name, tensor in read_checkpoint(narrow).items() if "decoder" in name}
    write_safetensors(narrow / "de.safetensors", arrays)
    assert recognize_tone(narrow) != expected
    assert list(cache.glob("weights/*")) == [entry]


def test_without_a_writable_cache_it_warns_and_gives_the_same_result(narrow, cache, caplog):
    expected = recognize_tone(narrow)
    shutil.rmtree(cache)
    cache.write_text("not a directory")

    with caplog.at_level(logging.WARNING):
        assert recognize_tone(narrow) == expected
    assert "quantized at every start" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d_model": 64}, "conv1.weight has shape"),
        ({"encoder_layers": 3}, "more layers than 3"),
        ({"decoder_layers": 2}, "is missing"),
        ({"encoder_attention_heads": 3}, "config.json: the attention heads"),
        ({"activation_function": "relu"}, "config.json: .*activation_function"),
    ],
)
def test_a_config_that_does_not_fit_is_rejected(narrow, change, message):
    (narrow / "config.json").write_text(json.dumps(json.loads((narrow / "config.json").read_text()) | change))

    with pytest.raises(ModelError, match=message):
        audiopy.load(narrow)


@pytest.fixture
def hub(narrow, tmp_path, monkeypatch):
    """Serves the narrow checkpoint beside a file that is not needed, and lists what is fetched."""
    fetched, root = [], tmp_path / "hub" / "models--example--narrow"

    def download_file(repository, name, revision):
        for directory in ("refs", "snapshots/abc"):
            (root / directory).mkdir(parents=True, exist_ok=True)
        (root / "refs" / revision).write_text("abc")
        fetched.append(name)
        return shutil.copy(narrow / name, root / "snapshots" / "abc")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: ["big.bin", *(f.name for f in narrow.iterdir())])
    return fetched


def test_any_repository_loads_and_then_needs_no_network(narrow, hub, monkeypatch):
    assert recognize_tone("example/narrow") == recognize_tone(narrow)
    assert set(hub) == {file.name for file in narrow.iterdir()}

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", None)
    assert recognize_tone("example/narrow") == recognize_tone(narrow)


def test_a_repository_of_an_unknown_family_is_rejected_before_its_weights_are_fetched(narrow, hub):
    (narrow / "config.json").write_text('{"model_type": "bert"}')

    with pytest.raises(ModelError, match="example/narrow: it contains no model of a known family"):
        audiopy.load("example/narrow")
    assert hub == ["config.json"]


def test_a_repositorys_options_are_validated_before_its_weights_are_fetched(narrow, hub):
    with pytest.raises(audiopy.OptionError, match="beam_size"):
        audiopy.Registry.default().load(audiopy.ModelLoadRequest("example/narrow"), "asr", {"beam_size": 0})
    assert hub == ["config.json"]


def test_sharded_pytorch_weights_give_the_same_result(narrow, hub):
    expected, tensors = recognize_tone(narrow), read_checkpoint(narrow)
    weight_map = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        write_state_dict(
            narrow / shard, {name: tensors[name].to_floats() for name in tensors if weight_map[name] == shard}
        )
    (narrow / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for path in list(narrow.glob("*safetensors*")):
        path.unlink()

    assert recognize_tone(narrow) == recognize_tone("example/narrow") == expected
