"""The model `auto`, with fake members. A chunk's language is encoded in its level."""

import logging
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

import audiopy
from asr_support import PI_SAMPLES, SAMPLE_RATE, build_result, create_silence
from audiopy.asr import Member, RecognizerSet
from audiopy.generation import Stage, run_unbatched
from audiopy.languages import parse_language
from audiopy.tasks import Capabilities, PieceResult, Resources

SPECS = audiopy.Registry.default().specs
PEAKS = {"en": 0.2, "de": 0.4, "ja": 0.8}
PAUSE, TIMEOUT = create_silence(4), 60


def create_speech(language, repeat_count=1):
    return np.tile(PI_SAMPLES * PEAKS[language] / np.abs(PI_SAMPLES).max(), repeat_count)


class FakeMember:
    """A session that writes the spoken language's code, and records its downloads and its chunks' durations."""

    sample_rate, frame_samples, max_samples, capabilities = SAMPLE_RATE, 320, 30 * SAMPLE_RATE, Capabilities()

    def __init__(self, name, family, languages):
        self.name, self.languages, self.durations, self.download_count = name, languages, [], 0
        self.download_files = self.adjust_probabilities = lambda *_: None
        self.fails_on = None
        defaults = SPECS[family].resolve_options({})
        self.member = Member(name, defaults, languages, lambda: False, self.download, lambda: self)

    def download(self):
        self.download_count += 1
        self.download_files()

    def tokenize(self, text):
        return []

    def estimate_resources(self, chunk):
        return Resources(1)

    def recognize_chunk(self, chunk):
        yield from run_unbatched(Stage.ENCODER, lambda: None)
        duration, peak = len(chunk.samples) / SAMPLE_RATE, np.abs(chunk.samples).max()
        language = min(PEAKS, key=lambda code: abs(np.log(PEAKS[code] / peak)))
        self.durations.append(duration)
        fields = build_result(language, duration, is_unreliable=language == self.fails_on)
        if self.name == "primary":
            return PieceResult(0, **fields, language=parse_language(chunk.options["language"], self.languages))
        probabilities = dict.fromkeys(PEAKS, 0.0001) | {language: 0.99}
        probabilities |= self.adjust_probabilities(duration) or {}
        return PieceResult(0, **fields, language=language, language_probabilities=probabilities)


@pytest.fixture
def auto():
    members = SimpleNamespace(
        detector=FakeMember("detector", "whisper", PEAKS),
        primary=FakeMember("primary", "parakeet", ("en", "de")),
        fallback=FakeMember("fallback", "whisper", PEAKS),
    )
    recognizers = RecognizerSet(*(fake.member for fake in vars(members).values()), SAMPLE_RATE, 320, Resources(4))
    model = audiopy.Model(SPECS["whisper"], SimpleNamespace(variant=None, session=lambda _: recognizers), threads=1)
    members.model = model
    members.transcribe = lambda *parts, **options: model.transcribe((np.concatenate(parts), SAMPLE_RATE), **options)
    return members


def list_results(transcript):
    return [(segment.text, segment.language, segment.model) for segment in transcript.segments]


def fail_download():
    raise audiopy.ModelError("the download failed")


def test_each_chunk_goes_to_the_model_for_its_language(auto):
    transcript = auto.transcribe(create_speech("en"), PAUSE, create_speech("ja"), PAUSE, create_speech("de"))

    assert list_results(transcript) == [("en", "en", "primary"), ("ja", "ja", "fallback"), ("de", "de", "primary")]


@pytest.mark.parametrize(
    ("language", "options", "expected"),
    [
        ("en", {}, ["detector", "primary"]),
        ("ja", {}, ["detector", "fallback"]),
        ("en", {"word_timestamps": True, "hotwords": "ggml", "temperature": 0}, ["detector", "primary"]),
        ("de", {"language": "German"}, ["primary"]),
        ("ja", {"language": "ja"}, ["fallback"]),
        *(
            ("en", options, ["fallback"])
            for options in [
                {"translate": True},
                {"initial_prompt": "Hello."},
                {"beam_size": 2},
                {"temperature": 0.5},
                {"max_tokens": 9},
                {"audio_chunk_mode": "none"},
                {"loop_guard": False},
            ]
        ),
    ],
)
def test_only_the_needed_models_are_downloaded(auto, language, options, expected):
    transcript = auto.transcribe(create_speech(language), **options)

    assert [fake.name for fake in (auto.detector, auto.primary, auto.fallback) if fake.download_count] == expected
    assert list_results(transcript) == [(language, language, expected[-1])]


