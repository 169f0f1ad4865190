import json
import shutil
from dataclasses import replace
from threading import Event

import jiwer
import numpy as np
import pytest
import soundfile

import audiopy
from audiopy import AudioError, ModelError, OptionError
from audiopy_vibevoice import realtime as realtime_module
from audiopy_vibevoice.cloning import CloningSession
from audiopy_vibevoice.script import Turn, parse_script
from generation.runner_support import record_calls
from support import PI, compute_relative_error

TEXT = "Hello there, it is a test. It costs 3.50, and is not the last."


@pytest.fixture(scope="module")
def realtime(vibevoice):
    return audiopy.load(vibevoice / "realtime")


@pytest.fixture(scope="module")
def cloning(vibevoice):
    return audiopy.load(vibevoice / "tts")


def load_with_context_length(vibevoice, tmp_path, name, context_length):
    directory = shutil.copytree(vibevoice / name, tmp_path / name)
    config = json.loads((directory / "config.json").read_text())
    config["decoder_config"]["max_position_embeddings"] = context_length
    (directory / "config.json").write_text(json.dumps(config))
    return audiopy.load(directory)


def get_session(model):
    """The session that the next call of `model` will use."""
    with model._synthesizers.acquire_session() as session:
        return session


def test_one_seed_gives_one_waveform_streamed_or_not(realtime):
    def synthesize_text(text=TEXT, **options):
        return realtime.speak(text, voice="voice", max_tokens=20, **options).samples

    first = synthesize_text()

    synthesize_text("Something else entirely.", seed=1)
    np.testing.assert_array_equal(synthesize_text(), first)
    np.testing.assert_array_equal(
        np.concatenate(list(realtime.speak_stream(iter(TEXT), voice="voice", max_tokens=20))), first
    )
    for options in ({"seed": 1}, {"guidance_scale": 2}, {"num_inference_steps": 6}, {"solver": "sde-dpmsolver++"}):
        assert compute_relative_error(synthesize_text(**options)[:3200], first[:3200]) > 0.01


def test_audio_comes_while_the_text_is_still_arriving(realtime):
    sent_words = []

    def iter_words():
        for word in TEXT.split() * 9:
            sent_words.append(word)
            yield word + " "

    first = next(realtime.speak_stream(iter_words(), voice="voice"))

    assert len(first) == 3200
    assert len(sent_words) < 9


def test_max_tokens_limits_the_frames_and_is_reported(realtime, caplog):
    speech = realtime.speak(TEXT * 9, voice="voice", max_tokens=9)

    assert (len(speech.samples), speech.sample_rate, speech.truncated) == (9 * 3200, 24_000, True)
    (problem,) = speech.problems
    assert (problem.start, problem.end, problem.reason) == (1.2, 1.2, "token_limit")
    assert "cut off at 1.2 s" in problem.message
    assert problem.message in caplog.text
    assert speech.metrics.audio_duration_ms == pytest.approx(1200)


def test_the_frame_limit_counts_across_utterances(vibevoice, tmp_path, monkeypatch):
    model = load_with_context_length(vibevoice, tmp_path, "realtime", 63)
    monkeypatch.setattr(get_session(model), "_compute_end_logit", lambda _: -1)

    assert len(model.speak(TEXT * 9, voice="voice", max_tokens=70).samples) == 70 * 3200


def test_cancelling_keeps_the_speech_so_far(realtime, caplog):
    cancel = Event()
    stream = realtime.speak_stream(TEXT * 9, voice="voice", cancel=cancel)
    next(stream)

    cancel.set()

    assert (list(stream), stream.truncated) == ([], True)
    assert [(problem.start, problem.reason) for problem in stream.problems] == [(3200 / 24_000, "cancelled")]
    assert not caplog.records


def test_speech_that_ends_by_itself_has_no_problems(realtime, monkeypatch):
    monkeypatch.setattr(get_session(realtime), "_compute_end_logit", lambda _: 1)

    speech = realtime.speak("Hi", voice="voice")

    assert (len(speech.samples), speech.problems, speech.truncated) == (3200, (), False)


def test_a_voice_file_is_read_once_and_again_after_it_changes(realtime, vibevoice, tmp_path, monkeypatch):
    path = shutil.copy(vibevoice / "realtime" / "voice.pt", tmp_path)
    reads = record_calls(monkeypatch, realtime_module, "read_voice")

    first, second = (realtime.speak("Hi", voice=path, max_tokens=2).samples for _ in range(2))

    np.testing.assert_array_equal(first, second)
    assert len(reads) == 1
    shutil.copy(vibevoice / "gguf" / "voice.gguf", path)
    realtime.speak("Hi", voice=path, max_tokens=1)
    assert len(reads) == 2


