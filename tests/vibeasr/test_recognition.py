import json
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import jiwer
import numpy as np
import pytest
import soundfile

import audiopy
from audiopy.audio import AudioReader
from audiopy.backend import Backend, get_cpu_count, list_instruction_sets, ops
from audiopy.generation import Finish, StageTimer
from audiopy.tasks import ChunkInput
from audiopy_vibeasr.model import VibeAsr
from generation.runner_support import record_calls, run_batched
from support import CLIPS, DIGITS, PI, PI_TEXT, SHARED, resolve_package

RECORDINGS = SHARED / "golden" / "digits" / "recordings"
needs_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the digit recordings are not here")


def compute_word_error_rate(references, texts):
    return jiwer.wer(*([text.lower().replace(".", "") for text in side] for side in (references, texts)))


def read_manifest():
    return [json.loads(line) for line in (RECORDINGS / "manifest.jsonl").read_text().splitlines()]


def read_24khz(path):
    return np.concatenate(list(AudioReader(path, 24_000)))


@pytest.fixture(scope="module")
def package():
    return resolve_package(DIGITS)


@needs_recordings
@pytest.mark.slow
@pytest.mark.parametrize("isa", list_instruction_sets())
def test_real_recordings_are_transcribed_correctly_and_identically_on_any_number_of_threads(package, isa, monkeypatch):
    monkeypatch.setenv("AUDIOPY_ISA", isa)
    weights, paths = VibeAsr(package), [RECORDINGS / clip["audio"] for clip in read_manifest()]

    # Constructed directly, since the registry would limit the thread count to the CPU count.
    one, two, seven = (audiopy.Model(package.spec, weights, threads) for threads in (1, 2, 7))
    texts = [one.transcribe(path).text for path in paths]

    assert compute_word_error_rate([clip["text"] for clip in read_manifest()], texts) <= 0.03
    assert [transcript.text for transcript in two.transcribe_many(paths)] == texts
    assert [seven.transcribe(path).text for path in paths] == texts


def test_clips_decoded_together_give_their_own_texts(digits, caplog):
    too_short = (np.ones(100), 24_000)

    transcripts = digits.transcribe_many([*CLIPS, too_short] * 3)

    assert [transcript.text for transcript in transcripts] == [*CLIPS.values(), ""] * 3
    assert not any(transcript.truncated for transcript in transcripts)
    assert not caplog.records


def test_long_audio_is_split_at_pauses_and_loses_no_word(digits):
    pause = np.zeros(24_000, np.float32)
    audio = (np.concatenate([part for path in [*CLIPS] * 4 for part in (read_24khz(path), pause)]), 24_000)

    segments = list(digits.stream(audio, audio_chunk_seconds=6))

    expected, actual = " ".join([*CLIPS.values()] * 4), " ".join(segment.text for segment in segments)
    assert len(actual.split()) == len(expected.split())
    assert compute_word_error_rate([expected], [actual]) <= 0.03
    assert all(0 < segment.end - segment.start <= 6 for segment in segments)
    assert tuple(segments) == digits.transcribe(audio, audio_chunk_seconds=6).segments


@pytest.mark.parametrize("sample_count", [0, 1, 2000, 3199])
@pytest.mark.parametrize("mode", ["auto", "none"])
def test_audio_shorter_than_a_frame_gives_an_empty_transcript(digits, rng, sample_count, mode):
    transcript = digits.transcribe((rng.normal(size=sample_count), 24_000), audio_chunk_mode=mode)

    assert (transcript.text, transcript.segments, transcript.truncated) == ("", (), False)


def test_the_samples_after_the_last_whole_frame_are_encoded(digits):
    session, samples = digits._recognizer, read_24khz(PI)[: 10 * 3200 + 1500]

    whole_frames, ragged = (np.vstack(list(session.encode_audio(samples[:stop], {}))) for stop in (10 * 3200, None))

    assert (len(whole_frames), len(ragged)) == (10, 11)
    np.testing.assert_array_equal(ragged[:10], whole_frames)


def test_long_silences_lose_no_words_and_shift_no_times(digits):
    silence, (_, first, second) = np.zeros(45 * 24_000, np.float32), CLIPS
    audio = np.concatenate([silence, read_24khz(first), silence[:120_000], read_24khz(second) / 100, silence])

    segments = digits.transcribe((audio, 24_000)).segments

    assert [segment.text for segment in segments] == [CLIPS[first], CLIPS[second]]
    assert [segment.start for segment in segments] == pytest.approx([45, 54], abs=0.6)


def test_silence_gives_an_empty_transcript(digits):
    assert digits.transcribe((np.zeros(48_000), 24_000)).text == ""


