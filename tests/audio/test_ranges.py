"""A range of a recording has the samples, times and problems that it has in the whole recording."""

import io
import itertools
import math

import numpy as np
import pytest

from asr_support import EVENS_SAMPLES, SAMPLE_RATE
from audiopy import AudioError, OptionError
from audiopy.asr.chunking import ChunkLimits, split_at_pauses
from audiopy.audio import AudioReader, LiveAudio
from audiopy.tasks import Capabilities
from media_support import Pipe, Track, encode_media, read_timeline
from support import compute_relative_error

# A sweep, which lossy codecs code without random noise, and which differs from any shifted copy.
SWEEP = np.float32(0.3 * np.sin(2 * np.pi * np.cumsum(np.linspace(900, 1800, 24 * SAMPLE_RATE)) / SAMPLE_RATE))


class CountingFile(io.BytesIO):
    read_size = 0

    def read(self, size=-1):
        self.read_size += len(data := super().read(size))
        return data

    read1 = read


def assert_range_matches(source, whole_samples, start, end, **options):
    """Returns the problems of the range from `start` to `end` seconds."""
    actual, problems = read_timeline(source, start_seconds=start, end_seconds=end, **options)
    start_index, expected = round(start * SAMPLE_RATE), whole_samples[: end and round(end * SAMPLE_RATE)]
    assert len(actual) == len(expected)
    assert not actual[:start_index].any()
    assert compute_relative_error(actual[start_index:], expected[start_index:]) < 0.01  # 1 sample of shift gives 0.1
    return problems


def list_intervals(problems):
    return [(round(problem.start, 1), round(problem.end, 1)) for problem in problems]


@pytest.mark.parametrize(
    ("file_name", "codec", "sample_rate"),
    [("a.wav", "pcm_s24le", 44_100), ("a.wav", "adpcm_ima_wav", 8000), ("a.flac", "flac", 22_050),
     ("a.mp3", "mp3", 22_050), ("a.m4a", "aac", 8000), ("a.opus", "libopus", 8000), ("a.mkv", "mp2", 44_100),
     ("a.ts", "mp2", 44_100), ("a.aiff", "pcm_s16be", 8000)],
)  # fmt: skip
def test_a_range_equals_a_slice_of_the_whole_file(tmp_path, file_name, codec, sample_rate):
    data = encode_media(tmp_path / file_name, Track([(0, SWEEP)], codec, sample_rate))
    expected, _ = read_timeline(data)

    for source, start, end in (data, 0, 1.5), (data, 18.4321, 20), (data, 22, None), (Pipe(data), 18.4321, 20):
        assert not assert_range_matches(source, expected, start, end)
    with pytest.raises(AudioError, match=rf"{file_name}: the start \(60 s\) is past the end of the audio \(24\.\d+ s"):
        read_timeline(tmp_path / file_name, start_seconds=60)


@pytest.mark.parametrize("file_name", ["a.wav", "a.flac", "a.mkv", "a.mov"])
def test_the_audio_before_a_range_is_not_read(tmp_path, rng, file_name):
    track = Track([(0, rng.normal(0, 0.1, 120 * SAMPLE_RATE))], "flac" if file_name == "a.flac" else "pcm_s32le", 48000)
    file = CountingFile(data := encode_media(tmp_path / file_name, track))

    assert sum(map(len, AudioReader(file, SAMPLE_RATE, start_seconds=110, end_seconds=111))) == SAMPLE_RATE
    assert file.read_size < len(data) / 2


@pytest.mark.parametrize(
    ("file_name", "codec"),
    [("a.ts", "mp2"), ("a.mp3", "mp3"), ("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.ogg", "flac")],
)
def test_a_range_of_concatenated_files_is_in_the_right_part(tmp_path, file_name, codec):
    data = b"".join(encode_media(tmp_path / file_name, Track([(0, part)], codec)) for part in (SWEEP, SWEEP[::-1]))
    expected, _ = read_timeline(data)

    for start in 10, 20, 23.5, 40:
        assert not assert_range_matches(data, expected, start, start + 2)


def test_a_range_past_a_stale_wav_length_is_read(tmp_path):
    complete, stale = (encode_media(tmp_path / "a.wav", Track([(0, SWEEP[:n])], "pcm_s16le")) for n in (None, 16_000))
    header_size = complete.index(b"data") + 8

    assert not assert_range_matches(stale[:header_size] + complete[header_size:], SWEEP, 20, None)


@pytest.mark.parametrize("file_name", ["a.mkv", "a.mp4"])
@pytest.mark.parametrize(("start", "end"), [(0, 21), (19, 22), (30, 31), (43, 62), (55, 62), (70, 71)])
def test_a_range_keeps_a_late_start_and_gaps(tmp_path, file_name, start, end):
    track = Track([(20, SWEEP), (60, SWEEP)], "pcm_s16le" if file_name == "a.mkv" else "flac")
    data = encode_media(tmp_path / file_name, track, video_seconds=84)

    assert not assert_range_matches(data, read_timeline(data)[0], start, end)


