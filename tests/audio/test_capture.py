import sys
from contextlib import nullcontext
from threading import Event
from types import SimpleNamespace

import numpy as np

from asr_support import SAMPLE_RATE
from audiopy.audio.capture import open_microphone
from media_support import read_timeline


def test_an_overflow_of_the_microphone_is_a_problem_at_its_time(monkeypatch):
    stop_event = Event()

    def open_stream(_sample_rate, block_size, channels, callback):
        for index in range(40):
            callback(np.zeros((block_size, channels), np.float32), block_size, None, index == 30)
        stop_event.set()
        return nullcontext(SimpleNamespace(stop=lambda: None))

    library = SimpleNamespace(InputStream=open_stream, query_devices=lambda kind: {"default_samplerate": SAMPLE_RATE})
    monkeypatch.setitem(sys.modules, "sounddevice", library)

    samples, (problem,) = read_timeline(open_microphone(1, stop_event))

    assert len(samples) == 2 * SAMPLE_RATE
    assert (problem.start, problem.message) == (1.5, "the input device dropped samples at 1.5 s")