def test_a_cloned_voice_is_encoded_once_and_again_after_it_changes(cloning, vibevoice, tmp_path, monkeypatch):
    path, other_path = shutil.copy(vibevoice / "tts" / "ref_a.wav", tmp_path), vibevoice / "tts" / "ref_b.wav"

    def synthesize_frame(voice, seed=0):
        return cloning.speak("Hi", voice=voice, seed=seed, max_tokens=1, num_inference_steps=2).samples

    other_samples = synthesize_frame(other_path)
    encoder_calls = record_calls(monkeypatch, CloningSession, "_encode_voices")

    first, reseeded, repeated = (synthesize_frame(path, seed) for seed in (0, 1, 0))

    assert len(encoder_calls) == 1
    np.testing.assert_array_equal(repeated, first)
    assert compute_relative_error(reseeded, first) > 0.01
    shutil.copy(other_path, path)
    assert (
        compute_relative_error(synthesize_frame(path), other_samples)
        < 1e-4
        < compute_relative_error(first, other_samples)
    )
    assert len(encoder_calls) == 2


@pytest.mark.parametrize("max_frames", [2, 10_000], ids=["ending early", "never ending"])
def test_the_realtime_model_reads_every_word_of_a_text_longer_than_its_context(
    vibevoice, tmp_path, monkeypatch, max_frames
):
    model = load_with_context_length(vibevoice, tmp_path, "realtime", 423)
    session, text = get_session(model), " ".join(f"No {n} is in." for n in range(40))
    load_kv_prefix, append_text = session._lower.load_kv_prefix, session._append_text
    utterance_ids, frame_counts = [], []

    def start_utterance(*arguments):
        utterance_ids.append([])
        frame_counts.append(0)
        load_kv_prefix(*arguments)

    def record_text(ids):
        utterance_ids[-1] += ids
        return append_text(ids)

    def compute_end_logit(_):
        frame_counts[-1] += 1
        return frame_counts[-1] - max_frames + 0.5

    monkeypatch.setattr(session._lower, "load_kv_prefix", start_utterance)
    monkeypatch.setattr(session, "_append_text", record_text)
    monkeypatch.setattr(session, "_compute_end_logit", compute_end_logit)
    monkeypatch.setattr(session._decoder, "decode", lambda latents: latents.ravel())

    model.speak(text, voice="voice", num_inference_steps=1)

    utterances = [session._model.tokenizer.decode(ids) for ids in utterance_ids]
    assert len(utterances) > 5
    assert all(any(map(str.isalnum, utterance)) for utterance in utterances)
    alignment = jiwer.process_words(
        *(" ".join(part.replace(".", " ").split()) for part in (text, " ".join(utterances)))
    )
    assert alignment.deletions == 0
    if max_frames > 2:
        assert " ".join(map(str.strip, utterances)) == text
        assert all(utterance.endswith(".\n") for utterance in utterances)


def test_the_cloning_model_prompts_with_every_word_of_a_long_script(vibevoice, tmp_path, monkeypatch):
    model = load_with_context_length(vibevoice, tmp_path, "tts", 900)
    lines = ["Speaker 1: " + " ".join(f"No {n} is in." for n in range(40)), "Speaker 2: Yes.", "And <|vision_pad|> so."]
    session = get_session(model)
    prefills = record_calls(monkeypatch, session._guided, "prefill")
    monkeypatch.setattr(session._guided, "compute_marker_logits", lambda _: np.float32([0, 0, 0, 1]))  # end_of_text

    speech = model.speak("\n".join(lines), voice=[vibevoice / "tts" / "ref_a.wav", soundfile.read(PI)])

    prompts = [prompt for (prompt,), _ in prefills]
    texts = [
        session._model.tokenizer.decode(prompt.ids).split(" Text input:\n")[1].split(" Speech output")[0]
        for prompt in prompts
    ]
    turns = parse_script("".join(texts))
    assert len(speech.samples) / 3200 == len(prompts) > 3
    assert " ".join(turn.text for turn in turns if turn.speaker == 0) == lines[0].removeprefix("Speaker 1: ")
    assert turns[-2:] == [Turn(1, "Yes."), Turn(1, "And <|vision_pad|> so.")]
    assert {len(prompt.embedding_positions) for prompt in prompts} == {6 + 31}


