"""Audio keeps the times of its container."""

import io
import tracemalloc

import numpy as np
import pytest

from asr_support import EVENS_SAMPLES, EVENS_TEXT, SAMPLE_RATE, create_silence
from audiopy import AudioError
from audiopy.audio import AudioReader
from media_support import BEEP, BEEP_AND_PAUSE, Track, encode_media, find_onsets, read_timeline


@pytest.mark.parametrize("file_name", ["a.mkv", "a.mp4", "a.ts"])
@pytest.mark.parametrize("delay", [2, 25])
def test_audio_that_starts_after_the_video_keeps_its_time(tmp_path, file_name, delay):
    data = encode_media(tmp_path / file_name, Track([(delay, BEEP_AND_PAUSE)], "aac"), video_seconds=delay + 2)

    samples, problems = read_timeline(data)

    assert find_onsets(samples) == pytest.approx([delay + 0.5], abs=0.07)
    assert not problems


@pytest.mark.parametrize(("file_name", "is_loss"), [("a.mkv", False), ("a.mp4", False), ("a.ts", True)])
def test_a_gap_keeps_its_length_and_is_a_problem_only_in_a_broadcast_stream(tmp_path, file_name, is_loss):
    track = Track([(0, BEEP_AND_PAUSE), (3, BEEP_AND_PAUSE), (20, BEEP_AND_PAUSE)], "aac", 48_000)
    options = {"pes_payload_size": "0"} if is_loss else {}  # a timestamp for each packet

    samples, problems = read_timeline(encode_media(tmp_path / file_name, track, video_seconds=22, **options))

    assert find_onsets(samples) == pytest.approx([0.5, 3.5, 20.5], abs=0.07)
    assert [(round(problem.start), round(problem.end)) for problem in problems] == [(2, 3), (5, 20)] * is_loss


def test_gaps_below_the_jitter_add_up(tmp_path):
    runs = [(0.23 * index, create_silence(0.2)) for index in range(100)] + [(23, BEEP_AND_PAUSE)]

    samples, problems = read_timeline(encode_media(tmp_path / "a.mkv", Track(runs, "pcm_s16le")))

    assert find_onsets(samples) == pytest.approx([23.5], abs=0.06)
    assert not problems


def test_samples_that_run_ahead_of_the_clock_are_kept_in_step(tmp_path):
    track = Track([(0, np.concatenate([create_silence(60), BEEP_AND_PAUSE]))], "pcm_s16le")

    samples, _ = read_timeline(encode_media(tmp_path / "a.mkv", track, retime=lambda time: 0.99 * time))

    assert find_onsets(samples) == pytest.approx([0.99 * 60.5], abs=0.07)


def test_timestamps_that_lag_and_catch_up_insert_no_silence(tmp_path):
    track = Track([(0, np.tile(BEEP, 8))], "pcm_s16le")
    expected, _ = read_timeline(encode_media(tmp_path / "a.mkv", track))

    actual, problems = read_timeline(
        encode_media(tmp_path / "b.mkv", track, retime=lambda time: 1.5 if 1 < time < 1.5 else time)
    )

    np.testing.assert_array_equal(actual, expected)
    assert not problems


