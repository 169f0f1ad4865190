import re
from itertools import pairwise

import pytest

from audiopy.formats.tokenizer import QWEN_WORD_PATTERN, JsonTokenizer
from audiopy.tts import TextSegmenter
from support import VIBEVOICE

FRAGMENTS = [
    "the",
    " in",
    " ",
    "  ",
    "\n",
    "\r\n",
    ".",
    ", ",
    "'ll",
    "3.5",
    "e\u0301",
    "你好",
    "。",
    "🙂",
    "<|im_end|>",
]


@pytest.fixture(scope="module")
def tokenizer():
    return JsonTokenizer(VIBEVOICE / "tokenizer" / "tokenizer.json", QWEN_WORD_PATTERN)


def iter_utterances(chunks, tokenizer, token_budget):
    segmenter = TextSegmenter(chunks, tokenizer)
    while segmenter.has_more():
        yield [token for _, ids in segmenter.read_utterance(token_budget) for token in ids]


def test_ids_are_independent_of_input_chunking_and_segmentation_loses_no_text(tokenizer, rng):
    for _ in range(300):
        text = "".join(FRAGMENTS[index] for index in rng.integers(len(FRAGMENTS), size=30))
        chunks = [text[start:stop] for start, stop in pairwise([0, *sorted(rng.integers(0, len(text), 9)), len(text)])]

        assert list(iter_utterances(chunks, tokenizer, 9999)) == [
            tokenizer.encode(re.sub(" *\r?\n", "\n", text.strip()) + "\n")
        ]
        rejoined = "".join(map(tokenizer.decode, iter_utterances(chunks, tokenizer, 8)))
        assert "".join(rejoined.split()) == "".join(text.replace("e\u0301", "é").split())


@pytest.mark.parametrize("sentence", ["It is 3.5 in all. ", "你好。"])
def test_long_text_is_split_at_sentences(tokenizer, sentence):
    texts = list(map(tokenizer.decode, iter_utterances([sentence * 60], tokenizer, 100)))

    assert len(texts) > 3
    assert all(text.endswith(sentence.strip() + "\n") for text in texts)


def test_text_without_sentence_boundaries_is_still_split(tokenizer):
    assert max(map(len, iter_utterances(["x" * 9000], tokenizer, 100))) < 200


def test_line_endings_spaces_and_quotes_are_normalized(tokenizer):
    text = "It\u2019s \u201ca\u201d\u00a0test. \r\nYes.\rNo.\t\n\r\nSo."

    assert list(iter_utterances(text, tokenizer, 99)) == [tokenizer.encode('It\'s "a" test.\nYes.\nNo.\n\nSo.\n')]


@pytest.mark.parametrize(
    ("text", "expected"), [('." $5 is due.', "$5 is due.\n"), ("% of it", "% of it\n"), ("?!", "")]
)
def test_resume_skips_punctuation_but_not_spoken_symbols(tokenizer, text, expected):
    segmenter = TextSegmenter([text], tokenizer)

    segmenter.push_back_words([])

    assert tokenizer.decode([token for _, ids in segmenter.read_utterance(99) for token in ids]) == expected