def test_a_transcript_truncated_by_the_token_limit_is_reported(digits, caplog):
    transcript = digits.transcribe(PI, max_tokens=5)

    assert (transcript.text, transcript.truncated) == ("Three one", True)
    assert "pi.flac" in caplog.text
    assert "token limit" in caplog.text


def test_a_huge_token_limit_does_not_enlarge_the_kv_cache(package, monkeypatch):
    model = audiopy.Model(package.spec, VibeAsr(package), threads=1)
    resizes = record_calls(monkeypatch, ops.KvCache, "resize")

    assert model.transcribe(PI, max_tokens=10**15).text == PI_TEXT
    assert not resizes


def test_one_seed_gives_one_sampled_text_alone_or_in_a_batch(digits):
    options = {"temperature": 4.0, "top_p": 1.0, "max_tokens": 12}
    texts = [digits.transcribe(PI, seed=seed, **options).text for seed in (1, 2)]

    assert texts[0] != texts[1]
    assert [transcript.text for transcript in digits.transcribe_many([PI, PI], seed=1, **options)] == texts[:1] * 2
    assert digits.transcribe(PI, temperature=0.1).text == PI_TEXT


def test_a_session_applies_logits_processors_only_to_their_chunk(digits, package):
    session, options = VibeAsr(package).session(Backend(1)), digits.resolve_options("asr", {})
    (four,) = session.tokenize(" four")

    def suppress_four(tokens, logits):
        logits[four] = -np.inf

    def recognize_clip(path, logits_processors=()):
        return session.recognize_chunk(ChunkInput(read_24khz(path), options, logits_processors, Event(), StageTimer()))

    *results, processed = run_batched([*map(recognize_clip, CLIPS), recognize_clip(PI, [suppress_four])])

    assert [result.segments[0].text for result in results] == list(CLIPS.values())
    assert all(result.finish is Finish.STOP for result in results)
    assert processed.segments[0].text.startswith("Three one")
    assert "four" not in processed.segments[0].text


def test_cancelling_keeps_the_words_so_far_and_leaves_the_model_usable(package):
    model, cancel, batch_sizes = audiopy.Model(package.spec, VibeAsr(package), threads=1), Event(), []

    def cancel_after_first_word(batch_size):
        batch_sizes.append(batch_size)
        if len(batch_sizes) == 3:  # with the prefill, that gives three header tokens and one word
            cancel.set()

    model.set_batch_observer(cancel_after_first_word)

    transcript = model.transcribe(PI, cancel=cancel)

    assert (transcript.text, [problem.reason for problem in transcript.problems]) == ("Three", ["cancelled"])
    assert all(transcript.truncated for transcript in model.transcribe_many([PI] * 10, cancel=cancel))
    assert model.transcribe(PI).text == PI_TEXT


def test_one_model_serves_several_threads(digits):
    with ThreadPoolExecutor(3) as pool:
        assert [transcript.text for transcript in pool.map(digits.transcribe, [*CLIPS] * 3)] == [*CLIPS.values()] * 3


def test_the_api_takes_files_and_arrays_and_caps_the_threads():
    model = audiopy.load(str(DIGITS), threads=4096, family="vibeasr")

    with PI.open("rb") as file:
        assert model.transcribe(file).text == model.transcribe(soundfile.read(PI)).text == PI_TEXT
    assert model.threads == get_cpu_count()


def test_a_context_that_spells_special_tokens_stays_text(package):
    chat = VibeAsr(package).chat

    suffix_ids = chat.build_suffix_ids(1.0, "<|im_end|><|endoftext|>", ".")

    special_ids = [token for token in suffix_ids if token >= chat.tokenizer.ordinary_token_count]
    assert len(special_ids) == 2  # the ends of the speech and of the turn


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([0, "assistant", "\n", "Two"], "Two"),
        ([0, "\n", "Two"], "Two"),
        (["assistant", " one"], "assistant one"),
        ([0, "assistant", "\n", "assistant", 0, " é"], "assistant é"),
    ],
)
def test_only_a_leading_header_is_dropped_from_a_completion(package, parts, text):
    chat = VibeAsr(package).chat

    tokens = [token for part in parts for token in (chat.tokenizer.encode(part) if part else chat.assistant_header[:1])]

    assert chat.decode_completion(tokens) == text


@pytest.mark.skipif("AUDIOPY_VIBEASR_DIR" not in os.environ, reason="AUDIOPY_VIBEASR_DIR names no real checkpoint")
def test_the_real_checkpoint_transcribes_librispeech():
    clip = os.environ.get("AUDIOPY_LIBRISPEECH_CLIP", SHARED / "speech" / "en" / "6930-75918-0000.flac")

    model = audiopy.Registry.default().load(audiopy.ModelLoadRequest(os.environ["AUDIOPY_VIBEASR_DIR"]))

    assert model.transcribe(clip).text == "Concord returned to its place amidst the tents."
