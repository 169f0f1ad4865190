import http.server
import json
import os
import pickle
import re
import shutil
import threading
import zipfile
from functools import partial

import huggingface_hub
import msgspec
import numpy as np
import pytest

import audiopy
from audiopy import ModelError, OptionError
from audiopy.backend import Backend
from audiopy.formats.checkpoint import read_checkpoint
from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.gguf_writer import PlannedTensor, write_gguf
from audiopy.formats.qwen import to_gguf_name
from audiopy.formats.tensors import F32
from audiopy.formats.tokenizer import QWEN_WORD_PATTERN, JsonTokenizer
from audiopy.formats.torch_pickle import read_torch_pickle
from audiopy.formats.vocabulary import Vocabulary
from audiopy.registry import download_preset
from audiopy.registry.spec import Presets
from audiopy_vibevoice import convert as converter
from audiopy_vibevoice.cloning import GuidedDecoder
from audiopy_vibevoice.model import load_model
from support import ROOT, VIBEVOICE, compute_relative_error, resolve_package, write_safetensors

VOICE = VIBEVOICE / "realtime" / "voice.pt"


def synthesize_frames(model, voice=VOICE):
    return audiopy.load(model).speak("Hello there.", voice=voice, max_tokens=2).samples


def convert_model(*arguments, **options):
    audiopy.Registry.default().convert(*arguments, **options)


def read_arrays(directory):
    return {name: tensor.to_floats().copy() for name, tensor in read_checkpoint(directory).items()}


@pytest.fixture
def directory(vibevoice, tmp_path):
    return shutil.copytree(vibevoice / "realtime", tmp_path / "model")


@pytest.fixture(scope="module")
def expected_samples(vibevoice):
    return synthesize_frames(vibevoice / "realtime")


def test_all_three_tokenizer_formats_agree():
    paths = [VIBEVOICE / "tokenizer" / name for name in ("tokenizer.json", "vocab.json")]
    vocabularies = [JsonTokenizer(path, QWEN_WORD_PATTERN).get_vocabulary() for path in paths]
    vocabularies.append(Vocabulary.from_gguf(GgufFile(VIBEVOICE / "gguf" / "tokenizer.gguf"), prefix="tokenizer"))

    assert all(
        (list(vocabulary.tokens), list(vocabulary.merges), vocabulary.special_ids)
        == (vocabularies[0].tokens, vocabularies[0].merges, vocabularies[0].special_ids)
        for vocabulary in vocabularies
    )


def test_both_voice_formats_agree(directory, expected_samples):
    np.testing.assert_array_equal(
        synthesize_frames(directory / "model.safetensors", VIBEVOICE / "gguf" / "voice.gguf"), expected_samples
    )


def test_a_directory_without_a_tokenizer_fetches_qwens(monkeypatch, expected_samples):
    downloads = []
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda *arguments, revision: downloads.append(arguments) or str(VIBEVOICE / "tokenizer" / arguments[1]),
    )

    np.testing.assert_array_equal(synthesize_frames(VIBEVOICE / "realtime"), expected_samples)
    assert downloads == [("Qwen/Qwen2.5-0.5B", "tokenizer.json")]


def test_shards_are_downloaded_and_loaded_and_a_missing_one_is_named(directory, expected_samples, monkeypatch):
    tensors = read_arrays(directory)
    weight_map = {name: f"part{index % 2}.safetensors" for index, name in enumerate(tensors)}
    (directory / "model.safetensors").unlink()
    for shard in set(weight_map.values()):
        write_safetensors(directory / shard, {name: tensors[name] for name in tensors if weight_map[name] == shard})
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    downloads = []
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, name, revision: downloads.append(name) or str(directory / name)
    )

    assert compute_relative_error(synthesize_frames("vibevoice-1.5b"), expected_samples) < 1e-5
    assert downloads == ["config.json", "model.safetensors.index.json", "part0.safetensors", "part1.safetensors"]
    (directory / "part1.safetensors").unlink()
    with pytest.raises(ModelError, match=r"part1\.safetensors: missing"):
        audiopy.load(directory)


@pytest.mark.parametrize("byte_count", [0, 5, 3000, 3_000_000])
def test_a_truncated_checkpoint_is_rejected(directory, byte_count):
    os.truncate(directory / "model.safetensors", byte_count)

    with pytest.raises(ModelError, match=r"model\.safetensors: .*(truncated|empty)"):
        audiopy.load(directory)


@pytest.mark.parametrize(("type_name", "tolerance"), [("f16", 0.001), ("q8_0", 0.1), ("q4_0", 0.9)])
def test_a_converted_model_is_self_contained(directory, tmp_path, expected_samples, type_name, tolerance):
    (tmp_path / "standalone").mkdir()
    convert_model(directory, tmp_path / "standalone" / "model.gguf", tensor_type=type_name)
    shutil.rmtree(directory)

    file = GgufFile(tmp_path / "standalone" / "model.gguf")
    assert (file.get_value("audiopy.format_version", int), file.tensors()["lm.blk.0.ffn_up.weight"].type.name) == (
        1,
        type_name.upper(),
    )
    assert compute_relative_error(synthesize_frames(tmp_path / "standalone"), expected_samples) < tolerance