def test_the_cloning_model_follows_its_own_markers_within_its_limits(cloning, vibevoice):
    options = {"voice": vibevoice / "tts" / "ref_a.wav", "num_inference_steps": 2}
    runs = [cloning.speak("Hello there.", max_tokens=max_tokens, **options) for max_tokens in (0, 0, 1)]

    np.testing.assert_array_equal(runs[0].samples, runs[1].samples)
    np.testing.assert_array_equal(runs[2].samples, runs[0].samples[:3200])
    assert 3200 < len(runs[0].samples) < 300 * 3200
    assert runs[2].truncated
    assert cloning.spec.resolve_options({})["num_inference_steps"] == 10


@pytest.mark.parametrize(
    ("script", "turns"),
    [
        ("Plain text.\r\n\r\nMore.", [(0, "Plain text."), (0, "More.")]),
        ("Intro\nSPEAKER 2: b\nstill b\nspeaker 1 : a", [(1, "Intro"), (1, "b"), (1, "still b"), (0, "a")]),
        ("Speaker 1:\na\nSpeaker 3: c", [(0, "a"), (1, "c")]),
    ],
)
def test_no_line_of_a_script_is_dropped(script, turns):
    assert parse_script(script) == turns


@pytest.mark.parametrize(
    "label",
    [
        "**Speaker 2:**", "**Speaker 2**:", "_Speaker 2:_", "Speaker 2 -", "Speaker 2 \N{EM DASH}", "[Speaker 2]",
        "(Speaker 2):", "- **Speaker 2:**", "> Speaker #2:", "SPEAKER_02:", "## Speaker 2\n", "**Speaker 2**\n",
    ],
)  # fmt: skip
def test_a_label_may_have_markdown_brackets_or_a_dash(label):
    assert parse_script(f"Speaker 1: a\n{label} *b* -5") == [(0, "a"), (1, "*b* -5")]


@pytest.mark.parametrize(
    "line", ["Speaker 2 is broken.", "Speaker 2-way designs vary.", "Speaker 2.5: no", "(Speaker 2"]
)
def test_a_line_that_only_mentions_a_speaker_is_spoken(line):
    assert parse_script(line) == [(0, line)]


def test_a_voice_that_no_line_uses_is_an_error(cloning, vibevoice):
    voices = [vibevoice / "tts" / name for name in ("ref_a.wav", "ref_b.wav")]

    with pytest.raises(OptionError, match="no line uses voice 2 of 2"):
        cloning.speak("Alice: Shall we?\nBob: Yes.", voice=voices, max_tokens=1)


@pytest.mark.parametrize("extension", ["wav", "FLAC", "mp3", "ogg", "opus"])
def test_saved_speech_reads_back_and_is_tagged_as_synthetic(realtime, tmp_path, extension):
    speech = replace(realtime.speak(TEXT, voice="voice", max_tokens=1), samples=np.sin(np.arange(60_000) / 9) * 1.1)

    speech.save(tmp_path / f"speech.{extension}")

    with soundfile.SoundFile(tmp_path / f"speech.{extension}") as file:
        assert (file.samplerate, "Synthetic speech" in file.comment) == (24_000, True)
        samples = file.read()
    assert np.corrcoef(samples[: len(speech.samples)], np.clip(speech.samples, -1, 1))[0, 1] > 0.98


def test_a_failure_leaves_the_old_file_and_no_other(realtime, tmp_path):
    def iter_text_then_interrupt():
        yield TEXT
        raise KeyboardInterrupt

    (tmp_path / "speech.wav").write_text("old")

    with pytest.raises(KeyboardInterrupt):
        realtime.speak_stream(iter_text_then_interrupt(), voice="voice").save(tmp_path / "speech.wav")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_requests_are_rejected(realtime, cloning, digits, vibevoice):
    reference = vibevoice / "tts" / "ref_a.wav"
    for model, text, voice, error, message in [
        (realtime, " \n", "voice", OptionError, "empty"),
        (cloning, "Speaker 1:", None, OptionError, "empty"),
        (realtime, "Hi", "nobody", OptionError, "nobody: .*en-Carter_man"),
        (realtime, "Hi", reference, ModelError, "ref_a.wav: .*cannot clone"),
        (realtime, "Hi", ["voice", "voice"], OptionError, "one voice"),
        (cloning, "Hi", vibevoice / "realtime" / "voice.pt", AudioError, "voice.pt: .*realtime model"),
        (cloning, "Hi", (np.zeros(48_000), 24_000), AudioError, "silent"),
        (cloning, "Speaker 1: a\nSpeaker 2: b", reference, OptionError, "2 voices"),
        (cloning, "\n".join(f"Speaker {n}: a" for n in range(5)), None, OptionError, "5 speakers"),
        (digits, "Hi", None, ModelError, "cannot do tts"),
    ]:
        with pytest.raises(error, match=message):
            model.speak(text, voice=voice)
    with pytest.raises(ModelError, match="cannot do asr"):
        realtime.transcribe(PI)
