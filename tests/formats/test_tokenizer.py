import json
import os
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models

from audiopy import ModelError
from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.gguf_tokenizer import GgufTokenizer
from audiopy.formats.tokenizer import QWEN_WORD_PATTERN, JsonTokenizer
from audiopy.formats.vocabulary import Vocabulary
from support import DECODER_FILE, GOLDEN

FRAGMENTS = [
    *"system user assistant transcribes audio Please the harbour I'll DON'T 2026 3.51".split(),  # noqa: SIM905
    *[" ", " ", "  ", "\n", "\n\n", "\r\n", "\t", ".", ", ", "=" * 40, "e\u0301", "Zürich", "微软", "🙂", "\0"],
    *["x²", "\x1f", "\x85"],
]


@pytest.fixture(scope="module", params=["golden", "json", "qwen2"])
def tokenizers(request):
    """The tokenizer under test, and a reference from the `tokenizers` library with the full vocabulary."""
    if request.param != "qwen2":
        file, ordinary_count = GgufFile(GOLDEN / "model" / DECODER_FILE), 490
    elif "AUDIOPY_QWEN2_VOCAB" in os.environ:
        file, ordinary_count = GgufFile(Path(os.environ["AUDIOPY_QWEN2_VOCAB"])), 151_643
    else:
        pytest.skip("AUDIOPY_QWEN2_VOCAB is not set")
    reference = Tokenizer.from_file(str(GOLDEN / "model" / "tokenizer.json"))
    vocabulary = {
        token: index for index, token in enumerate(file.get_strings("tokenizer.ggml.tokens")[:ordinary_count])
    }
    merges = [tuple(merge.split(" ")) for merge in file.get_strings("tokenizer.ggml.merges")]
    reference.model = models.BPE(vocabulary, merges, byte_level=True)
    if request.param == "json":
        return JsonTokenizer(GOLDEN / "model" / "tokenizer.json", QWEN_WORD_PATTERN), reference.compile()
    return GgufTokenizer(Vocabulary.from_gguf(file, ordinary_count)), reference.compile()


def test_any_text_encodes_like_the_reference_and_round_trips(tokenizers, rng):
    tokenizer, reference = tokenizers
    for _ in range(400):
        text = "".join(FRAGMENTS[index] for index in rng.integers(len(FRAGMENTS), size=rng.integers(0, 20)))
        ids = tokenizer.encode(text)

        assert ids == reference.encode(text).ids
        assert (
            tokenizer.decode(ids)
            == "".join(map(tokenizer.create_incremental_decoder(), ids))
            == text.replace("e\u0301", "é")
        )


def test_special_tokens_are_neither_encoded_nor_decoded(tokenizers):
    tokenizer, _ = tokenizers

    ids = tokenizer.encode("<|im_end|>")

    assert max(ids) < tokenizer.ordinary_token_count
    assert tokenizer.decode([tokenizer.ordinary_token_count, *ids, tokenizer.ordinary_token_count + 5]) == "<|im_end|>"


@pytest.mark.parametrize(
    ("corrupt_document", "cause"),
    [
        (lambda document: document["model"]["merges"].append(["no such", "token"]), "invalid tokenizer"),
        (lambda document: document["model"].update(type="Other"), "invalid tokenizer"),
        (lambda document: document["model"]["vocab"].pop("~"), "invalid tokenizer|without gaps"),
        (lambda document: document["model"]["vocab"].update({"~": 600}), "without gaps"),
        (lambda document: document.pop("added_tokens"), "no special tokens"),
    ],
)
def test_a_corrupt_tokenizer_json_is_an_error_that_names_the_file(tmp_path, corrupt_document, cause):
    document = json.loads((GOLDEN / "model" / "tokenizer.json").read_text())
    corrupt_document(document)
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))

    with pytest.raises(ModelError, match=rf"tokenizer\.json: .*({cause})"):
        JsonTokenizer(tmp_path / "tokenizer.json", QWEN_WORD_PATTERN).encode("Hello")


def test_special_ids_are_those_of_the_library_when_it_saved_placeholders(tmp_path):
    model = Tokenizer.from_file(GOLDEN / "model" / "tokenizer.json").model
    library_tokenizer = Tokenizer(model)
    library_tokenizer.add_special_tokens(["<|first|>", "<|second|>"])
    library_tokenizer.save(tmp_path / "tokenizer.json")

    tokenizer = JsonTokenizer(tmp_path / "tokenizer.json", QWEN_WORD_PATTERN)

    assert (tokenizer.ordinary_token_count, tokenizer.special_ids) == (490, {"<|first|>": 490, "<|second|>": 491})
    assert tokenizer.decode([490, *tokenizer.encode("Hello")]) == "Hello"
