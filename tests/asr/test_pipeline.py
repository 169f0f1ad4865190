import io
from threading import Event

import numpy as np
import pytest

import audiopy
from asr_support import EVENS_SAMPLES, EVENS_TEXT, PI_SAMPLES, SAMPLE_RATE, FakeRecognizer, build_result, create_silence
from audiopy.asr.timestamps import to_absolute_times
from audiopy.audio import AudioChunk
from audiopy.generation import Finish
from audiopy.tasks import Segment, Word
from support import PI, PI_TEXT, sample_normal


def test_words_are_timed_within_the_recording():
    result = {"segments": (Segment(1, 2, "word", words=(Word(1, 2, "word", 1),)),), "finish": Finish.STOP}

    (segment,) = FakeRecognizer(lambda *_: result).transcribe(create_silence(20), PI_SAMPLES).segments

    assert (segment.words[0].start, segment.words[0].end) == (segment.start, segment.end)
    assert segment.start == pytest.approx(20.8, abs=0.3)


def test_a_segment_starts_and_ends_with_its_speech_and_has_its_pauses(digits):
    silence, duration = create_silence(2), len(EVENS_SAMPLES) / SAMPLE_RATE
    samples = np.concatenate([silence, EVENS_SAMPLES, silence, EVENS_SAMPLES, silence])

    (segment,) = digits.transcribe((samples, SAMPLE_RATE)).segments

    assert (segment.start, segment.end) == pytest.approx((2.2, 4 + 2 * duration - 0.2), abs=0.2)
    assert any(start <= 2 + duration and end >= 4 + duration for start, end in segment.pauses)


def test_segments_that_meet_just_after_a_pause_are_separated_by_it(rng):
    noise = sample_normal(rng, 2 * SAMPLE_RATE)
    chunk = AudioChunk(10 * SAMPLE_RATE, np.concatenate([noise, create_silence(2), noise]), SAMPLE_RATE, np.ones(188))

    first, second = to_absolute_times([Segment(0, 4.3, "a"), Segment(4.3, 6, "b")], chunk, 99)

    assert (first.start, first.end, second.start, second.end) == pytest.approx((10, 12, 14, 16), abs=0.04)
    first, last_word = to_absolute_times([Segment(0, 1.7, "a"), Segment(1.7, 4, "b")], chunk, 99)
    assert first.end == last_word.start == 11.7


@pytest.mark.parametrize(("text", "expected"), [("你好。", "你好。你好。"), ("안녕", "안녕 안녕")])
def test_chunks_join_without_spaces_only_in_scripts_that_have_none(text, expected):
    recognizer = FakeRecognizer(lambda duration, _: build_result(text, duration))

    assert recognizer.transcribe(EVENS_SAMPLES, create_silence(5), EVENS_SAMPLES).text == expected


def test_channels_are_speakers_who_take_turns(digits):
    left = np.concatenate([PI_SAMPLES, 0 * EVENS_SAMPLES, PI_SAMPLES])
    right = np.concatenate([0 * PI_SAMPLES, EVENS_SAMPLES, 0 * PI_SAMPLES])

    transcript = digits.transcribe((np.stack([left, right, 0 * left]), SAMPLE_RATE), split_channels=True)

    assert audiopy.render(transcript, "txt").splitlines() == [
        f"Speaker 1: {PI_TEXT}",
        f"Speaker 2: {EVENS_TEXT}",
        f"Speaker 1: {PI_TEXT}",
    ]


def test_hotwords_bias_a_real_decoder(digits):
    assert digits.transcribe(PI, hotwords=["seven eight", "Ada"]).text == PI_TEXT
    assert "seven eight" in digits.transcribe(PI, hotwords="seven eight", hotword_bias=100, max_tokens=9).text.lower()


def test_reading_runs_ahead_of_the_scheduler_by_a_bounded_number_of_chunks():
    opened_count, counts_at_recognition, has_read_ahead = 0, [], Event()

    class CountingFile:
        def __init__(self):
            self.file = None

        def __getattr__(self, name):
            nonlocal opened_count
            if name != "name" and self.file is None:
                self.file, opened_count = io.BytesIO(PI.read_bytes()), opened_count + 1
                if opened_count == 3:
                    has_read_ahead.set()
            return getattr(self.file, name)

    def get_result(duration, _):
        assert has_read_ahead.wait(60)
        counts_at_recognition.append(opened_count - len(counts_at_recognition))
        return build_result("text", duration)

    recognizer = FakeRecognizer(get_result)
    recognizer.max_batch_size = 2

    assert len(recognizer.load_model().transcribe_many([CountingFile() for _ in range(12)])) == 12
    assert max(counts_at_recognition) in (3, 4)


def test_live_text_comes_within_a_second_of_audio_after_each_utterance(digits):
    samples = np.int16(np.concatenate([PI_SAMPLES, create_silence(2), EVENS_SAMPLES, create_silence(2)]) * 32767)
    block_times = []

    def iter_blocks():
        for start in range(0, len(samples), 320):
            block_times.append(start / SAMPLE_RATE)
            yield samples[start : start + 320]

    arrivals = [(segment, block_times[-1]) for segment in digits.listen(iter_blocks(), SAMPLE_RATE)]

    assert [segment.text for segment, _ in arrivals] == [PI_TEXT, EVENS_TEXT]
    assert all(0 < time - segment.end < 1 for segment, time in arrivals)


def test_cancelling_ends_even_an_endless_silence(digits):
    cancel = Event()

    def iter_blocks():
        yield from (PI_SAMPLES, create_silence(2))
        while True:
            cancel.set()
            yield create_silence(1)

    stream = digits.listen(iter_blocks(), SAMPLE_RATE, cancel=cancel)

    assert [segment.text for segment in stream] == [PI_TEXT]
    assert [problem.reason for problem in stream.problems] == ["cancelled"]


def test_a_range_keeps_the_times_of_the_recording(digits):
    audio = np.concatenate([PI_SAMPLES, create_silence(4), EVENS_SAMPLES, create_silence(4), PI_SAMPLES]), SAMPLE_RATE
    _, expected, _ = digits.transcribe(audio).segments

    transcript = digits.transcribe(audio, start=expected.start - 2, end=expected.end + 2)

    assert (transcript.text, transcript.problems) == (EVENS_TEXT, ())
    assert transcript.segments[0].start == pytest.approx(expected.start, abs=0.1)
    assert transcript.metrics.audio_duration_ms == pytest.approx(1000 * (expected.end - expected.start + 4), abs=1)
    with pytest.raises(audiopy.OptionError, match="end=2 must be after start=3"):
        digits.transcribe(audio, start=3, end=2)
