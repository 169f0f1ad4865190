import numpy as np
import pytest

from asr_support import EVENS_SAMPLES, PI_SAMPLES, SAMPLE_RATE, FakeRecognizer, build_result, create_silence
from audiopy.asr import find_gaps_between
from audiopy.generation import Finish
from audiopy.languages import find_language
from audiopy.tasks import Segment

LONG_SPEECH, ONE_WORD = np.tile(PI_SAMPLES, 3), PI_SAMPLES[:SAMPLE_RATE]


def create_recognizer(detect_language, **fields):
    """Writes the code of the given language, or else of the most probable under `detect_language(duration)`."""

    def get_result(duration, options):
        probabilities = detect_language(duration) if options["language"] == "auto" else None
        language = max(probabilities, key=probabilities.get) if probabilities else options["language"]
        return build_result(language, duration, language=language, language_probabilities=probabilities, **fields)

    return FakeRecognizer(get_result)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "de") for text in ("de", "DE", "de-AT", "de_CH", "ger", "deu", "German", " german ", "Deutsch")),
        *((text, "zh") for text in ("chi", "zho", "cmn", "Mandarin", "zh-Hant")),
        ("Cantonese", "yue"),
        ("Javanese", "jw"),
        ("jv", "jw"),
        ("Filipino", "tl"),
        ("nob", "no"),
        ("Nynorsk", "nn"),
        ("Lao", "lo"),
        *((text, None) for text in ("French", "und", "", "-", "not a language", "x" * 5000, "\0")),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_language_is_found_by_any_code_or_name(text, expected):
    assert find_language(text, ["de", "zh", "yue", "jw", "tl", "no", "nn", "lo"]) == expected


@pytest.mark.parametrize("order", [1, -1], ids=["last", "first"])
@pytest.mark.parametrize(
    ("samples", "probability", "expected"),
    [(PI_SAMPLES, 0.97, "cy"), (PI_SAMPLES, 0.8, "de"), (ONE_WORD, 0.97, "de"), (ONE_WORD, 0.999, "cy")],
    ids=["clear sentence", "doubtful sentence", "doubtful word", "clear word"],
)
def test_a_chunk_takes_the_language_of_the_rest_unless_it_is_clearly_in_another(order, samples, probability, expected):
    recognizer = create_recognizer(lambda d: {"de": 1} if d > 9 else {"cy": probability, "de": 1 - probability})

    transcript = recognizer.transcribe(*[LONG_SPEECH, create_silence(5), samples][::order])

    assert [segment.language for segment in transcript.segments] == ["de", expected][::order]
    assert transcript.language == "de"


@pytest.mark.parametrize(
    ("probability", "expected_text", "expected_reasons"),
    [(0.6, "de", []), (0.97, "de", ["unreliable_text"]), (0.999, "cy", ["unreliable_text"])],
)
def test_a_hard_sentence_in_another_language_is_never_translated_without_a_problem(
    probability, expected_text, expected_reasons
):
    def get_result(duration, options):
        probabilities = {"de": 1} if duration > 9 else {"cy": probability, "fr": (1 - probability) / 2}
        probabilities = {"de": (1 - probability) / 2, **probabilities} if options["language"] == "auto" else None
        language = max(probabilities, key=probabilities.get) if probabilities else options["language"]
        fields = {"language": language, "language_probabilities": probabilities, "is_unreliable": language != "de"}
        return build_result(language, duration, **fields)

    transcript = FakeRecognizer(get_result).transcribe(LONG_SPEECH, create_silence(5), PI_SAMPLES)

    assert transcript.segments[1].text == expected_text
    assert [problem.reason for problem in transcript.problems] == expected_reasons


def test_a_recordings_language_does_not_depend_on_the_others_in_its_call():
    recognizer = create_recognizer(lambda d: {"de": 1} if d > 9 else {"cy": 0.6, "de": 0.4})
    long, short = (LONG_SPEECH, SAMPLE_RATE), (EVENS_SAMPLES, SAMPLE_RATE)

    transcripts = recognizer.load_model().transcribe_many([long, short, long])

    assert [transcript.language for transcript in transcripts] == ["de", "cy", "de"]


@pytest.mark.parametrize(
    ("whole", "sentence", "expected_text", "expected_attempts"),
    [
        ({"en": 0.95, "es": 0.04, "pt": 0.001}, {"es": 0.9, "en": 0.001}, "en es", 5),
        ({"en": 0.95, "es": 0.04, "pt": 0.001}, {"en": 0.95, "es": 0.04}, "en", 3),
        ({"en": 0.95, "es": 0.04, "pt": 0.001}, {"es": 0.4, "en": 0.01, "pt": 0.2}, "en", 3),
        ({"en": 0.95, "es": 0.04, "pt": 0.001}, {"ko": 0.999}, "en", 3),
        ({"en": 0.9, "es": 0.03, "pt": 0.02}, {"es": 0.999}, "en", 1),
    ],
    ids=["confirmed", "accent", "doubtful", "not suggested", "noise"],
)
def test_a_sentence_in_another_language_is_transcribed_apart(whole, sentence, expected_text, expected_attempts):
    recognizer = create_recognizer(lambda d: whole if d > 16 else {"en": 1} if d > 9 else sentence)

    transcript = recognizer.transcribe(LONG_SPEECH, create_silence(1.5), PI_SAMPLES)

    assert (transcript.text, transcript.language, len(recognizer.durations)) == (expected_text, "en", expected_attempts)
    assert expected_text == "en" or transcript.segments[1].start == pytest.approx(13.9, abs=0.3)


@pytest.mark.parametrize(
    ("options", "probability", "expected"), [({}, 0.9, "ja en"), ({}, 0.6, "ja ja"), ({"language": "ja"}, 0.9, "ja ja")]
)
def test_a_skipped_sentence_is_retried_in_its_own_language(options, probability, expected):
    def get_result(duration, options):
        is_gap, language = duration < 9, options["language"].replace("auto", "ja")
        if is_gap and not attempts:  # the probe follows the first retry
            attempts.append(language)
        elif is_gap and language == "ja":
            return build_result("", duration, language="en", language_probabilities={"en": probability})
        segment = Segment(0, min(duration, 12), language, avg_logprob=-0.9 if is_gap and language == "ja" else -0.1)
        return {
            "segments": (segment,),
            "finish": Finish.STOP,
            "language": language,
            "language_probabilities": {"ja": 1} if options["language"] == "auto" else None,
            "gaps": tuple(find_gaps_between([segment], duration)),
        }

    attempts = []

    transcript = FakeRecognizer(get_result).transcribe(LONG_SPEECH, create_silence(1.5), PI_SAMPLES, **options)

    assert transcript.text == expected


def test_a_chunk_that_fails_in_its_most_probable_language_is_tried_in_the_second():
    def get_result(duration, options):
        if options["language"] == "en":
            return build_result("good", duration, language="en")
        probabilities = {"cy": 0.6, "en": 0.4}
        return build_result("bad", duration, Finish.LOOP, language="cy", language_probabilities=probabilities)

    transcript = FakeRecognizer(get_result).transcribe(PI_SAMPLES)

    assert (transcript.text, transcript.language, transcript.problems) == ("good", "en", ())


def test_the_halves_of_a_failed_chunk_keep_its_language():
    def get_result(duration, options):
        language = options["language"].replace("auto", "en" if duration > 9 else "de")
        return build_result(language, duration, Finish.LOOP if duration > 9 else Finish.STOP, language=language)

    assert FakeRecognizer(get_result).transcribe(LONG_SPEECH).text == "en en"
