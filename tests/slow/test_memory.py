"""Leak checks. Each runs in its own process, so that other tests do not affect its memory use."""

import json
import sys
from statistics import median

import pytest

from install_support import run
from support import DIGITS, PI, VIBEVOICE

pytestmark = pytest.mark.slow
LOAD_LOOP_SOURCE = """
import json, sys, time, audiopy, psutil

process, (source, call) = psutil.Process(), sys.argv[1:]
first_thread_count = None
for _ in range(200):
    model = audiopy.load(source)
    eval(call)
    del model
    # The scheduler's thread exits just after it delivers the last result.
    first_thread_count, deadline = first_thread_count or process.num_threads(), time.monotonic() + 2
    while process.num_threads() > first_thread_count and time.monotonic() < deadline:
        time.sleep(0.001)
    print(json.dumps([process.memory_info().rss, process.num_fds(), max(process.num_threads(), first_thread_count)]))
"""
TOKENIZE_LOOP_SOURCE = """
import pathlib, sys, psutil
from audiopy.formats.gguf_tokenizer import GgufTokenizer
from audiopy.formats.tokenizer import QWEN_WORD_PATTERN, JsonTokenizer

tokenizer = GgufTokenizer(JsonTokenizer(pathlib.Path(sys.argv[1]), QWEN_WORD_PATTERN).get_vocabulary())
for _ in range(25_000):
    tokenizer.encode("The ferry left the harbour at seven, and most of the passengers went inside.")
    print(psutil.Process().memory_info().rss)
"""
TRANSCRIBE = f"model.transcribe({str(PI)!r}, max_tokens=12, loop_guard=False)"
SPEAK = "model.speak('Hello.', max_tokens=2, voice={})"
thorough = pytest.mark.thorough


@pytest.mark.parametrize(
    "name", ["digits", "realtime", *(pytest.param(name, marks=thorough) for name in ("asr", "tts", "whisper"))]
)
def test_200_cycles_of_load_run_and_release_leak_no_memory_descriptors_or_threads(name, vibevoice):
    source, call = {
        "digits": (DIGITS, TRANSCRIBE),
        "whisper": ("whisper-tiny", TRANSCRIBE),
        "asr": (vibevoice / "asr", TRANSCRIBE),
        "realtime": (vibevoice / "realtime", SPEAK.format("'voice'")),
        "tts": (vibevoice / "tts", SPEAK.format("source + '/ref_b.wav'")),
    }[name]

    output = run(sys.executable, "-c", LOAD_LOOP_SOURCE, source, call)

    rss_bytes, descriptor_counts, thread_counts = zip(*map(json.loads, output.splitlines()), strict=True)
    # Medians, as the allocator keeps or returns some 15 MB from one iteration to the next.
    assert median(rss_bytes[150:]) - median(rss_bytes[:50]) < 8 << 20
    assert max(descriptor_counts) == descriptor_counts[0]
    assert max(thread_counts) == thread_counts[0]


def test_tokenizing_many_texts_leaks_no_memory():
    output = run(sys.executable, "-c", TOKENIZE_LOOP_SOURCE, VIBEVOICE / "tokenizer" / "tokenizer.json")

    # The resident size varies by 11 MB, so it takes many texts to show a leak of 600 bytes in each.
    rss_bytes = list(map(int, output.split()))
    assert median(rss_bytes[-1000:]) - median(rss_bytes[:1000]) < 600 * (len(rss_bytes) - 1000)