def test_a_range_within_a_gap_is_empty(tmp_path):
    data = encode_media(tmp_path / "a.mkv", Track([(0, SWEEP), (60, SWEEP)], "pcm_s16le"))
    reader = AudioReader(data, SAMPLE_RATE, start_seconds=30, end_seconds=40)

    assert not any(block.any() for block in reader)
    assert (reader.duration_seconds, reader.problems) == (40, [])


def test_a_range_of_an_array_or_of_endless_live_audio():
    expected, _ = read_timeline((SWEEP, 22_050))
    blocks = itertools.cycle(np.array_split(SWEEP, 333))

    for source in (SWEEP, 22_050), LiveAudio(blocks, 22_050):
        assert not assert_range_matches(source, expected, 7.0001, 9.5)


def test_each_track_has_the_range_and_one_may_end_before_it(tmp_path):
    data = encode_media(tmp_path / "a.mkv", Track([(0, SWEEP)]), Track([(0, SWEEP[:16_000])]), Track([(0, -SWEEP)]))
    reader = AudioReader(data, SAMPLE_RATE, audio_track="all", start_seconds=15, end_seconds=17)

    first, second, third = (list(blocks) for blocks in reader.iter_tracks(split_channels=False))

    assert (second, reader.problems, reader.duration_seconds, reader.stated_duration) == ([], [], 17, 17)
    for blocks, expected in (first, SWEEP), (third, -SWEEP):
        assert blocks[0].offset == 15 * SAMPLE_RATE
        actual = np.concatenate([block.channels[0] for block in blocks])
        np.testing.assert_allclose(actual, expected[15 * SAMPLE_RATE : 17 * SAMPLE_RATE], atol=1e-4)


def test_max_duration_applies_to_the_range(tmp_path):
    for source in (SWEEP, SAMPLE_RATE), encode_media(tmp_path / "a.flac", Track([(0, SWEEP)])):
        assert not assert_range_matches(source, SWEEP, 10, 15, max_duration=5)
        assert not assert_range_matches(source, SWEEP, 20, None, max_duration=5)
        with pytest.raises(AudioError, match="longer than the 5 s"):
            read_timeline(source, max_duration=5, start_seconds=10, end_seconds=15.5)


@pytest.mark.parametrize(("file_name", "codec"), [("a.wav", "pcm_s16le"), ("a.mkv", "pcm_s16le"), ("a.mp3", "mp3")])
def test_a_truncation_is_a_problem_only_within_the_range(tmp_path, file_name, codec):
    data = encode_media(tmp_path / file_name, Track([(0, SWEEP)], codec))
    data = data[: len(data) * 3 // 4]
    expected, (problem,) = read_timeline(data)

    assert not assert_range_matches(data, expected, 12, problem.start - 0.1)
    assert list_intervals(assert_range_matches(data, expected, 12, 20)) == [(round(problem.start, 1), 20)]


@pytest.mark.parametrize(
    ("file_name", "codec", "expected_intervals"),
    [("a.flac", "flac", []), ("a.ts", "mp2", []), ("a.opus", "libopus", []), ("a.mp3", "mp3", [(20, 22)])],
)
def test_earlier_corruption_is_a_problem_only_if_it_makes_times_estimates(
    tmp_path, rng, file_name, codec, expected_intervals
):
    data = bytearray(encode_media(tmp_path / file_name, Track([(0, SWEEP)], codec)))
    data[len(data) // 2 : len(data) // 2 + 3000] = rng.bytes(3000)
    assert read_timeline(bytes(data))[1]

    _, problems = read_timeline(bytes(data), start_seconds=20, end_seconds=22)

    assert list_intervals(problems) == expected_intervals


@pytest.mark.parametrize("chunk_mode", ["auto", "none"])
def test_chunks_have_the_times_of_the_recording(chunk_mode):
    samples = np.pad(EVENS_SAMPLES, (100 * SAMPLE_RATE, 5 * SAMPLE_RATE))
    tracks = AudioReader((samples, SAMPLE_RATE), SAMPLE_RATE, start_seconds=99.5).iter_tracks(split_channels=False)
    limits = ChunkLimits(SAMPLE_RATE, 1, 480_000, Capabilities(), has_linear_cost=False)
    options = {"audio_chunk_seconds": 30, "audio_chunk_mode": chunk_mode, "split_channels": False}

    ((_, chunk),) = split_at_pauses(next(tracks), limits, options, is_live=False)

    assert chunk.start == 99.5
    np.testing.assert_array_equal(chunk.samples, samples[chunk.offset :][: len(chunk.samples)])


@pytest.mark.parametrize(("start", "end"), [(-1, None), (math.nan, None), (math.inf, None), (2, 2), (0, math.nan)])
def test_an_invalid_range_is_an_error(start, end):
    with pytest.raises(OptionError, match="must be"):
        AudioReader((SWEEP, SAMPLE_RATE), SAMPLE_RATE, start_seconds=start, end_seconds=end)
