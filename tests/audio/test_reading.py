import gc
import io
from itertools import repeat

import av
import numpy as np
import pytest
import soundfile

from audiopy import AudioError
from audiopy.audio import AudioReader, LiveAudio
from support import PI, PI_TEXT, compute_relative_error

SAMPLE_RATE = 24_000


def read_samples(source):
    return np.concatenate([np.empty(0, np.float32), *AudioReader(source, SAMPLE_RATE)])


def read_channels(source, sample_rate=16_000):
    tracks = AudioReader(source, sample_rate).iter_tracks(split_channels=True)
    return np.hstack([block.channels for block in next(tracks)])


def read_with_problems(data):
    reader = AudioReader(data, SAMPLE_RATE)
    return np.concatenate(list(reader)), reader.problems


def generate_tone(sample_rate, duration_seconds=2.5):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(duration_seconds * sample_rate)) / sample_rate)


def encode_with_soundfile(samples, sample_rate, file_format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, subtype, format=file_format)
    return file.getvalue()


def assert_is_the_tone(actual, level=1.0):
    assert len(actual) == 2.5 * SAMPLE_RATE
    assert compute_relative_error(actual[500:-500], level * generate_tone(SAMPLE_RATE)[500:-500]) < 0.02


@pytest.mark.parametrize(
    ("sample_rate", "file_format", "subtype"),
    [(8000, "WAV", "ULAW"), (11_024, "WAV", "PCM_U8"), (48_000, "FLAC", "PCM_24"), (44_100, "AIFF", "PCM_16"),
     (24_000, "WAV", "DOUBLE"), (96_000, "RF64", "FLOAT")],
)  # fmt: skip
def test_formats_and_rates_give_the_same_samples_whatever_the_name(tmp_path, sample_rate, file_format, subtype):
    path = tmp_path / "call 10:30 100% é.mp3"
    path.write_bytes(encode_with_soundfile(generate_tone(sample_rate), sample_rate, file_format, subtype))

    assert_is_the_tone(read_samples(path))


@pytest.mark.parametrize(
    ("gains", "level"), [((1, 1), 1), ((0, 1), 0.5), ((1, -1), 1), ((0, 0, 1, 0, 0, 0, 0, 0), 1 / 8)]
)
def test_channels_are_averaged_unless_they_cancel(gains, level):
    samples = np.outer(generate_tone(SAMPLE_RATE), gains)

    for source in (
        io.BytesIO(encode_with_soundfile(samples, SAMPLE_RATE)),
        (samples, SAMPLE_RATE),
        (samples.T, SAMPLE_RATE),
    ):
        assert_is_the_tone(read_samples(source), level)


def test_integer_arrays_are_scaled():
    assert_is_the_tone(read_samples((np.int16(generate_tone(SAMPLE_RATE) * 32768), SAMPLE_RATE)))
    assert_is_the_tone(read_samples((np.uint8(np.rint(generate_tone(SAMPLE_RATE) * 128) + 128), float(SAMPLE_RATE))))


