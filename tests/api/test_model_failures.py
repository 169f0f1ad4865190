"""A model that fails in the middle of a recording, or is closed in the middle of speech."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from threading import Event

import numpy as np
import pytest
import soundfile

import audiopy
from asr_support import EVENS_SAMPLES, PI_SAMPLES, SAMPLE_RATE, FakeRecognizer, build_result, create_silence
from audiopy import ModelError
from audiopy.batch.local_executor import transcribe_files
from audiopy.batch.output_paths import plan_file_jobs

GOOD, BAD = EVENS_SAMPLES, np.tile(PI_SAMPLES, 2)
GOOD_THEN_BAD = np.concatenate([GOOD, create_silence(5), BAD])


def load_failing_model(error):
    """A model that raises `error` for `BAD`, the only chunk of more than 7 s."""

    def get_result(duration, _):
        if duration > 7:
            raise error
        return build_result("Good", duration)

    return FakeRecognizer(get_result).load_model()


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ModelError("a.gguf: corrupt"), "a.gguf: corrupt"),
        (MemoryError(), "inference failed (out of memory)"),
        (RuntimeError("device\nlost"), "inference failed (RuntimeError: device lost)"),
    ],
)
def test_earlier_text_is_returned_with_a_problem_and_without_text_the_error_is_raised(error, expected):
    model = load_failing_model(error)

    transcript = model.transcribe((GOOD_THEN_BAD, SAMPLE_RATE))
    with pytest.raises(ModelError) as raised:
        model.transcribe((BAD, SAMPLE_RATE))

    (problem,), duration = transcript.problems, len(GOOD_THEN_BAD) / SAMPLE_RATE
    assert (transcript.text, transcript.truncated, str(raised.value)) == ("Good", True, expected)
    assert (problem.start, problem.end, problem.reason) == (transcript.segments[0].end, duration, "model_failure")
    assert problem.message.endswith(expected)


def test_the_error_of_many_recordings_holds_the_text_so_far():
    recordings = [(samples, SAMPLE_RATE) for samples in (GOOD, GOOD_THEN_BAD, GOOD)]

    with pytest.raises(ModelError) as raised:
        load_failing_model(MemoryError()).transcribe_many(recordings)

    complete, incomplete, unfinished = raised.value.transcripts
    assert [(one.text, one.truncated) for one in (complete, incomplete)] == [("Good", False), ("Good", True)]
    assert unfinished is None


def test_a_file_on_which_the_model_fails_does_not_end_a_batch(tmp_path):
    for name, samples in zip("abcd", (BAD, GOOD_THEN_BAD, GOOD, BAD), strict=True):
        soundfile.write(tmp_path / f"{name}.wav", samples, SAMPLE_RATE)
    jobs, updates = plan_file_jobs([tmp_path], output_directory=tmp_path / "text"), []

    results = list(transcribe_files(load_failing_model(MemoryError()), jobs, {}, {}, progress=updates.append))

    errors = [f"{tmp_path / name}: inference failed (out of memory)" for name in ("a.wav", "d.wav")]
    assert [result.error for result in results] == [errors[0], None, None, errors[1]]
    written = {path.name: path.read_text() for path in (tmp_path / "text").iterdir()}
    assert written == {"b.txt.partial": "Good\n", "c.txt": "Good\n"}
    assert [update.index for update in updates] == [1, 2]


def test_closing_a_model_ends_its_speech_streams_and_frees_their_sessions(vibevoice):
    model = audiopy.load(vibevoice / "realtime", threads=1)
    pool = weakref.ref(model._synthesizers)
    finished, unstarted = (model.speak_stream("Hello.", voice="voice", max_tokens=1) for _ in range(2))
    finished_problems = finished.collect().problems
    suspended = model.speak_stream(repeat("Hello there. "), voice="voice")
    position = len(next(suspended)) / model.sample_rate

    model.close()

    assert (list(suspended), list(unstarted), finished.problems, pool()) == ([], [], finished_problems, None)
    assert [(problem.start, problem.reason) for problem in suspended.problems] == [(position, "cancelled")]
    assert [(problem.start, problem.reason) for problem in unstarted.problems] == [(0, "cancelled")]


def test_closing_a_model_ends_speech_that_another_thread_is_generating(vibevoice):
    model, started = audiopy.load(vibevoice / "realtime", threads=1), Event()

    def iter_text():
        started.set()
        yield from repeat("Hello there. ", 10_000)

    with ThreadPoolExecutor(1) as executor:
        speech = executor.submit(model.speak_stream(iter_text(), voice="voice").collect)
        assert started.wait(60)
        model.close()

    assert [problem.reason for problem in speech.result().problems].count("cancelled") == 1
