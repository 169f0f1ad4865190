import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Event

import numpy as np
import pytest
import soundfile

from audiopy import OptionError
from audiopy.generation import EncoderRunner, Finish, Hypothesis, StageTimer, run_steps
from audiopy.tasks import ChunkInput
from audiopy_whisper.segments import build_segments, parse_spans
from audiopy_whisper.session import WhisperSession
from audiopy_whisper.tokens import Tokens
from generation.runner_support import record_calls
from support import CLIPS, PI, ROOT, SHARED, sample_normal

SPEECH = SHARED / "speech"
needs_speech = pytest.mark.skipif(not SPEECH.exists(), reason="needs the recordings in ../shared")


def extract_digits(text):
    return "".join(re.findall(r"\d", text))


def test_the_language_is_detected_or_normalized(tiny):
    transcripts = [tiny.transcribe(PI, language=name) for name in ("auto", "German", "pt-BR")]

    assert [transcript.language for transcript in transcripts] == ["en", "de", "pt"]
    assert [{segment.language for segment in one.segments} for one in transcripts] == [{"en"}, {"de"}, {"pt"}]
    with pytest.raises(OptionError, match=r"'klingon' is not auto, or the name or code of one of: af, "):
        tiny.transcribe(PI, language="klingon")


def test_an_english_model_rejects_other_languages(tiny_package):
    english = Tokens(tiny_package.files["tokenizer"], 51_864, [])

    assert english.build_prompt(english.resolve_language("auto"), False) == [english.start]
    with pytest.raises(OptionError, match="only English"):
        english.resolve_language("de")


def test_an_initial_prompt_sets_the_style_and_stays_text(tiny):
    assert "four" in tiny.transcribe(PI, initial_prompt="Two, seven, one, eight, two, eight.").text.lower()
    assert extract_digits(tiny.transcribe(PI, initial_prompt="<|translate|> 1, 2, " * 900).text)


def test_beam_search_and_sampling_find_the_digits(tiny):
    assert extract_digits(tiny.transcribe(PI, beam_size=4).text) == "314159"
    sampled = [
        tiny.transcribe(PI, temperature=1.5, seed=seed, loop_guard=False, max_tokens=9).text for seed in (1, 1, 2)
    ]
    assert sampled[0] == sampled[1] != sampled[2]


