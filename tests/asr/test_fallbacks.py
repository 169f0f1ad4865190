import numpy as np
import pytest

from asr_support import EVENS_SAMPLES, EVENS_TEXT, PI_SAMPLES, SAMPLE_RATE, FakeRecognizer, build_result, create_silence
from audiopy.generation import Finish
from audiopy.tasks import Segment
from support import PI_TEXT

TWENTY_SECONDS = np.tile(PI_SAMPLES, 5)


def list_problems(transcript):
    return [(problem.start, problem.end, problem.reason) for problem in transcript.problems]


@pytest.mark.parametrize(("text", "finish"), [("bad", Finish.LOOP), ("bad", Finish.TOKEN_LIMIT), ("", Finish.STOP)])
def test_a_failed_chunk_is_retried_in_parts_that_cover_it(caplog, text, finish):
    recognizer = FakeRecognizer(lambda d, _: build_result(text, d, finish) if d > 9 else build_result("good", d))

    transcript = recognizer.transcribe(TWENTY_SECONDS)

    assert set(transcript.text.split()) == {"good"}
    assert sum(duration for duration in recognizer.durations if duration <= 9) == pytest.approx(transcript.duration)
    assert [s.start for s in transcript.segments] == sorted({s.start for s in transcript.segments})
    assert (transcript.truncated, transcript.problems, caplog.records) == (False, (), [])


def test_a_repetition_that_remains_is_trimmed_and_reported(caplog):
    recognizer = FakeRecognizer(lambda d, _: build_result("So it goes" + " on and" * 30 + " o", d, Finish.LOOP))

    transcript = recognizer.transcribe(TWENTY_SECONDS)

    assert (transcript.text, transcript.truncated) == ("So it goes on and", True)
    assert list_problems(transcript) == [(0, transcript.duration, "loop")]
    assert "the audio: the model kept repeating itself on 0.0 s to 20.4 s" in caplog.text
    assert sum(recognizer.durations) <= 4.01 * transcript.duration


def test_a_half_that_fails_again_has_its_own_problem():
    finishes = iter([Finish.TOKEN_LIMIT, Finish.TOKEN_LIMIT, Finish.STOP])
    recognizer = FakeRecognizer(lambda d, _: build_result("text", d, next(finishes)))

    transcript = recognizer.transcribe(PI_SAMPLES)

    assert transcript.text == "text text"
    assert list_problems(transcript) == [(0, pytest.approx(recognizer.durations[1]), "token_limit")]


def test_no_text_for_speech_is_a_problem(caplog):
    transcript = FakeRecognizer(lambda d, _: build_result("", d)).transcribe(TWENTY_SECONDS)

    assert (transcript.segments, transcript.truncated) == ((), True)
    assert list_problems(transcript) == [(0, transcript.duration, "no_text")]
    assert "wrote nothing for 0.0 s to 20.4 s" in caplog.text


def test_malformed_output_is_kept_and_is_a_problem():
    transcript = FakeRecognizer(lambda d, _: build_result("some", d, malformed=True)).transcribe(PI_SAMPLES)

    assert (transcript.text, list_problems(transcript)) == ("some", [(0, transcript.duration, "malformed_output")])


def test_without_loop_guard_nothing_is_retried():
    recognizer = FakeRecognizer(lambda d, _: build_result("cut", d, Finish.TOKEN_LIMIT, is_unreliable=True))

    assert recognizer.transcribe(PI_SAMPLES, PI_SAMPLES, loop_guard=False).truncated
    assert len(recognizer.durations) == 1


@pytest.mark.parametrize(
    ("reliable_from", "expected_text", "expected_temperatures"),
    [(0, "0.0", [0]), (0.4, "0.4", [0, 0.2, 0.4]), (9, "0.0", [0, 0.2, 0.4, 0.6, 0.8, 1])],
)
def test_unreliable_text_is_sampled_again_in_its_language(reliable_from, expected_text, expected_temperatures):
    def get_result(duration, options):
        is_unreliable = options["temperature"] < reliable_from
        text = str(float(options["temperature"]))
        return build_result(text, duration, is_unreliable=is_unreliable, language="de", generated_tokens=3)

    transcript = (recognizer := FakeRecognizer(get_result)).transcribe(PI_SAMPLES)

    assert transcript.text == expected_text
    assert [options["temperature"] for options in recognizer.options] == expected_temperatures
    assert {options["language"] for options in recognizer.options[1:]} <= {"de"}
    assert transcript.metrics.generated_tokens == 3 * len(expected_temperatures)


def test_text_that_fails_at_every_temperature_is_kept_and_is_a_problem():
    transcript = FakeRecognizer(lambda d, _: build_result("so", d, is_unreliable=True)).transcribe(PI_SAMPLES)

    assert (transcript.text, list_problems(transcript)) == ("so", [(0, transcript.duration, "unreliable_text")])


def test_no_text_for_one_sentence_is_a_problem():
    transcript = FakeRecognizer(lambda d, _: build_result("", d)).transcribe(PI_SAMPLES)

    assert list_problems(transcript) == [(0, transcript.duration, "no_text")]


