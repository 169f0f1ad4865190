"""The public Python API."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import audiopy
from asr_support import EVENS_SAMPLES, EVENS_TEXT, PI_SAMPLES, SAMPLE_RATE, FakeRecognizer, build_result, create_silence
from support import CLIPS, DIGITS, PI, PI_TEXT

TWO_UTTERANCES = np.concatenate([PI_SAMPLES, create_silence(4), EVENS_SAMPLES]), SAMPLE_RATE


def test_bytes_are_a_file_and_none_is_an_options_default(digits):
    assert digits.transcribe(PI.read_bytes(), max_tokens=None, hotwords=None).text == PI_TEXT
    with pytest.raises(audiopy.AudioError, match="not a readable"):
        digits.transcribe(b"not audio")
    with pytest.raises(audiopy.OptionError, match="no option 'languge'"):
        digits.transcribe(PI, languge=None)


def test_the_typed_options_are_those_of_the_built_in_specs():
    specs = audiopy.Registry.default().specs.values()
    variants = [spec.for_variant(name) for spec in specs for name in spec.variants or [None]]

    for task, typed in (("asr", audiopy.TranscribeOptions), ("tts", audiopy.SpeakOptions)):
        options = [spec.options for spec in variants if task in spec.tasks]
        assert {name for one in options for name in one if one[name].scope == "request"} == typed.__optional_keys__


@pytest.mark.slow
def test_mypy_rejects_a_misspelled_option(tmp_path):
    (tmp_path / "program.py").write_text(
        'import audiopy\nmodel = audiopy.load("m")\nmodel.transcribe("a", language="de").text\n'
        'model.transcribe("a", languge="de")\n'
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]

    output = subprocess.run(command, capture_output=True, text=True).stdout

    (error,) = [line for line in output.splitlines() if "error:" in line]
    assert 'program.py:4: error: Unexpected keyword argument "languge"' in error


def test_progress_follows_each_chunk_on_the_calling_thread(digits):
    reports = []

    digits.transcribe_many([PI, TWO_UTTERANCES], progress=lambda one: reports.append((one, threading.get_ident())))

    total = len(TWO_UTTERANCES[0]) / SAMPLE_RATE
    assert [(report.index, report.position, report.duration) for report, _ in reports] == [
        (0, pytest.approx(4.086), pytest.approx(4.086)),
        (1, pytest.approx(4.3, abs=0.4), total),
        (1, pytest.approx(total), total),
    ]
    assert {thread for _, thread in reports} == {threading.get_ident()}


def test_max_duration_rejects_a_longer_recording(digits):
    assert digits.transcribe(PI, max_duration=5).text == PI_TEXT
    with pytest.raises(audiopy.AudioError, match="longer than the 4 s allowed"):
        digits.transcribe(PI, max_duration=4)


def test_a_stream_has_its_language_duration_and_problems():
    model = FakeRecognizer(lambda d, _: build_result("text", d, language="de", malformed=d < 4)).load_model()
    stream = model.stream(TWO_UTTERANCES)
    assert (stream.language, stream.duration, stream.problems) == (None, 0, ())

    first = next(stream)
    assert (stream.language, stream.problems) == ("de", ())
    transcript = stream.collect()

    assert [problem.reason for problem in stream.problems] == ["malformed_output"]
    assert (transcript.segments[0], transcript.text) == (first, "text text")
    assert (transcript.duration, transcript.problems) == (len(TWO_UTTERANCES[0]) / SAMPLE_RATE, stream.problems)


def test_a_stream_that_is_closed_early_has_a_problem_for_the_rest(digits):
    stream = digits.stream(TWO_UTTERANCES)
    first = next(stream)

    stream.close()

    assert [(p.start, p.end, p.reason) for p in stream.problems] == [
        (first.end, len(TWO_UTTERANCES[0]) / SAMPLE_RATE, "cancelled")
    ]
    assert (stream.collect().text, stream.collect().truncated) == (PI_TEXT, True)


def test_two_streams_can_alternate_on_one_thread(digits):
    pairs = zip(digits.stream(TWO_UTTERANCES), digits.stream(TWO_UTTERANCES), strict=True)

    assert [(a.text, b.text) for a, b in pairs] == [(PI_TEXT, PI_TEXT), (EVENS_TEXT, EVENS_TEXT)]


def test_transcribe_many_returns_an_error_beside_the_other_results_or_raises_with_them(digits, tmp_path):
    recordings = [PI, tmp_path / "absent.wav", PI]

    first, error, last = digits.transcribe_many(recordings, return_exceptions=True)
    with pytest.raises(audiopy.AudioError, match=r"absent\.wav") as raised:
        digits.transcribe_many(recordings)

    assert (first.text, type(error), last.text) == (PI_TEXT, audiopy.AudioError, PI_TEXT)
    assert [one and one.text for one in raised.value.transcripts] == [PI_TEXT, None, None]


def test_sixteen_callers_with_different_options_share_batches_and_get_what_they_get_alone():
    model, batch_sizes, clips = audiopy.load(DIGITS), [], list(CLIPS)
    variations = [{}, {"hotwords": "seven eight"}, {"context": "Ada"}, {"temperature": 0.7}]
    calls = [(clips[index % 3], variations[index % 4] | {"seed": index}) for index in range(16)]
    expected = [model.transcribe(clip, **options).segments for clip, options in calls]
    model.set_batch_observer(batch_sizes.append)

    with ThreadPoolExecutor(16) as pool:
        actual = list(pool.map(lambda call: model.transcribe(call[0], **call[1]).segments, calls))

    assert actual == expected
    assert max(batch_sizes) > 4  # so more than the callers with equal options


def test_a_closed_model_frees_its_session_and_rejects_calls():
    recognizer = FakeRecognizer(lambda duration, _: build_result("text", duration))
    gc.disable()
    try:
        with recognizer.load_model() as model:
            assert model.transcribe(PI).text == "text"
            reference, recognizer = weakref.ref(recognizer), None
        assert reference() is None
    finally:
        gc.enable()

    with pytest.raises(audiopy.ModelError, match="is closed"):
        model.transcribe(PI)


def test_the_interpreter_exits_cleanly_while_an_abandoned_stream_is_running():
    program = f"""
import audiopy, numpy, soundfile
samples, sample_rate = soundfile.read({str(PI)!r})
stream = audiopy.load({str(DIGITS)!r}).stream((numpy.tile(numpy.pad(samples, 32000), 99), sample_rate))
print(next(stream).text)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)

    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, PI_TEXT, "")
