from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import audiopy
from support import CLIPS, DIGITS


def transcribe_clip(model, index, **options):
    return model.transcribe(list(CLIPS)[index], **options).segments


def synthesize_text(model, index, voice):
    return model.speak("Hello there. " * (index + 1), voice=voice, seed=index, max_tokens=3).samples.tobytes()


@pytest.mark.parametrize("name", ["digits", "whisper", "asr", "realtime", "tts"])
def test_concurrent_calls_on_a_new_model_match_sequential_ones(name, vibevoice):
    source, call, options = {
        "digits": (DIGITS, transcribe_clip, {"temperature": 0.5}),
        "whisper": ("whisper-tiny", transcribe_clip, {"language": "en", "word_timestamps": True}),
        "asr": (vibevoice / "asr", transcribe_clip, {"max_tokens": 12, "loop_guard": False, "sample_encoder": True}),
        "realtime": (vibevoice / "realtime", synthesize_text, {"voice": "voice"}),
        "tts": (vibevoice / "tts", synthesize_text, {"voice": vibevoice / "tts" / "ref_b.wav"}),
    }[name]
    reference_model, shared_model, barrier = audiopy.load(source), audiopy.load(source), Barrier(3)
    expected = [call(reference_model, index, **options) for index in range(3)]

    def call_concurrently(index):
        barrier.wait()
        return call(shared_model, index, **options)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(call_concurrently, [0, 1, 2, 2, 0, 1])) == [
            expected[index] for index in (0, 1, 2, 2, 0, 1)
        ]
    assert len(set(expected)) == 3