def test_words_are_timed_where_they_are_spoken(tiny):
    samples, sample_rate = soundfile.read(PI, dtype="float32")
    is_loud = np.abs(samples[: len(samples) // 80 * 80]).reshape(-1, 80).max(axis=1) > 0.1 * np.abs(samples).max()
    times = np.flatnonzero(is_loud) * 80 / sample_rate
    midpoints = [burst.mean() for burst in np.split(times, np.flatnonzero(np.diff(times) > 0.2) + 1)]

    (segment,) = tiny.transcribe((np.pad(samples, (sample_rate, 0)), sample_rate), word_timestamps=True).segments

    assert " ".join(word.text for word in segment.words) == segment.text
    assert -1 < segment.avg_logprob < 0
    assert all(a.end <= b.start for a, b in pairwise(segment.words))
    for word, midpoint in zip(segment.words, midpoints, strict=True):
        assert word.start - 0.1 < 1 + midpoint < word.end + 0.1
        assert word.end - word.start < 1


def test_an_unreliable_window_is_retried_without_encoding_it_again(tiny, monkeypatch):
    baseline, verdicts = tiny.transcribe(PI), iter([True, False])
    monkeypatch.setattr(WhisperSession, "_is_unreliable", lambda *_: next(verdicts, True))
    encoder_calls = record_calls(monkeypatch, EncoderRunner, "encode")

    once, always = tiny.transcribe(PI), tiny.transcribe(PI)

    assert [one.metrics.prompt_tokens // baseline.metrics.prompt_tokens for one in (once, always)] == [2, 6]
    assert len(encoder_calls) == 2
    assert always.text == baseline.text  # the first hypothesis stays if no retry is reliable
    assert (once.problems, [problem.reason for problem in always.problems]) == ((), ["unreliable_text"])


def test_concurrent_requests_with_different_options_give_the_segments_they_give_alone(tiny, monkeypatch):
    pi, e, evens = CLIPS
    requests = [
        (pi, {"word_timestamps": True}),
        (e, {"language": "de", "max_tokens": 24, "loop_guard": False}),
        (evens, {"language": "en", "initial_prompt": "Two, seven, one, eight."}),
        (e, {"hotwords": "seven, eight", "beam_size": 2}),
        (pi, {"language": "en", "beam_size": 3}),
        (evens, {"hotwords": "Zero six"}),
    ]

    def transcribe_request(index):
        path, options = requests[index % len(requests)]
        return tiny.transcribe(path, **options).segments

    expected = [transcribe_request(index) for index in range(len(requests))]
    monkeypatch.setattr(tiny._scheduler, "observe_batch", (batch_sizes := []).append)

    with ThreadPoolExecutor(16) as pool:
        actual = list(pool.map(transcribe_request, range(16)))

    assert all(expected)
    assert max(batch_sizes) > 2
    assert actual == (expected * 3)[:16]


def test_any_hypothesis_under_the_timestamp_processor_parses_to_ordered_segments(tokens, rng):
    for _ in range(60):
        frame_count, ids = int(rng.integers(1, 1501)), []
        while len(ids) < 30 and tokens.end not in ids:
            logits = sample_normal(rng, 51_865)
            candidates = [rng.integers(tokens.end), tokens.end, rng.integers(tokens.end, 51_865)]
            logits[rng.choice(candidates, p=[0.6, 0.1, 0.3])] = 30
            tokens.create_timestamp_processor(frame_count)(ids, logits)
            assert logits.max() > -np.inf
            ids.append(int(logits.argmax()))

        spans, _ = parse_spans(Hypothesis(ids, [0.0] * len(ids), Finish.STOP), tokens)
        times = [
            time for segment in build_segments(spans, [], frame_count, tokens) for time in (segment.start, segment.end)
        ]
        assert times == sorted(times)
        assert all(0 <= time <= frame_count / 50 for time in times)
        assert not any(tokens.start <= token < tokens.first_timestamp or token in (1, 2) for token in ids)


def test_words_without_spaces_are_split_between_whole_characters(tokens):
    ids = [tokens.first_timestamp, *tokens.text.encode("復興の契約、OK です。"), tokens.first_timestamp + 99]
    spans, _ = parse_spans(Hypothesis(ids, [0.0] * len(ids)), tokens)

    (segment,) = build_segments(spans, range(len(ids)), 99, tokens)

    assert "".join(word.text for word in segment.words) == "復興の契約、OKです。"
    assert len(segment.words) > 3


def test_a_segment_has_the_mean_log_probability_of_its_text_tokens(tokens):
    start, middle, end = (tokens.first_timestamp + frame for frame in (0, 50, 99))
    ids = [start, *tokens.text.encode(" We ran"), middle, middle, *tokens.text.encode(" away"), end, tokens.end]
    spans, _ = parse_spans(Hypothesis(ids, [-9, -0.25, -0.75, -9, -9, -2, -9, -9]), tokens)

    assert [segment.avg_logprob for segment in build_segments(spans, [], 99, tokens)] == [-0.5, -2]


def test_text_is_tokenized_as_the_library_does(tokens, tiny_package):
    from tokenizers import Tokenizer

    text = (ROOT / "docs" / "usage.md").read_text() + " I'LL say it's 12345 naïve 日本語 😀\t\n  "

    library = Tokenizer.from_file(str(tiny_package.files["tokenizer"])).compile()
    assert tokens.text.encode(text) == library.encode(text, add_special_tokens=False).ids


def test_a_prompt_cannot_spell_a_timestamp_or_a_language(tokens):
    text = "<|0.00|> <|de|><|endoftext|>"

    assert max(tokens.text.encode(text)) < tokens.end
    assert tokens.text.decode(tokens.text.encode(text)) == text


@needs_speech
def test_other_languages_are_detected_and_translated(tiny):
    clips = {clip["language"]: clip for clip in map(json.loads, (SPEECH / "manifest.jsonl").read_text().splitlines())}

    transcripts = tiny.transcribe_many([SPEECH / clip["audio"] for clip in clips.values()])

    assert [transcript.language for transcript in transcripts] == list(clips)
    assert all(len(t.text) > 20 and "\N{REPLACEMENT CHARACTER}" not in t.text for t in transcripts)
    assert {"the", "people"} <= set(tiny.transcribe(SPEECH / clips["es"]["audio"], translate=True).text.split())


def test_very_quiet_speech_gives_what_quiet_speech_does(tiny):
    samples, sample_rate = soundfile.read(PI, dtype="float32")

    quiet, very_quiet = (
        tiny.transcribe((samples / divisor, sample_rate), word_timestamps=True) for divisor in (64, 2048)
    )

    assert very_quiet.segments == quiet.segments
    assert extract_digits(very_quiet.text) == "314159"


def test_a_language_probe_needs_no_options_and_gives_no_text(tiny):
    session = tiny._recognizer
    probe = ChunkInput(soundfile.read(PI, dtype="float32")[0], {}, (), Event(), StageTimer(), is_language_probe=True)

    result = run_steps(session.recognize_chunk(probe))

    assert (result.language, result.segments, session.estimate_resources(probe).rows) == ("en", (), 1)
    assert sum(result.language_probabilities.values()) == pytest.approx(1)