def test_a_vibevoice_cpp_gguf_is_converted(tmp_path):
    convert_model(VIBEVOICE / "gguf" / "realtime-q8_0.gguf", tmp_path / "model.gguf", tensor_type="f16")

    assert (
        compute_relative_error(synthesize_frames(tmp_path / "model.gguf"), synthesize_frames(VIBEVOICE / "gguf")) < 0.01
    )


VIBEVOICE_CPP_NAMES = [
    (r"^model\.", ""), (r"^language_model\.(.*)", lambda match: "lm." + to_gguf_name(match[1])),
    ("token_embd", "tok_embd"), ("attn_output", "attn_o"), (r"^speech_(\w+)_factor", r"speech.\1"),
    (r"^(a|s)\w+_connector", r"\1c"), (r"^(a|s)\w+_tokenizer\.(enc|dec)oder", r"\1t.\2"),
    (r"\w+sample_layers\.0\.0\.conv\.conv", "stem"), (r"(up|down)sample_layers\.(\d)\.0\.\w+\.\w+", r"\1_\2"),
    (r"head\.conv\.conv", "head"), (r"stages\.(\d)\.(\d)", r"stage_\1_block_\2.weight"),
    (r"mixer\.conv\.conv\.conv\.", "mixer_"), (r"ffn\.linear(\d)\.bias", r"ffn_linear\1_bias"),
    (r"ffn\.linear(\d)\.weight", r"ffn_linear\1"), (r"(block.*norm)\.weight", r"\1"),
    (r"^prediction_head(.*)\.weight", r"dh\1"), (r"layers\.(\d)", r"layer_\1"), (r"ffn\.(\w+)_proj", r"ffn_\1"),
    (r"adaLN_modulation\.1", "adaln"), (r"final_layer\.linear", "final.proj"), ("final_layer", "final"),
    ("noisy_images", "noisy"), (r"t_embedder\.mlp\.0", "t_embed_lin1"), (r"t_embedder\.mlp\.2", "t_embed_lin2"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "variant"), [("tts", "1.5b"), ("asr", "asr-7b")])
def test_tts_and_asr_models_load_with_vibevoice_cpp_tensor_names(vibevoice, tmp_path, name, variant):
    tensors = []
    for tensor_name, tensor in read_checkpoint(vibevoice / name).items():
        for pattern, replacement in VIBEVOICE_CPP_NAMES:
            tensor_name = re.sub(pattern, replacement, tensor_name)
        tensors.append(PlannedTensor(tensor_name, tensor.shape, F32, tensor.to_floats))
    keys = {"variant": variant, "hidden": 64, "n_layers_lm": 3, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 512}
    keys |= {"rope_theta": 1e6, "rms_norm_eps": 1e-6, "diffusion.head_layers": 2}
    for tokenizer_name in ("acoustic", "semantic"):
        keys |= {
            f"{tokenizer_name}.encoder_ratios": [8, 5, 5, 4, 2, 2],
            f"{tokenizer_name}.encoder_depths": [2, 1, 1, 1, 2, 1, 1],
        }
    write_gguf(tmp_path / "model.gguf", "vibevoice", {f"vibevoice.{key}": keys[key] for key in keys}, tensors)
    shutil.copy(VIBEVOICE / "gguf" / "tokenizer.gguf", tmp_path)
    models, clip = [audiopy.load(path) for path in (tmp_path, vibevoice / name)], VIBEVOICE / "tts" / "ref_a.wav"

    if name == "asr":
        assert len({model.transcribe(clip, max_tokens=20).text for model in models}) == 1
    else:
        assert compute_relative_error(*(model.speak("Hello there.", voice=clip).samples for model in models)) < 1e-5


def test_a_file_of_format_version_1_still_opens(expected_samples):
    """tests/data/README.md says why this file must never be regenerated."""
    assert (
        compute_relative_error(
            synthesize_frames(ROOT / "tests" / "data" / "formats" / "vibevoice-1.gguf"), expected_samples
        )
        < 0.1
    )


def test_a_newer_format_version_is_rejected(directory, tmp_path, monkeypatch):
    monkeypatch.setattr(converter, "FORMAT_VERSION", 2)
    convert_model(directory, tmp_path / "model.gguf")

    with pytest.raises(ModelError, match="format version is 2"):
        audiopy.load(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("model.stray.weight", np.ones(3), r"unexpected tensor model\.stray"),
        ("tts_eos_classifier.fc1.weight", np.full((64, 64), np.nan), "not finite"),
    ],
)
def test_a_failed_conversion_writes_no_file(directory, tmp_path, name, values, message):
    write_safetensors(directory / "model.safetensors", read_arrays(directory) | {name: values})

    with pytest.raises(ModelError, match=message):
        convert_model(directory, tmp_path / "model.gguf")

    assert list(tmp_path.iterdir()) == [directory]


