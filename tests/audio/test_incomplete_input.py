"""Truncated, stale, chained and oddly scaled input gives all the audio that it holds, and a problem for the rest."""

import errno
import io
import os
from contextlib import contextmanager
from threading import Event

import numpy as np
import pytest
import soundfile

from asr_support import EVENS_SAMPLES, EVENS_TEXT, SAMPLE_RATE, create_silence
from audiopy import AudioError
from audiopy.audio import LiveAudio
from audiopy.audio.capture import open_pipe
from media_support import Pipe, Track, encode_media, read_timeline
from support import compute_relative_error

NOISE = np.random.default_rng(0).normal(0, 0.1, 8 * SAMPLE_RATE)
PCM16 = np.int16(EVENS_SAMPLES * 32768)
SPEECH = np.pad(EVENS_SAMPLES, SAMPLE_RATE // 2)


def encode_wav(samples, subtype="PCM_16", file_format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, subtype, format=file_format)
    return file.getvalue()


@contextmanager
def open_as_stdin(tmp_path, data):
    (tmp_path / "stdin").write_bytes(data)
    descriptor = os.open(tmp_path / "stdin", os.O_RDONLY)
    try:
        yield open_pipe(descriptor, "stdin", SAMPLE_RATE, 1, Event())
    finally:
        os.close(descriptor)


@pytest.mark.parametrize(
    ("file_name", "codec"),
    [("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.webm", "libopus"), ("a.mkv", "aac"), ("a.wav", "pcm_mulaw"),
     ("a.wav", "adpcm_ima_wav"), ("a.aiff", "pcm_s16be"), ("a.caf", "pcm_s16le"), ("a.avi", "mp3")],
)  # fmt: skip
def test_a_file_shorter_than_its_header_states_has_a_problem_for_the_rest(tmp_path, file_name, codec):
    options = {"movflags": "faststart"} if file_name == "a.m4a" else {}
    data = encode_media(tmp_path / file_name, Track([(0, NOISE)], codec), **options)
    assert not read_timeline(data)[1]

    samples, (problem,) = read_timeline(data[: len(data) // 2])

    assert 3 < len(samples) / SAMPLE_RATE < 5
    assert problem.start == pytest.approx(len(samples) / SAMPLE_RATE, abs=0.01)
    assert problem.end == pytest.approx(8, abs=0.2)
    assert "cut off" in problem.message


def test_a_video_that_outlasts_its_audio_is_complete(tmp_path):
    assert not read_timeline(encode_media(tmp_path / "a.mkv", Track([(0, NOISE)]), video_seconds=20))[1]


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW", "FLOAT"])
@pytest.mark.parametrize("to_source", [bytes, Pipe])
def test_audio_past_a_stale_wav_length_is_read(subtype, to_source):
    complete, stale = encode_wav(NOISE, subtype), encode_wav(NOISE[:SAMPLE_RATE], subtype)
    header_size = complete.index(b"data") + 8

    samples, problems = read_timeline(to_source(stale[:header_size] + complete[header_size:]))

    np.testing.assert_array_equal(samples, read_timeline(complete)[0])
    assert (len(samples), problems) == (len(NOISE), [])


@pytest.mark.parametrize(
    ("trailer", "is_counted"), [(b"cue \x64\0\0\0" + bytes(100), True), (b"TAG" + bytes(125), False)]
)
def test_metadata_after_a_wav_file_is_not_audio(trailer, is_counted):
    data = encode_wav(NOISE[:-1], "PCM_U8")  # an odd size, and so a padding byte
    riff_size = len(data) - 8 + len(trailer) * is_counted

    samples, problems = read_timeline(b"RIFF" + riff_size.to_bytes(4, "little") + data[8:] + trailer)

    assert (len(samples), problems) == (len(NOISE) - 1, [])


@pytest.mark.parametrize("to_source", [bytes, Pipe])
def test_each_link_of_a_chained_ogg_file_is_read(digits, tmp_path, to_source):
    speech = np.pad(SPEECH, (0, 3 * SAMPLE_RATE))
    stereo = [(0, np.stack([speech, speech], axis=1))]
    links = Track([(0, speech)], "libopus", 48_000), Track(stereo, "libopus", 48_000, "stereo"), Track([(0, speech)])

    transcript = digits.transcribe(to_source(b"".join(encode_media(tmp_path / "a.ogg", link) for link in links)))

    assert [segment.text for segment in transcript.segments] == [EVENS_TEXT] * 3
    assert transcript.duration == pytest.approx(3 * len(speech) / SAMPLE_RATE, abs=0.02)
    assert not transcript.problems


@pytest.mark.parametrize(
    ("file_name", "track"),
    [("a.wav", Track([(0, SPEECH)], "pcm_s64le")), ("a.ul", Track([(0, SPEECH)], "pcm_mulaw", 8000)),
     ("a.al", Track([(0, SPEECH)], "pcm_alaw", 8000))],
)  # fmt: skip
def test_64_bit_wav_and_raw_telephone_audio_are_decoded(digits, tmp_path, file_name, track):
    encode_media(tmp_path / file_name, track)

    transcript = digits.transcribe(tmp_path / file_name)

    assert (transcript.text, transcript.problems) == (EVENS_TEXT, ())
    assert transcript.duration == pytest.approx(len(SPEECH) / SAMPLE_RATE, abs=0.001)


@pytest.mark.parametrize(
    "samples",
    [np.int32(PCM16), np.int64(PCM16), np.int32(PCM16) << 16, np.int64(PCM16) << 16, np.int64(PCM16) << 48,
     np.uint32(np.int32(PCM16) + 32768), np.float32(PCM16), np.float16(EVENS_SAMPLES)],
)  # fmt: skip
def test_samples_in_a_wider_type_or_on_an_integer_scale_keep_their_level(samples):
    for source in (samples, SAMPLE_RATE), LiveAudio(np.array_split(samples, 50), SAMPLE_RATE):
        actual, problems = read_timeline(source)

        assert compute_relative_error(actual, EVENS_SAMPLES) < 1e-3
        assert not problems


@pytest.mark.parametrize(("samples", "subtype"), [(np.int32(PCM16), "PCM_32"), (np.float32(PCM16), "FLOAT")])
def test_16_bit_values_in_a_wider_wav_file_keep_their_level(samples, subtype):
    np.testing.assert_array_equal(read_timeline(encode_wav(samples, subtype))[0], EVENS_SAMPLES)


def test_quiet_24_bit_audio_and_a_spike_do_not_change_the_scale():
    quiet, spiked = np.rint(NOISE * 100) / 2**23, np.float32(NOISE)
    spiked[100] = 1e9

    np.testing.assert_array_equal(read_timeline(encode_wav(quiet, "PCM_24"))[0], quiet)
    np.testing.assert_array_equal(read_timeline((spiked, SAMPLE_RATE))[0][101:], spiked[101:])


def test_invalid_samples_are_a_problem_and_lose_no_words(digits):
    samples = np.concatenate([create_silence(1), EVENS_SAMPLES, create_silence(5)])
    samples[[24_000, 32_000, -1]] = np.nan, -np.inf, np.nan

    transcript = digits.transcribe(encode_wav(samples, "FLOAT"))

    assert transcript.text == EVENS_TEXT
    intervals = [(problem.start, problem.end) for problem in transcript.problems]
    np.testing.assert_allclose(intervals, [(1.5, 2), (transcript.duration,) * 2], atol=1e-3)
    assert "NaN" in transcript.problems[0].message


@pytest.mark.parametrize("file_format", ["WAV", "AIFF"])
def test_a_read_error_gives_the_words_so_far_and_a_problem_for_the_rest(digits, file_format):
    data = encode_wav(np.pad(SPEECH, (0, 20 * SAMPLE_RATE - len(SPEECH))), file_format=file_format)

    transcript = digits.transcribe(Pipe(data[: len(data) // 2], OSError(errno.EIO, "Input/output error")))

    assert transcript.text == EVENS_TEXT
    (problem,) = transcript.problems
    assert (problem.start, problem.end) == pytest.approx((10, 20), abs=0.2)
    assert "Input/output error" in problem.message


def test_a_read_error_before_any_audio_is_an_error_and_ends_no_batch(digits):
    failing = [Pipe(encode_wav(SPEECH)[:size], OSError(errno.EIO, "Input/output error")) for size in (0, 44)]

    *errors, transcript = digits.transcribe_many([*failing, encode_wav(SPEECH)], return_exceptions=True)

    assert [str(error) for error in errors] == ["the audio: Input/output error"] * 2
    assert transcript.text == EVENS_TEXT


def test_an_unsupported_block_ends_live_audio_with_the_words_so_far(digits):
    transcript = digits.listen([EVENS_SAMPLES, np.zeros((160, 65))], SAMPLE_RATE).collect()

    assert transcript.text == EVENS_TEXT
    assert ["65 channels" in problem.message for problem in transcript.problems] == [True]


def test_a_gap_beyond_max_duration_is_still_an_error(digits, tmp_path):
    data = encode_media(tmp_path / "a.mkv", Track([(0, SPEECH), (100, SPEECH)]))

    with pytest.raises(AudioError, match="longer than the 50 s"):
        digits.transcribe(data, max_duration=50)


@pytest.mark.parametrize(
    ("file_name", "codec"),
    [("a.ts", "mp2"), ("a.w64", "pcm_s16le"), ("a.ac3", "ac3"), ("a.mp2", "mp2"), ("a.au", "pcm_s16be"),
     ("a.m4a", "aac"), ("a.wav", "pcm_s16le"), ("a.wav", "pcm_s24le")],
)  # fmt: skip
def test_stdin_takes_what_ffmpeg_recognizes(digits, tmp_path, file_name, codec):
    data = encode_media(tmp_path / file_name, Track([(0, SPEECH)], codec, 48_000))

    with open_as_stdin(tmp_path, data) as source:
        transcript = digits.transcribe(source)

    assert (transcript.text, transcript.problems) == (EVENS_TEXT, ())


@pytest.mark.parametrize("first_samples", [[-1025], [-3329], [4] * 9000, [9] * 9000])  # like MP3, AMR and CDG
def test_raw_samples_on_stdin_are_not_mistaken_for_a_format(tmp_path, first_samples):
    samples = np.concatenate([np.int16(first_samples), PCM16])

    with open_as_stdin(tmp_path, samples.tobytes()) as source:
        np.testing.assert_array_equal(read_timeline(source)[0], samples / 32768)


def test_a_truncated_wav_file_on_stdin_has_a_problem(tmp_path):
    data = encode_wav(NOISE)

    with open_as_stdin(tmp_path, data[: len(data) // 2]) as source:
        _, (problem,) = read_timeline(source)

    assert (problem.start, problem.end) == pytest.approx((4, 8), abs=0.01)