def test_silence_needs_no_model(auto):
    assert auto.transcribe(PAUSE).segments == ()
    assert not auto.detector.download_count


@pytest.mark.parametrize(("language", "max_seconds"), [("en", 15), ("ja", 30)])
def test_chunks_have_the_length_that_suits_their_model(auto, language, max_seconds):
    samples = create_speech(language, 16)

    auto.transcribe(samples)

    durations = auto.primary.durations + auto.fallback.durations
    assert max_seconds / 2 < max(durations) <= max_seconds
    assert sum(durations) == pytest.approx(len(samples) / SAMPLE_RATE)


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [({"ja": 0.5, "en": 0.3}, ("en", "primary")), ({"de": 0.6, "en": 0.3}, ("en", "primary")),
     ({"ja": 0.9, "en": 0.05}, ("en", "fallback"))],
)  # fmt: skip
def test_a_doubtful_chunk_keeps_the_model_and_the_language_of_the_rest(auto, probabilities, expected):
    auto.detector.adjust_probabilities = lambda duration: probabilities if duration < 9 else None

    transcript = auto.transcribe(create_speech("en", 3), PAUSE, create_speech("en"))

    assert list_results(transcript)[1][1:] == expected


def test_speech_that_the_primary_model_fails_on_goes_to_the_fallback(auto):
    auto.primary.fails_on = "de"

    transcript = auto.transcribe(create_speech("en"), PAUSE, create_speech("de"))

    assert (list_results(transcript), transcript.problems) == ([("en", "en", "primary"), ("de", "de", "fallback")], ())


def test_confident_text_stays_if_the_fallback_has_problems_too(auto):
    auto.primary.fails_on = auto.fallback.fails_on = "de"

    transcript = auto.transcribe(create_speech("de"))

    assert (list_results(transcript), transcript.truncated) == ([("de", "de", "primary")], True)


def test_a_failure_keeps_its_problem_if_the_fallback_cannot_be_downloaded(auto, caplog):
    auto.primary.fails_on, auto.fallback.download_files = "de", fail_download

    transcript = auto.transcribe(create_speech("de"), PAUSE, create_speech("de"))

    assert (transcript.text, [problem.reason for problem in transcript.problems]) == ("de de", ["unreliable_text"] * 2)
    assert auto.fallback.download_count == caplog.text.count("continuing without fallback: the download failed") == 1


@pytest.mark.parametrize("name", ["detector", "primary"])
def test_the_fallback_replaces_a_model_that_cannot_be_downloaded(auto, caplog, name):
    getattr(auto, name).download_files = fail_download

    transcript = auto.transcribe(create_speech("en"), PAUSE, create_speech("en"))

    assert list_results(transcript) == [("en", "en", "fallback")] * 2
    assert caplog.messages == [f"continuing without {name}: the download failed"]


def test_without_any_download_the_call_fails_with_one_message(auto, caplog):
    auto.detector.download_files = auto.fallback.download_files = fail_download

    with pytest.raises(audiopy.ModelError, match="the download failed"):
        auto.transcribe(create_speech("en"))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_text_before_a_failed_download_is_delivered(auto):
    auto.fallback.download_files = fail_download

    transcript = auto.transcribe(create_speech("en"), PAUSE, create_speech("ja"))

    assert (transcript.text, [problem.reason for problem in transcript.problems]) == ("en", ["model_failure"])


def test_a_call_can_be_cancelled_during_a_download(auto):
    cancel, may_finish = Event(), Event()
    auto.primary.download_files = lambda: cancel.set() or may_finish.wait(TIMEOUT)

    cancelled = auto.transcribe(create_speech("en"), cancel=cancel)
    auto.detector.adjust_probabilities = lambda _: may_finish.set()

    assert (cancelled.text, {problem.reason for problem in cancelled.problems}) == ("", {"cancelled"})
    assert auto.transcribe(create_speech("en")).text == "en"
    assert not auto.fallback.download_count


def test_live_text_needs_no_later_audio(auto):
    texts = []

    def iter_blocks():
        for index, language in enumerate(["ja", "en", "ja"]):
            assert len(texts) == index
            yield from (create_speech(language), create_silence(1))

    for segment in auto.model.listen(iter_blocks(), SAMPLE_RATE):
        texts.append(segment.text)

    assert texts == ["ja", "en", "ja"]