@pytest.mark.parametrize(
    ("word_count", "no_speech_probability", "avg_logprob", "expected"),
    [(1, 0.1, -2.5, "you"), (1, 0.5, -1.2, "you"), (1, 0.5, -2.5, ""), (1, 0.9, -0.5, ""), (6, 0.9, -0.5, "you")],
)
def test_text_for_a_brief_sound_is_discarded_if_the_model_doubts_it_too(
    word_count, no_speech_probability, avg_logprob, expected
):
    segments = (Segment(0, 1, "you", avg_logprob=avg_logprob),)
    result = {"segments": segments, "finish": Finish.STOP, "no_speech_probability": no_speech_probability}

    transcript = FakeRecognizer(lambda *_: result).transcribe(PI_SAMPLES[: len(PI_SAMPLES) * (word_count + 1) // 7])

    assert (transcript.text, transcript.problems) == (expected, ())


def test_doubtful_text_for_a_long_sound_that_the_model_takes_for_no_speech_is_replaced_by_a_problem():
    segments = (Segment(0, 4, "Thank you.", avg_logprob=-0.9),)
    result = {"segments": segments, "finish": Finish.STOP, "no_speech_probability": 0.7}

    transcript = FakeRecognizer(lambda *_: result).transcribe(PI_SAMPLES)

    assert (transcript.text, list_problems(transcript)) == ("", [(0, transcript.duration, "unreliable_text")])


SCRIPT = "We met Siobhan at the station on Monday morning."


@pytest.mark.parametrize(
    ("prompted_text", "unprompted_text", "expected"),
    [
        (SCRIPT, "We met Shivon at the station on Monday morning.", SCRIPT),
        (f"{SCRIPT} {SCRIPT}", SCRIPT, SCRIPT),
        (SCRIPT, "Something else.", "Something else."),
        ("", SCRIPT, SCRIPT),
        ("Siobhan left early in the evening.", None, "Siobhan left early in the evening."),
    ],
    ids=["spelling", "repeated", "copied", "skipped", "term only"],
)
def test_text_from_the_prompt_stays_only_if_it_is_spoken(prompted_text, unprompted_text, expected):
    def get_result(duration, options):
        return build_result(prompted_text if options["initial_prompt"] else unprompted_text, duration)

    recognizer = FakeRecognizer(get_result)
    transcript = recognizer.transcribe(PI_SAMPLES, initial_prompt=SCRIPT)

    assert (transcript.text, transcript.problems) == (expected, ())
    assert len(recognizer.durations) == (1 if unprompted_text is None else 2)


def build_dialogue(duration, finish=Finish.STOP):
    turns = Segment(0, duration / 2, "Hi.", "0"), Segment(duration / 2, duration, "Hello.", "1")
    return {"segments": turns, "finish": finish}


def test_speakers_of_separate_chunks_get_distinct_labels():
    recognizer = FakeRecognizer(lambda d, _: build_dialogue(d))

    transcript = recognizer.transcribe(PI_SAMPLES, create_silence(5), PI_SAMPLES, create_silence(5), PI_SAMPLES)

    assert [segment.speaker for segment in transcript.segments] == list("012345")


def test_speakers_of_retried_halves_get_distinct_labels():
    recognizer = FakeRecognizer(lambda d, _: build_dialogue(d, Finish.TOKEN_LIMIT if d > 18 else Finish.STOP))

    assert [segment.speaker for segment in recognizer.transcribe(TWENTY_SECONDS).segments] == list("0123")


def test_without_the_vad_all_audio_is_transcribed_in_chunks_that_the_model_takes(rng):
    recognizer = FakeRecognizer(lambda d, _: build_result("la", d))

    transcript = recognizer.transcribe(rng.normal(size=70 * SAMPLE_RATE), audio_chunk_mode="none")

    assert transcript.text == "la la la"
    assert (max(recognizer.durations) <= 30, sum(recognizer.durations)) == (True, pytest.approx(70))


def test_a_real_decoder_that_runs_out_of_tokens_gets_all_words_in_parts(digits):
    audio = np.concatenate([PI_SAMPLES, create_silence(0.5), EVENS_SAMPLES]), SAMPLE_RATE

    assert digits.transcribe(audio, max_tokens=12).text == f"{PI_TEXT} {EVENS_TEXT}"
    assert digits.transcribe(audio, max_tokens=12, loop_guard=False).truncated


def test_a_word_that_is_really_repeated_is_kept(digits):
    first_word = np.concatenate([EVENS_SAMPLES[: len(EVENS_SAMPLES) * 3 // 10], create_silence(0.2)])
    (word,) = digits.transcribe((first_word, SAMPLE_RATE)).text.lower().strip(".").split()

    transcript = digits.transcribe((np.tile(first_word, 30), SAMPLE_RATE), audio_chunk_seconds=6)

    assert transcript.text.lower().replace(".", "").split() == [word] * 30
    assert not transcript.truncated
