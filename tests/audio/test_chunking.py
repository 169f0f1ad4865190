from itertools import pairwise

import numpy as np
import pytest
import soundfile

from audiopy.audio import AudioChunk, ChunkingConfig, LengthChunker, VadChunker, chunking
from support import PI, sample_normal

SAMPLE_RATE = 16_000
SPEECH_SAMPLES = soundfile.read(PI, dtype="float32")[0]


def split_into_chunks(samples, config, block_boundaries=None, chunker_type=VadChunker):
    chunker = chunker_type(config)
    blocks = np.split(
        np.float32(samples),
        range(config.sample_rate, len(samples), config.sample_rate) if block_boundaries is None else block_boundaries,
    )
    return [
        *(chunk for block in blocks for chunk in chunker.push_block(block)),
        *chunker.push_block(np.empty(0, np.float32), is_final=True),
    ]


def compute_chunk_mask(samples):
    mask = np.zeros(len(samples), bool)
    for chunk in split_into_chunks(samples, ChunkingConfig(SAMPLE_RATE, 30 * SAMPLE_RATE, 320)):
        mask[chunk.offset : chunk.offset + len(chunk.samples)] = True
    return mask


class FakeVad:
    """Labels every frame that has a nonzero sample as speech."""

    def __init__(self, sample_rate, score_every_frame):
        self.pending, self.frame_length = np.empty(0), round(0.032 * sample_rate)

    def compute_speech_probabilities(self, samples, is_final):
        pending = np.concatenate([self.pending, samples])
        complete_frames, self.pending = np.split(pending, [len(pending) // self.frame_length * self.frame_length])
        return np.float32(complete_frames.reshape(-1, self.frame_length).any(axis=1)).tolist()


@pytest.mark.parametrize("overrides", [{}, {"silence_seconds": 0.5}, {"split_only_when_full": True}])
def test_chunks_fit_max_samples_and_cover_each_sound_once_for_any_block_sizes(rng, monkeypatch, overrides):
    monkeypatch.setattr(chunking, "VoiceActivityDetector", FakeVad)
    monkeypatch.setattr(chunking, "confirm_speech", lambda *_: True)
    for _ in range(40):
        parts = [
            (np.zeros(rng.choice([0, 300, 2000, 9000])), sample_normal(rng, rng.integers(400, 9000))) for _ in range(4)
        ]
        samples = np.float32(
            np.concatenate([*(part for pair in parts for part in pair), np.zeros(rng.choice([0, 5000]))])
        )
        config = ChunkingConfig(1000, int(rng.integers(1000, 9000)), int(rng.integers(1, 140)), **overrides)

        chunks = split_into_chunks(samples, config, np.sort(rng.integers(0, len(samples) + 1, 9)))

        reconstructed = np.zeros_like(samples)
        for chunk in chunks:
            reconstructed[chunk.offset : chunk.offset + len(chunk.samples)] += chunk.samples
        np.testing.assert_array_equal(reconstructed, samples)
        assert all(0 < len(chunk.samples) <= config.max_samples for chunk in chunks)
        assert all(previous.offset + len(previous.samples) <= current.offset for previous, current in pairwise(chunks))
        assert [chunk.offset for chunk in chunks] == [chunk.offset for chunk in split_into_chunks(samples, config)]


def test_split_point_prefers_a_pause_to_a_short_silence_and_the_later_of_two_pauses(rng):
    samples = sample_normal(rng, 10_000)
    samples[4000:4600] = 0
    samples[8000:8600] *= 0.03
    samples[9000:9100] = 0

    assert AudioChunk(0, samples, 1000).find_split_point(3000, 10_000, 100) in (8200, 8300, 8400)


def test_split_point_prefers_a_short_pause_to_a_later_soft_syllable(rng):
    samples = sample_normal(rng, 10_000)
    samples[7000:7300] = 0
    samples[9000:9500] *= 0.5

    assert AudioChunk(0, samples, 1000, np.ones(313)).find_split_point(3000, 10_000, 50) in range(7000, 7300)


def test_a_clip_without_a_long_silence_is_one_unchanged_chunk():
    samples = np.concatenate(
        [
            np.zeros(2 * SAMPLE_RATE),
            SPEECH_SAMPLES,
            np.zeros(2 * SAMPLE_RATE),
            SPEECH_SAMPLES,
            np.zeros(2 * SAMPLE_RATE),
        ]
    )

    (chunk,) = split_into_chunks(samples, ChunkingConfig(SAMPLE_RATE, 30 * SAMPLE_RATE, 320))

    np.testing.assert_array_equal(chunk.samples, np.float32(samples))


@pytest.mark.parametrize("sound_type", ["noise", "hum", "chords", "ringing"])
def test_non_speech_is_dropped_and_quiet_speech_after_it_is_kept(rng, sound_type):
    time = np.arange(40 * SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(np.repeat(220 * 2 ** (rng.integers(0, 24, 40) / 12), SAMPLE_RATE)) / SAMPLE_RATE
    sound = {
        "noise": lambda: sample_normal(rng, len(time)) / 2,
        "hum": lambda: sum(np.sin(120 * np.pi * harmonic * time) / harmonic for harmonic in range(1, 12)),
        "chords": lambda: np.sin(phase) + np.sin(1.26 * phase) + np.sin(1.5 * phase),
        "ringing": lambda: (np.sin(880 * np.pi * time) + np.sin(960 * np.pi * time)) * (time % 6 < 2),
    }[sound_type]()

    mask = compute_chunk_mask(np.concatenate([SPEECH_SAMPLES, sound / 10, np.zeros(SAMPLE_RATE), SPEECH_SAMPLES / 100]))

    is_speech = np.abs(SPEECH_SAMPLES) > np.abs(SPEECH_SAMPLES).max() / 20
    assert mask[: len(SPEECH_SAMPLES)][is_speech].all()
    assert mask[-len(SPEECH_SAMPLES) :][is_speech].all()
    assert not mask[len(SPEECH_SAMPLES) + SAMPLE_RATE // 2 : -len(SPEECH_SAMPLES) - SAMPLE_RATE].any()


def test_speech_as_loud_as_the_noise_around_it_is_kept(rng):
    speech = np.tile(SPEECH_SAMPLES, 3)

    assert compute_chunk_mask(speech + sample_normal(rng, len(speech)) * speech.std()).all()


def test_a_short_clip_of_noise_yields_no_chunk(rng):
    assert not compute_chunk_mask(sample_normal(rng, 2 * SAMPLE_RATE) / 100).any()


def test_without_the_vad_chunks_fit_max_samples_and_cover_every_sample(rng):
    for _ in range(40):
        samples = sample_normal(rng, rng.integers(1, 30_000))
        config = ChunkingConfig(1000, int(rng.integers(1000, 9000)), int(rng.integers(1, 140)))

        chunks = split_into_chunks(samples, config, np.sort(rng.integers(0, len(samples) + 1, 9)), LengthChunker)

        np.testing.assert_array_equal(np.concatenate([chunk.samples for chunk in chunks]), samples)
        assert [chunk.offset for chunk in chunks] == [0, *np.cumsum([len(chunk.samples) for chunk in chunks])[:-1]]
        assert all(0 < len(chunk.samples) <= config.max_samples for chunk in chunks)
        assert len(chunks) == 1 or len(samples) > config.max_samples


@pytest.mark.parametrize("sound_type", ["clicks", "chime", "drums"])
@pytest.mark.parametrize("duration", [2, 12])
def test_percussive_sounds_yield_no_chunk(rng, sound_type, duration):
    time = np.arange(duration * SAMPLE_RATE) / SAMPLE_RATE
    noise, beat_time = sample_normal(rng, len(time)), time % 0.5
    sound = {
        "clicks": noise * np.exp(-130 * (time % 1.2)),
        "chime": sum(np.sin(2 * np.pi * frequency * time) for frequency in (620, 775, 930)) * np.exp(-5 * (time % 2)),
        "drums": np.sin(700 * np.sqrt(beat_time)) * np.exp(-15 * beat_time) + noise * np.exp(-40 * ((time + 0.25) % 1)),
    }[sound_type]

    assert not compute_chunk_mask(sound / 5 + sample_normal(rng, len(time)) / 1000).any()


@pytest.mark.parametrize("gain", [1, 0.02])
def test_each_isolated_word_after_line_noise_is_kept(rng, gain):
    is_loud = np.abs(SPEECH_SAMPLES) > np.abs(SPEECH_SAMPLES).max() / 20
    indices = np.flatnonzero(is_loud)
    words = np.split(indices, np.flatnonzero(np.diff(indices) > SAMPLE_RATE // 6) + 1)
    assert len(words) == 6
    for word in words:
        samples = np.pad(SPEECH_SAMPLES[word[0] - 400 : word[-1] + 400], 5 * SAMPLE_RATE)

        mask = compute_chunk_mask(gain * (samples + sample_normal(rng, len(samples)) * samples.max() / 300))

        assert mask[5 * SAMPLE_RATE : -5 * SAMPLE_RATE].all()


@pytest.mark.parametrize(("prefers_long_chunks", "expected_seconds"), [(True, 14), (False, 6)])
def test_an_earlier_and_quieter_pause_is_taken_unless_long_chunks_are_preferred(
    rng, prefers_long_chunks, expected_seconds
):
    samples = rng.standard_normal(20 * 16_000).astype(np.float32)
    samples[round(5.75 * 16_000) : round(6.25 * 16_000)] *= 0.05
    samples[round(13.75 * 16_000) : round(14.25 * 16_000)] *= 0.09
    config = ChunkingConfig(16_000, 15 * 16_000, 320, prefers_long_chunks=prefers_long_chunks)

    chunk, _ = config.split_first_chunk(AudioChunk(0, samples, 16_000))

    assert chunk.duration_seconds == pytest.approx(expected_seconds, abs=0.1)
