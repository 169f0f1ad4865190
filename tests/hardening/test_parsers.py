import json
import random

import numpy as np
import pytest
import yaml

import fuzzing
from audiopy import ModelError, SpecError, load
from audiopy.asr.json_segments import is_well_formed, parse_segments
from audiopy.formats.checkpoint import read_checkpoint
from audiopy.formats.gguf_file import GgufFile
from audiopy.registry.spec import read_spec
from support import DECODER_FILE, DIGITS, ROOT, write_safetensors

JSON_FRAGMENTS = [
    *'"\\{}[],: \n\té😀u',
    "\\u",
    "\\ud83d",
    '"Content":',
    '"Start":',
    '"End": ',
    '"Speaker":',
    "1e999",
    "-3",
    "2.5",
]


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    return fuzzing.prepare_models(tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize("name", fuzzing.TARGETS)
def test_a_corrupt_file_works_or_is_rejected_in_one_line(name, models_directory):
    target = fuzzing.TARGETS[name]
    fuzzing.run_model(target, models_directory / target.model)  # the uncorrupted model must work

    for seed in range(3 if target.model == "whisper" else 8):
        fuzzing.is_rejected(name, seed, models_directory)


def generate_fragments(rng, count_limit):
    return "".join(rng.choices(JSON_FRAGMENTS, k=rng.randrange(count_limit)))


def test_any_completion_gives_segments_within_the_recording():
    rng = random.Random(0)

    for completion in (generate_fragments(rng, 40) for _ in range(5000)):
        assert not is_well_formed(completion) or {"]", "}"} & set(completion), completion
        for segment in parse_segments(completion, 10.0):
            assert 0 <= segment.start <= segment.end <= 10, completion
            assert segment.text.encode(), completion


def test_a_completion_keeps_its_texts_or_their_prefixes_if_truncated():
    rng = random.Random(0)

    for _ in range(2000):
        texts = [f"a{generate_fragments(rng, 8)}z" for _ in range(3)]
        records = [{"Start": index, "End": index + 1, "Content": text} for index, text in enumerate(texts)]
        completion = json.dumps(records, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        truncated = completion[: rng.randrange(completion.index("Content"), len(completion))]

        assert [segment.text for segment in parse_segments(completion, 10.0)] == texts
        segments = parse_segments(truncated, 10.0)
        assert all(text.startswith(segment.text) for text, segment in zip(texts, segments, strict=False)), truncated


@pytest.mark.parametrize("text", [r"Open C:\users\ada now", r"Use \underline and \u12 here"])
def test_an_invalid_escape_sequence_loses_no_words(text):
    (segment,) = parse_segments(f'[{{"Start": 0, "End": 1, "Content": "{text}"}}]', 1.0)

    assert segment.text == text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("default: text", "default: !!bool text", "does not fit its tag"),
        ("default: text", "default: !!timestamp text", "does not fit its tag"),
        (f"lm_weights: {DECODER_FILE}", "lm_weights: a**", "files"),
        (f"lm_weights: {DECODER_FILE}", "lm_weights: " + "a" * 300, "files"),
        (f"lm_weights: {DECODER_FILE}", "lm_weights: []", "files"),
        ("revision: 66e", 'revision: "\\0" #', "revision"),
        ("family: vibeasr", 'family: "vibeasr\\n"', "family"),
    ],
)
def test_an_invalid_spec_is_rejected_on_load_with_its_name(tmp_path, old, new, cause):
    (spec := tmp_path / "mine.yaml").write_text((ROOT / "model_specs" / "vibeasr.yaml").read_text().replace(old, new))

    with pytest.raises(SpecError, match=rf"mine\.yaml: invalid model spec: .*{cause}"):
        read_spec(spec)


@pytest.mark.parametrize("directive", ["", "%YAML 1.3\n---\n", "%UNKNOWN value\n---\n"])
def test_a_spec_that_only_libyaml_rejects_still_opens(tmp_path, directive):
    original = ROOT / "model_specs" / "vibeasr.yaml"
    fields = yaml.safe_load(original.read_bytes()) | {"description": "Mine" if directive else "Mine 😀"}
    (spec := tmp_path / "mine.yaml").write_text(directive + json.dumps(fields))  # escapes the emoji as surrogates

    assert read_spec(spec).packages == read_spec(original).packages


@pytest.mark.parametrize("prefix", ["[", "{a: ", "- "])
def test_a_deeply_nested_spec_does_not_overflow_the_native_stack(tmp_path, prefix):
    (spec := tmp_path / "mine.yaml").write_text(prefix * 200_000)

    with pytest.raises(SpecError, match=r"mine\.yaml: invalid model spec: .*nesting depth"):
        read_spec(spec)


def test_an_unprintable_tensor_name_is_rejected(tmp_path):
    write_safetensors(tmp_path / "model.safetensors", {"two\nlines": np.ones(1)})
    (tmp_path / "a.gguf").write_bytes((DIGITS / DECODER_FILE).read_bytes().replace(b"token_embd", b"two\nlines."))

    with pytest.raises(ModelError, match=r"model\.safetensors: .*not printable"):
        read_checkpoint(tmp_path)
    with pytest.raises(ModelError, match=r"a\.gguf: .*not printable"):
        GgufFile(tmp_path / "a.gguf")


def test_a_voice_in_a_multi_disk_archive_is_rejected(models_directory, tmp_path):
    data = bytearray((models_directory / "realtime" / "voice.pt").read_bytes())
    data[data.rindex(b"PK\6\7") + 16] = 2
    (tmp_path / "mine.pt").write_bytes(data)

    with pytest.raises(ModelError, match=r"mine\.pt: rejected"):
        load(models_directory / "realtime").speak("Hello.", voice=tmp_path / "mine.pt")
