"""A recognizer with predefined results, behind the real `Model`."""

from types import SimpleNamespace

import numpy as np
import soundfile

import audiopy
from audiopy.generation import Finish
from audiopy.registry import read_spec
from audiopy.tasks import PieceResult, Segment
from support import PI, ROOT

SAMPLE_RATE = 16_000
PI_SAMPLES, EVENS_SAMPLES = (soundfile.read(path, dtype="float32")[0] for path in (PI, PI.with_stem("evens")))
EVENS_TEXT = "Zero six four two."
_SPEC = read_spec(ROOT / "model_specs" / "whisper.yaml")  # for its options


class FakeRecognizer:
    """Gives each chunk the result of `get_result(duration, options)`, and records both arguments."""

    sample_rate, frame_samples, tracks_speakers, most_samples = SAMPLE_RATE, 160, False, 30 * SAMPLE_RATE

    def __init__(self, get_result):
        self.get_result, self.durations, self.options = get_result, [], []

    def recognize(self, chunks, options, **_):
        for index, samples in enumerate(chunks):
            self.durations.append(len(samples) / SAMPLE_RATE)
            self.options.append(options)
            yield PieceResult(index, **self.get_result(self.durations[-1], options))

    def token_ids(self, text):
        return []

    def load_model(self):
        return audiopy.Model(_SPEC, SimpleNamespace(variant=None, session=lambda backend: self), threads=1)

    def transcribe(self, *parts, **options):
        return self.load_model().transcribe((np.concatenate(parts), SAMPLE_RATE), **options)


def build_result(text, duration, finish=Finish.STOP, **fields):
    """The fields of a result with `text` as its one segment, or with none if it is empty."""
    return {"segments": (Segment(0, duration, text),) if text else (), "finish": finish, **fields}


def create_silence(duration):
    return np.zeros(round(duration * SAMPLE_RATE), np.float32)
