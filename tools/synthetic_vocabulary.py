"""A synthetic vocabulary of any size, for synthetic checkpoints."""

import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import tokenizers

from audiopy.formats.vocabulary import BYTE_TOKENS, Vocabulary

SPECIAL_TOKEN_NAMES = (
    "endoftext", "im_start", "im_end", "object_ref_start", "object_ref_end", "box_start", "box_end",
    "quad_start", "quad_end", "vision_start", "vision_end", "vision_pad",
)  # fmt: skip
PROMPT_WORDS = (
    "system\nuser\nassistant\nYou are a helpful assistant that transcribes audio input into text"
    " output in JSON format\nThis is a seconds audio please transcribe it with these keys"
    " Start End Speaker Content extra info\nPlease"
)


def create_synthetic_vocabulary(ordinary_count: int) -> Vocabulary:
    """Return `ordinary_count` tokens: bytes, merges that make each prompt word one token, then unreachable fillers."""
    tokens, merges = sorted(BYTE_TOKENS), list[str]()
    words = [" ".join(word.replace(" ", "Ġ")) for word in re.findall(r" ?\w+", PROMPT_WORDS)]
    while pairs := Counter(pair for word in words for pair in pairwise(word.split())):
        left, right = pairs.most_common(1)[0][0]
        words = [re.sub(rf"(?<!\S){left} {right}(?!\S)", left + right, word) for word in words]
        merges.append(f"{left} {right}")
        if left + right not in tokens:
            tokens.append(left + right)
    if len(tokens) > ordinary_count:
        raise ValueError(f"the vocabulary needs at least {len(tokens)} ordinary tokens, not {ordinary_count}")
    # Each filler has a merge, so loading costs what a real vocabulary does. Digits are never merged in text.
    fillers = [str(number) for number in range(10, 10 + ordinary_count - len(tokens))]
    merges += [f"{filler[:-1]} {filler[-1]}" for filler in fillers]
    special_ids = {f"<|{name}|>": ordinary_count + index for index, name in enumerate(SPECIAL_TOKEN_NAMES)}
    return Vocabulary(Path("synthetic"), tokens + fillers, merges, special_ids)


def write_tokenizer_json(path: Path, vocabulary: Vocabulary) -> None:
    """Write `vocabulary` to `path` in the format of tokenizer.json."""
    ids = {token: index for index, token in enumerate(vocabulary.tokens)}
    merges = [merge.partition(" ")[::2] for merge in vocabulary.merges]
    document = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_level=True)).to_str())
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    # Store the special tokens with their final ids, as published files do.
    added = [{"id": index, "content": token, **flags} for token, index in vocabulary.special_ids.items()]
    path.write_text(json.dumps(document | {"added_tokens": added}))
