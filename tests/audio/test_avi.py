"""AVI has no timestamps, yet its audio keeps its times or has a problem."""

import numpy as np
import pytest

from asr_support import SAMPLE_RATE
from media_support import BEEP_AND_PAUSE, Pipe, Track, encode_media, find_onsets, read_timeline

BEEPS = np.tile(BEEP_AND_PAUSE, 6)  # 12 s
ONSETS = np.arange(6) * 2 + 0.5


def overwrite_middle(data):
    """`data` with zeros from 45% to 55% of its "movi" list."""
    start, size = data.index(b"movi"), data.rindex(b"idx1") - data.index(b"movi")
    return data[: start + size * 45 // 100] + bytes(size // 10) + data[start + size * 45 // 100 + size // 10 :]


@pytest.mark.parametrize("codec", ["mp3", "aac", "ac3"])
@pytest.mark.parametrize("to_source", [bytes, Pipe])
def test_empty_chunks_are_a_pause(tmp_path, codec, to_source):
    track = Track([(5, BEEP_AND_PAUSE), (20, BEEP_AND_PAUSE)], codec, 48_000)
    data = encode_media(tmp_path / "a.avi", track, video_seconds=22)

    samples, problems = read_timeline(to_source(data))

    assert (find_onsets(samples), problems) == (pytest.approx([5.5, 20.5], abs=0.07), [])
    assert find_onsets(read_timeline(data, start_seconds=20)[0]) == find_onsets(samples)[1:]


@pytest.mark.parametrize(("starts", "expected"), [((0, 12), []), ((5, 17), [(0, 24)]), ((0, 17), [(12, 24)])])
def test_a_pause_that_pcm_cannot_state_is_a_problem(tmp_path, starts, expected):
    track = Track([(start, BEEPS) for start in starts], "pcm_s16le")

    _, problems = read_timeline(encode_media(tmp_path / "a.avi", track, video_seconds=40))

    assert [(round(problem.start), round(problem.end)) for problem in problems] == expected


@pytest.mark.parametrize(("codec", "delay"), [("mp3", 0), ("mp3", 5), ("pcm_s16le", 0)])
@pytest.mark.parametrize("to_source", [bytes, Pipe])
def test_the_index_gives_the_times_after_corruption(tmp_path, codec, delay, to_source):
    data = encode_media(tmp_path / "a.avi", Track([(delay, BEEPS)], codec, 48_000), video_seconds=delay + 12)

    samples, (problem,) = read_timeline(to_source(overwrite_middle(data)))

    assert 5 < problem.start - delay < problem.end - delay < 7
    assert find_onsets(samples)[-2:] == pytest.approx(delay + ONSETS[-2:], abs=0.07)


@pytest.mark.parametrize("codec", ["mp3", "pcm_s16le"])
def test_without_an_index_the_times_after_corruption_are_estimates(tmp_path, codec):
    data = overwrite_middle(encode_media(tmp_path / "a.avi", Track([(0, BEEPS)], codec), video_seconds=12))

    samples, problems = read_timeline(Pipe(data[: data.rindex(b"idx1")]))

    (problem,) = (problem for problem in problems if "estimates" in problem.message)
    assert (problem.start, problem.end) == pytest.approx((5.4, len(samples) / SAMPLE_RATE), abs=0.3)
    assert find_onsets(samples)[-2:] == pytest.approx(ONSETS[-2:], abs=0.2)
