"""However a recording is offset, damaged and truncated, each utterance has its words at its time, or a problem."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from asr_support import EVENS_SAMPLES, EVENS_TEXT, SAMPLE_RATE
from media_support import Track, encode_media
from support import PI

UTTERANCES = (soundfile.read(PI.with_stem("e"))[0], "Two seven one eight two eight."), (EVENS_SAMPLES, EVENS_TEXT)
PADDING_SECONDS = 1.8  # on each side of an utterance, so that each is a chunk of its own
TOLERANCE_SECONDS = 0.35
# By file name: the codec, and the faults that the format can show. Damage to raw PCM cannot be detected, a format
# without timestamps has no offsets, and one that states no length is valid wherever it ends.
FORMATS = {
    "a.mkv": (Track([], "aac"), {"offset", "gaps", "damage", "truncation"}),
    "a.webm": (Track([], "libopus", 48_000), {"offset", "gaps", "damage", "truncation"}),
    "a.mp4": (Track([], "aac"), {"offset", "gaps", "damage", "truncation"}),
    "a.avi": (Track([], "mp3", 32_000), {"offset", "gaps", "damage", "truncation"}),
    "a.ts": (Track([], "mp2", 32_000), {"offset", "damage"}),
    "a.opus": (Track([], "libopus", 48_000), {"damage", "truncation"}),
    "a.flac": (Track([], "flac"), {"damage", "truncation"}),
    "a.mp3": (Track([], "mp3"), {"damage", "truncation"}),
    "a.wav": (Track([], "pcm_mulaw"), {"truncation"}),
}


def create_recording(rng, path):
    """Write four utterances to `path`. Returns its bytes, and the start, end and text of each utterance."""
    (track, faults), runs, expected, time = FORMATS[path.name], [], [], 0.0
    for index in rng.integers(2, size=4):
        samples, text = UTTERANCES[index]
        if ("gaps" if runs else "offset") in faults:
            time += rng.choice([0, rng.uniform(0.1, 3), rng.uniform(3, 40)])
        padded = np.pad(samples, round(PADDING_SECONDS * SAMPLE_RATE))
        runs.append((time, padded + rng.normal(0, 3e-4, len(padded))))
        start, end = np.flatnonzero(np.abs(padded) > 0.02)[[0, -1]] / SAMPLE_RATE
        expected.append((time + start, time + end, text))
        time += len(padded) / SAMPLE_RATE
    video_seconds = time if "offset" in faults and path.suffix != ".webm" else 0
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    return encode_media(path, replace(track, runs=runs), video_seconds=video_seconds, **options), expected


def damage_recording(rng, data, faults):
    """Overwrite up to two ranges of `data` after its header with noise or zeros, and perhaps truncate it."""
    damaged = bytearray(data)
    for _ in range(rng.integers(3) if "damage" in faults else 0):
        start, size = rng.integers(len(data) // 10, len(data) * 9 // 10), rng.integers(1000, len(data) // 20)
        damaged[start : start + size] = rng.bytes(size) if rng.integers(2) else bytes(int(size))
    if "truncation" in faults and rng.integers(2):
        del damaged[rng.integers(len(data) // 4, len(data)) :]
    return bytes(damaged)


def overlaps(first, second):
    return first[0] < second[1] + TOLERANCE_SECONDS and second[0] < first[1] + TOLERANCE_SECONDS


def check_random_recording(model, path, seed):
    rng = np.random.default_rng([seed, *path.name.encode()])
    intact, expected = create_recording(rng, path)
    data = damage_recording(rng, intact, FORMATS[path.name][1])

    transcript = model.transcribe(data)

    assert data != intact or not transcript.problems
    # If a file states no duration, the problem for its missing end cannot know where that is.
    intervals = [
        (problem.start, np.inf if problem.start == pytest.approx(transcript.duration, abs=1e-3) else problem.end)
        for problem in transcript.problems
    ]
    segments = list(transcript.segments)
    for start, end, text in expected:
        actual = [segment for segment in segments if overlaps((segment.start, segment.end), (start, end))]
        segments = [segment for segment in segments if segment not in actual]
        if not any(overlaps(interval, (start, end)) for interval in intervals):
            assert [segment.text for segment in actual] == [text]
            assert (actual[0].start, actual[0].end) == pytest.approx((start, end), abs=TOLERANCE_SECONDS)
    for segment in segments:  # text where nothing was spoken
        assert any(overlaps(interval, (segment.start, segment.end)) for interval in intervals)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("file_name", FORMATS)
def test_each_utterance_is_at_its_time_or_covered_by_a_problem(digits, tmp_path, file_name, seed):
    check_random_recording(digits, tmp_path / file_name, seed)