def test_a_conversion_never_replaces_its_source(tmp_path):
    directory = shutil.copytree(VIBEVOICE / "gguf", tmp_path / "vibevoice_cpp")

    with pytest.raises(OptionError, match="own files"):
        convert_model(directory, directory / "realtime-q8_0.gguf")


def write_modified_voice(path, modify_pickle):
    with zipfile.ZipFile(VOICE) as original, zipfile.ZipFile(path, "w") as copy:
        for name in original.namelist():
            copy.writestr(
                name, modify_pickle(original.read(name)) if name.endswith("data.pkl") else original.read(name)
            )
    return path


def test_a_malicious_pickle_is_rejected_and_not_executed(directory, tmp_path):
    class MaliciousPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    voice = write_modified_voice(tmp_path / "voice.pt", lambda _: pickle.dumps(MaliciousPayload(), 2))

    with pytest.raises(ModelError, match=r"voice\.pt: rejected .*mkdir"):
        synthesize_frames(directory, voice)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_corrupt_pickle_is_read_or_rejected_and_raises_nothing_else(tmp_path, rng):
    def corrupt_pickle(data):
        data = np.frombuffer(data, np.uint8).copy()
        data[rng.integers(0, len(data), 2)] = rng.integers(0, 256, 2)
        return data.tobytes()

    rejected_count = 0
    for _ in range(400):
        path = write_modified_voice(tmp_path / "voice.pt", corrupt_pickle)
        try:
            str(read_torch_pickle(path).get("neg_tts_lm"))  # reads the tensors
        except ModelError:
            rejected_count += 1

    assert 200 < rejected_count < 400


def test_a_voice_of_another_model_is_rejected(directory, tmp_path):
    swapped = write_modified_voice(
        tmp_path / "other.pt",
        lambda data: (
            data.replace(b"\2\0\0\0lm", b"\6\0\0\0tts_lm")
            .replace(b"\6\0\0\0neg_lm", b"\2\0\0\0lm")
            .replace(b"\n\0\0\0neg_tts_lm", b"\6\0\0\0tts_lm")
        ),
    )
    config = json.loads((directory / "config.json").read_text())
    config["decoder_config"] |= {"num_attention_heads": 8, "num_key_value_heads": 4}

    with pytest.raises(ModelError, match=r"other\.pt: not a voice of the realtime model"):
        synthesize_frames(directory, swapped)
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=r"voice\.pt: this voice was made for another model"):
        synthesize_frames(directory)


def test_a_preset_is_downloaded_once_by_its_short_name_and_verified(directory, tmp_path, monkeypatch, expected_samples):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("en-Ada_woman", "en-Bo_man"):
        shutil.copy(VOICE, tmp_path / f"{name}.pt")
    server = http.server.HTTPServer(("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    hashes = {"en-Ada_woman": "6b8439fcf1a5702eb5514f3ba801c44e92f3b028", "en-Bo_man": "0" * 40}
    presets, registry = (
        Presets(f"http://127.0.0.1:{server.server_port}/{{name}}.pt", "en-Ada_woman", hashes),
        audiopy.Registry.default(),
    )
    registry.specs["vibevoice"] = msgspec.structs.replace(registry.specs["vibevoice"], voices=presets)
    model = registry.load(audiopy.ModelLoadRequest(directory))
    try:
        np.testing.assert_array_equal(model.speak("Hello there.", voice="ada", max_tokens=2).samples, expected_samples)
        with pytest.raises(ModelError, match="not the expected file"):
            download_preset(presets, "en-Bo_man")
    finally:
        server.shutdown()
        server.server_close()

    np.testing.assert_array_equal(model.speak("Hello there.", max_tokens=2).samples, expected_samples)
    with pytest.raises(ModelError, match="download failed"):
        download_preset(presets, "en-Bo_man")


def test_a_cloning_checkpoint_with_its_own_lm_head_uses_it_also_when_converted(vibevoice, tmp_path, rng):
    directory = shutil.copytree(vibevoice / "tts", tmp_path / "untied")
    arrays = read_arrays(directory)
    head = rng.standard_normal(arrays["model.language_model.embed_tokens.weight"].shape, np.float32)
    write_safetensors(directory / "model.safetensors", arrays | {"lm_head.weight": head})
    convert_model(directory, tmp_path / "untied.gguf", tensor_type="f16")
    conditions = rng.standard_normal((2, head.shape[1]), np.float32)

    for path in (directory, tmp_path / "untied.gguf"):
        model = load_model(resolve_package(path))
        actual = GuidedDecoder(model, Backend(1)).compute_marker_logits(conditions)

        assert compute_relative_error(actual, head[list(model.script.markers)] @ conditions[0]) < 1e-3