def test_a_compressed_container_gives_the_same_words(digits, tmp_path):
    samples, sample_rate = soundfile.read(PI.with_stem("evens"), dtype="float32")
    with av.open(tmp_path / "memo.m4a", "w") as container:
        stream = container.add_stream("aac", sample_rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = sample_rate
        container.mux([*stream.encode(frame), *stream.encode(None)])

    assert digits.transcribe(tmp_path / "memo.m4a").text == "Zero six four two."


def test_a_dc_offset_does_not_change_the_text(digits):
    samples, sample_rate = soundfile.read(PI)

    assert digits.transcribe((samples / 4 + 0.5, sample_rate)).text == PI_TEXT


def test_concatenated_files_are_read_to_the_end():
    joined = encode_with_soundfile(generate_tone(44_100), 44_100, "MP3") + encode_with_soundfile(
        np.outer(generate_tone(22_050), [1, 1]), 22_050, "MP3"
    )

    assert len(read_samples(io.BytesIO(joined))) > 4.9 * SAMPLE_RATE


def test_a_wav_with_an_unfinalized_header_is_read_completely():
    samples, problems = read_with_problems(
        encode_with_soundfile([], SAMPLE_RATE) + encode_with_soundfile(generate_tone(SAMPLE_RATE), SAMPLE_RATE)[44:]
    )

    assert_is_the_tone(samples)
    assert not problems


@pytest.mark.parametrize("file_format", ["WAV", "FLAC"])
def test_a_truncated_file_gives_the_remaining_audio_and_a_problem(file_format):
    data = encode_with_soundfile(generate_tone(SAMPLE_RATE), SAMPLE_RATE, file_format)

    samples, (*_, problem) = read_with_problems(data[: len(data) * 6 // 10])

    assert SAMPLE_RATE < len(samples) < 2 * SAMPLE_RATE
    assert (problem.start, problem.end) == pytest.approx((len(samples) / SAMPLE_RATE, 2.5))
    assert problem.reason == "corrupt_audio"
    assert "cut off" in problem.message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Minutes of the meeting.\n" * 40, "not a readable audio"),
        (encode_with_soundfile(generate_tone(SAMPLE_RATE), SAMPLE_RATE)[:44], "none of its 2.5 s"),
        (encode_with_soundfile([np.nan] * 99, SAMPLE_RATE, subtype="FLOAT"), "NaN"),
    ],
    ids=["empty", "text", "header", "nan"],
)
def test_an_unreadable_file_is_rejected_with_its_name_and_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.wav").write_bytes(content)

    with pytest.raises(AudioError, match=rf"bad\.wav: .*{cause}"):
        read_samples(tmp_path / "bad.wav")


def test_a_playlist_cannot_open_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(encode_with_soundfile(generate_tone(SAMPLE_RATE), SAMPLE_RATE))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")

    with pytest.raises(AudioError):
        read_samples("list.wav")


@pytest.mark.parametrize(
    "source", [np.zeros(9), (np.zeros(9), 0), (np.zeros((2, 2, 2)), SAMPLE_RATE), (["a"], SAMPLE_RATE), ()]
)
def test_an_invalid_source_type_is_rejected(source):
    with pytest.raises(AudioError):
        read_samples(source)


def encode_with_ffmpeg(container_format, codec, duration_seconds=12):
    file = io.BytesIO()
    with av.open(file, "w", container_format) as container:
        stream = container.add_stream(codec, SAMPLE_RATE, layout="mono")
        samples = generate_tone(SAMPLE_RATE, duration_seconds) + np.random.default_rng(0).normal(
            0, 0.02, duration_seconds * SAMPLE_RATE
        )
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    ("container_format", "codec", "max_lost_seconds"),
    [("mp3", "mp3", 1), ("adts", "aac", 1), ("mp4", "aac", 0.05), ("flac", "flac", 0.05), ("ogg", "libopus", 0.05)],
)
def test_audio_after_corruption_is_kept_and_a_problem_locates_it(rng, container_format, codec, max_lost_seconds):
    data = encode_with_ffmpeg(container_format, codec)
    (intact, problems), middle = read_with_problems(data), len(data) // 2
    assert not problems

    samples, (problem, *_) = read_with_problems(data[:middle] + rng.bytes(2000) + data[middle + 2000 :])

    assert abs(len(intact) - len(samples)) <= max_lost_seconds * SAMPLE_RATE
    assert 4 < problem.start <= problem.end < 8.1
    assert samples[-2 * SAMPLE_RATE : -SAMPLE_RATE].std() == pytest.approx(generate_tone(SAMPLE_RATE).std(), rel=0.1)
    assert "corrupt" in problem.message


def test_a_demuxer_failure_loses_only_the_corrupt_interval():
    data = encode_with_ffmpeg("adts", "aac")
    frame = data.index(b"\xff\xf1", len(data) // 2)

    samples, (problem,) = read_with_problems(data[: frame + 3] + bytes(3) + data[frame + 6 :])  # frame length 0

    assert len(samples) > 11.5 * SAMPLE_RATE
    assert "corrupt" in problem.message


def test_clipped_peaks_are_restored_and_a_loud_tone_is_unchanged(digits):
    samples, sample_rate = soundfile.read(PI)
    loud = np.float32(generate_tone(SAMPLE_RATE) * 2)

    assert digits.transcribe((np.clip(samples / np.abs(samples).max() * 8, -1, 1), sample_rate)).text == PI_TEXT
    np.testing.assert_array_equal(read_samples((loud, SAMPLE_RATE)), loud)


def test_audio_beyond_max_duration_is_rejected_before_decoding():
    for source in (io.BytesIO(encode_with_ffmpeg("mp3", "mp3")), (generate_tone(SAMPLE_RATE, 12), SAMPLE_RATE)):
        with pytest.raises(AudioError, match="longer than the 10 s"):
            next(iter(AudioReader(source, SAMPLE_RATE, 10)))
    with pytest.raises(AudioError, match="longer than the 2 s"):
        list(AudioReader(LiveAudio(repeat(np.zeros(999)), SAMPLE_RATE), SAMPLE_RATE, 2))
    assert (
        sum(
            map(
                len,
                AudioReader(
                    io.BytesIO(encode_with_soundfile(generate_tone(SAMPLE_RATE), SAMPLE_RATE)), SAMPLE_RATE, 2.5
                ),
            )
        )
        == 2.5 * SAMPLE_RATE
    )


def test_reading_a_file_leaves_nothing_for_the_garbage_collector():
    list(AudioReader(PI, 16_000))
    gc.collect()

    list(AudioReader(PI, 16_000))

    assert gc.collect() == 0


@pytest.mark.parametrize("channel_count", [8, 9, 16])
def test_many_planar_channels_are_read(tmp_path, channel_count):
    tones = np.sin(np.arange(24_000)[:, None] * (0.05 + np.arange(channel_count) / 100)) / 4
    soundfile.write(tmp_path / "many.ogg", tones, 16_000)

    actual = read_channels(tmp_path / "many.ogg")

    np.testing.assert_allclose(actual.std(axis=1), tones.std(axis=0), rtol=0.5)
