import huggingface_hub
import pytest

import audiopy
from audiopy import ModelError

CTRANSLATE2 = {"model.bin": b"\6\0\0\0", "vocabulary.txt": b"!", "config.json": b'{"alignment_heads": []}'}
ADAPTER = {
    "adapter_config.json": b'{"base_model_name_or_path": "openai/whisper-medium", "peft_type": "LORA"}',
    "adapter_model.safetensors": b"{}",
}


def write_files(directory, files):
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content)


@pytest.mark.parametrize("family", [None, "whisper"])
@pytest.mark.parametrize(
    ("path", "files", "expected"),
    [
        ("faster-whisper-base", CTRANSLATE2, "CTranslate2.* --model whisper-base$"),
        ("faster-whisper-large-v3/model.bin", CTRANSLATE2, "CTranslate2.* --model whisper-large-v3$"),
        ("database", CTRANSLATE2, "CTranslate2.* --model whisper-small$"),
        ("x/ggml-large-v3-turbo-q5_0.bin", {"ggml-large-v3-turbo-q5_0.bin": b"lmgg"}, "ggml .bin.* whisper-turbo$"),
        ("models", {"ggml-tiny.en.bin": b"lmgg"}, r"ggml-tiny\.en\.bin: a whisper\.cpp model.* --model whisper-tiny$"),
        ("tuned", ADAPTER, "LoRA adapter.*merge_and_unload.* --model 'whisper-medium'$"),
        ("tuned/adapter_model.safetensors", ADAPTER, "LoRA adapter"),
    ],
)
def test_a_foreign_format_error_names_the_format_and_a_model_id(tmp_path, monkeypatch, family, path, files, expected):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / path.partition("/")[0], files)

    with pytest.raises(ModelError, match=expected):
        audiopy.load(path, family=family)


@pytest.mark.parametrize(
    ("files", "expected", "expected_downloads"),
    [
        (CTRANSLATE2, "CTranslate2.* whisper-tiny$", []),
        ({"ggml-base.bin": b"lmgg"}, "whisper.cpp", []),
        (ADAPTER, "LoRA.*whisper-medium", ["adapter_config.json"]),
    ],
)
def test_a_foreign_repository_is_named_without_downloading_its_weights(
    tmp_path, monkeypatch, files, expected, expected_downloads
):
    downloads = []
    write_files(tmp_path / "files", files)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: list(files))
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda _, name, revision: downloads.append(name) or tmp_path / "files" / name,
    )

    with pytest.raises(ModelError, match=rf"^example/converted-tiny: .*{expected}"):
        audiopy.load("example/converted-tiny")
    assert downloads == expected_downloads