@pytest.mark.parametrize("flipped_bit", [0x02, 0x04])
def test_a_corrupt_timestamp_moves_nothing(tmp_path, flipped_bit):
    data = bytearray(encode_media(tmp_path / "a.ts", Track([(0, np.tile(BEEP_AND_PAUSE, 4))], "mp2", 32_000)))
    expected, _ = read_timeline(bytes(data))
    data[data.index(b"\0\0\1\xc0", len(data) // 2) + 9] ^= flipped_bit  # hours, in the PES header's timestamp

    actual, _ = read_timeline(bytes(data))

    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("file_name", "codec"), [("a.ts", "mp2"), ("a.mp3", "mp3"), ("a.wav", "pcm_s16le")])
def test_concatenated_files_follow_each_other(tmp_path, file_name, codec):
    data = encode_media(tmp_path / file_name, Track([(0, BEEP_AND_PAUSE)], codec, 48_000))

    samples, problems = read_timeline(data * 3)

    assert find_onsets(samples) == pytest.approx([0.5, 2.5, 4.5], abs=0.15)  # encoders pad each file
    assert not problems


def test_amr_frames_without_data_are_silence(rng):
    speech, descriptor, no_data = b"\x3c" + rng.bytes(31), b"\x44" + bytes(5), b"\x7c"
    reader = AudioReader(b"#!AMR\n" + speech * 50 + (descriptor + no_data * 7) * 100 + speech * 50, SAMPLE_RATE)

    assert sum(map(len, reader)) == 18 * SAMPLE_RATE
    assert not reader.problems


def test_a_gap_of_a_day_is_skipped_without_memory(digits, tmp_path):
    speech, day = np.pad(EVENS_SAMPLES, SAMPLE_RATE // 2), 86_400
    data = encode_media(tmp_path / "a.mkv", Track([(0, speech), (day, speech)]))

    transcript = digits.transcribe(data)
    tracemalloc.start()
    sample_count = sum(map(len, AudioReader(io.BytesIO(data), SAMPLE_RATE)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert [segment.text for segment in transcript.segments] == [EVENS_TEXT] * 2
    assert transcript.segments[1].start - transcript.segments[0].start == pytest.approx(day, abs=0.1)
    assert not transcript.problems
    assert sample_count < 2 * len(speech) + SAMPLE_RATE
    assert peak_bytes < 5e6


def test_a_corrupt_first_cluster_is_a_problem_and_moves_nothing(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.02, 8 * SAMPLE_RATE)
    data = encode_media(tmp_path / "a.mkv", Track([(0, np.concatenate([noise, BEEP_AND_PAUSE]))], "aac"))
    start = data.index(b"\x1f\x43\xb6\x75")

    samples, (problem,) = read_timeline(data[: start + 8] + bytes(500) + data[start + 508 :])

    assert find_onsets(samples) == pytest.approx([8.5], abs=0.07)
    assert problem.start == 0
    assert 1 < problem.end < 8


@pytest.mark.parametrize(("file_name", "codec"), [("a.ogg", "vorbis"), ("a.opus", "libopus"), ("a.mp3", "mp3")])
def test_audio_right_after_corruption_keeps_its_time(tmp_path, rng, file_name, codec):
    samples = np.tile(BEEP_AND_PAUSE[4000:20_000], 10) + rng.normal(0, 0.02, 10 * SAMPLE_RATE)  # a beep each second
    track = Track([(0, np.stack([samples, samples], axis=1))], codec, 48_000, "stereo")
    data = encode_media(tmp_path / file_name, track)
    middle = len(data) * 45 // 100

    samples, (problem, *_) = read_timeline(data[:middle] + rng.bytes(2000) + data[middle + 2000 :])

    def is_intact(time):
        return not problem.start - 0.05 < time < problem.end + 0.05

    expected = [time for time in np.arange(10) + 0.25 if is_intact(time)]
    assert list(filter(is_intact, find_onsets(samples))) == pytest.approx(expected, abs=0.07)
    assert len(expected) >= 8


@pytest.mark.parametrize("frames_per_packet", [2, 32_513, 1 << 30])
def test_a_caf_file_with_a_corrupt_packet_length_is_an_error(tmp_path, frames_per_packet):
    data = encode_media(tmp_path / "a.caf", Track([(0, BEEP)], "pcm_s16le"))

    with pytest.raises(AudioError, match="the header is corrupt"):
        read_timeline(data[:40] + frames_per_packet.to_bytes(4, "big") + data[44:])


def test_reading_stops_at_timestamps_that_put_a_gap_after_each_short_packet(tmp_path):
    track = Track([(0, np.tile(BEEP, 40))], "pcm_s16le", 96_000)  # 6,000 packets of 3.3 ms
    reader = AudioReader(encode_media(tmp_path / "a.mkv", track, retime=lambda time: 300 * time), SAMPLE_RATE)

    assert sum(map(len, reader)) < 200 * SAMPLE_RATE
    (problem,) = reader.problems
    assert "corrupt timestamps" in problem.message
    assert problem.end == pytest.approx(6000, abs=2)
