import re
import struct
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest

from audiopy import ModelError, ModelLoadRequest, OptionError, Registry, SpecError
from audiopy_vibeasr import audiopy_families
from support import DECODER_FILE, DIGITS, ENCODER_FILE, GOLDEN, PI, PI_TEXT, ROOT

SPEC = (ROOT / "model_specs" / "vibeasr.yaml").read_text()
RELEASED_SPECS = Path(__file__).with_name("specs-0.3.2")
FILES = {"lm_weights": DIGITS / DECODER_FILE, "vae_weights": DIGITS / ENCODER_FILE}


def load_model(*request, **keywords):
    return Registry.default().load(ModelLoadRequest(*request, **keywords))


@pytest.mark.parametrize("path", [DIGITS, *FILES.values()], ids=["directory", "decoder", "encoder"])
@pytest.mark.parametrize("hint", [None, "vibeasr"])
@pytest.mark.parametrize("override", [None, ROOT / "model_specs", ROOT / "model_specs" / "vibeasr.yaml"])
def test_the_directory_or_either_file_finds_the_model(path, hint, override):
    assert Registry.default().resolve(ModelLoadRequest(path, hint, override)).files == FILES


def test_an_explicit_file_is_used_regardless_of_its_name(model_directory):
    renamed = (model_directory / DECODER_FILE).rename(model_directory / "mine.bin")

    assert load_model(renamed).transcribe(PI).text == PI_TEXT


def test_an_override_changes_file_names_and_defaults(model_directory):
    (model_directory / ENCODER_FILE).rename(model_directory / "encoder.gguf")
    spec = SPEC.replace(f"vae_weights: {ENCODER_FILE}", "vae_weights: encoder.gguf").replace("1024", "4")
    (model_directory / "spec.yaml").write_text(spec.replace("\n", "\r\n"), encoding="utf-16")

    assert load_model(model_directory, model_spec_override=model_directory / "spec.yaml").transcribe(PI).text == "Three"


def test_an_ambiguous_or_unknown_file_lists_the_candidates(tmp_path):
    (tmp_path / "twin.yaml").write_text(SPEC.replace("family: vibeasr", "family: twin"))
    (family,) = audiopy_families()
    registry = Registry([family, replace(family, spec=tmp_path / "twin.yaml")])

    with pytest.raises(ModelError, match=r"several families.*twin, vibeasr"):
        registry.resolve(ModelLoadRequest(DIGITS))
    with pytest.raises(ModelError, match=r"pi\.flac: not a model.*twin, vibeasr"):
        registry.resolve(ModelLoadRequest(PI))
    assert registry.resolve(ModelLoadRequest(DIGITS, "twin")).spec.family == "twin"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("tasks: [asr]", "tasks: [asr", "invalid model spec"),
        ("tasks: [asr]", "tasks: [juggling]", "juggling"),
        ("schema_version: 1", "schema_version: 2", "schema_version"),
        ("family: vibeasr", "family: other", "family other"),
        ("files:\n", "flies:\n", "flies"),
        ("lm_weights", "lm", "files must be"),
        ("  seed:", "  sed:", "options must be"),
        ("default: 1024", "default: many", "type int"),
        ("    min: 1\n", "", "max_tokens may narrow"),
    ],
)
def test_an_invalid_spec_is_rejected_with_its_name_and_the_cause(tmp_path, old, new, cause):
    (tmp_path / "vibeasr.yaml").write_text(SPEC.replace(old, new))

    with pytest.raises(SpecError, match=rf"vibeasr\.yaml: .*{cause}"):
        load_model(DIGITS, "vibeasr", tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"beam": 2}, {"max_tokens": 0}, {"max_tokens": "1.5"}, {"top_p": 2}, {"temperature": "nan"},
     {"temperature": "inf"}, {"output_format": "xml"}, {"context": "x" * 20_001}, {"context": "\udc80"},
     {"seed": [1]}],
    ids=lambda options: next(iter(options)),
)  # fmt: skip
def test_an_invalid_option_is_rejected_by_name(digits, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        digits.transcribe(PI, **options)


def test_none_selects_the_default(digits):
    assert digits.spec.resolve_options({"seed": None}) == digits.spec.resolve_options({})


@pytest.mark.parametrize("family", ["vibeasr", "vibevoice", "whisper"])
def test_an_override_saved_from_version_0_3_2_still_loads(family, vibevoice):
    source = {"vibeasr": DIGITS, "vibevoice": vibevoice / "asr", "whisper": "whisper-tiny"}[family]

    with load_model(source, model_spec_override=RELEASED_SPECS / f"{family}.yaml") as model:
        assert model.transcribe(PI, max_tokens=2, loop_guard=False).metrics.generated_tokens


def test_an_override_takes_the_options_that_it_lacks_from_the_built_in_spec(tmp_path):
    (tmp_path / "vibeasr.yaml").write_text(re.sub(r"  seed:\n(    .*\n)+", "", SPEC))

    assert "seed:" not in (tmp_path / "vibeasr.yaml").read_text()
    assert load_model(DIGITS, "vibeasr", tmp_path).resolve_options("asr", {"seed": 5})["seed"] == 5


def test_precision_is_a_load_option_even_in_an_override_without_scopes():
    with load_model("whisper-tiny", model_spec_override=RELEASED_SPECS, precision="float") as model:
        assert model.resolve_options("asr", {})["precision"] == "float"
        with pytest.raises(OptionError, match="loaded with precision=float"):
            model.resolve_options("asr", {"precision": "int8"})


@pytest.mark.parametrize(
    ("source", "precision", "cause"), [("whisper-tiny", "int4", "one of int8, float"), (DIGITS, "float", "no option")]
)
def test_an_unsupported_precision_is_rejected(source, precision, cause):
    with pytest.raises(OptionError, match=cause):
        load_model(source, precision=precision)


def test_options_may_be_given_as_text(digits):
    options = digits.spec.resolve_options({"max_tokens": "7", "top_p": ".5", "context": "12"})

    assert (options["max_tokens"], options["top_p"], options["context"], options["seed"]) == (7, 0.5, "12", 42)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("block_count", 4, "blk.3.attn_norm.weight is missing"),
        ("block_count", 2, "more layers"),
        ("feed_forward_length", 512, "ffn_gate.weight has shape"),
        ("attention.head_count_kv", 3, "cannot share"),
        ("attention.head_count", 0, "impossible value"),
    ],
)
def test_keys_that_contradict_the_tensors_are_rejected(model_directory, key, value, cause):
    data = bytearray((model_directory / DECODER_FILE).read_bytes())
    field = f"qwen2.{key}".encode() + struct.pack("<I", 4)
    struct.pack_into("<I", data, data.index(field) + len(field), value)
    (model_directory / DECODER_FILE).write_bytes(data)

    with pytest.raises(ModelError, match=cause):
        load_model(model_directory)


def test_files_of_different_models_are_rejected(model_directory):
    (model_directory / ENCODER_FILE).write_bytes((GOLDEN / "model" / ENCODER_FILE).read_bytes())

    with pytest.raises(ModelError, match="does not belong with"):
        load_model(model_directory)


def test_a_packages_id_fetches_only_its_files_at_its_revision(monkeypatch):
    downloads = []

    def download_file(repository, name, revision):
        downloads.append((repository, name, revision[:7]))
        return str(DIGITS / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)

    assert load_model("vibeasr").transcribe(PI).text == PI_TEXT
    assert downloads == [("microsoft/VibeVoice-ASR-BitNet", name, "66e7802") for name in (DECODER_FILE, ENCODER_FILE)]
