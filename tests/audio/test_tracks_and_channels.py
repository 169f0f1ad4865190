import numpy as np
import pytest
import soundfile

from asr_support import EVENS_SAMPLES, EVENS_TEXT, SAMPLE_RATE, FakeRecognizer, build_result, create_silence
from audiopy import AudioError, OptionError
from audiopy.audio import AudioReader, LiveAudio
from media_support import Pipe, Track, encode_media, read_timeline
from support import PI, compute_relative_error

E_SAMPLES, E_TEXT = soundfile.read(PI.with_stem("e"), dtype="float32")[0], "Two seven one eight two eight."
# Two speakers who take turns.
FIRST = np.concatenate([E_SAMPLES, create_silence(1.5), 0 * EVENS_SAMPLES, create_silence(1)])
SECOND = np.concatenate([0 * E_SAMPLES, create_silence(1.5), EVENS_SAMPLES, create_silence(1)])


def list_turns(transcript):
    return [(segment.speaker, segment.text) for segment in transcript.segments]


@pytest.fixture
def two_tracks(tmp_path):
    tracks = Track([(0, SECOND)], language="eng"), Track([(0, FIRST)], language="ger", is_default=True)
    return encode_media(tmp_path / "a.mkv", *tracks)


def test_the_default_track_is_transcribed_and_the_others_are_named(digits, two_tracks, caplog):
    transcript = digits.transcribe(two_tracks)

    assert (list_turns(transcript), transcript.problems) == ([(None, E_TEXT)], ())
    assert ["audio track 1 (ger), and not 0 (eng)" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(("audio_track", "expected"), [(0, EVENS_TEXT), ("1", E_TEXT)])
def test_a_track_is_selected_by_its_number(digits, two_tracks, caplog, audio_track, expected):
    assert digits.transcribe(two_tracks, audio_track=audio_track).text == expected
    assert not caplog.messages


@pytest.mark.parametrize("to_source", [bytes, Pipe])
def test_all_tracks_are_speakers_in_order_of_time(digits, two_tracks, to_source):
    transcript = digits.transcribe(to_source(two_tracks), audio_track="all")

    assert list_turns(transcript) == [("1", E_TEXT), ("0", EVENS_TEXT)]
    assert transcript.duration == pytest.approx(len(FIRST) / SAMPLE_RATE, abs=0.01)


def test_a_track_that_does_not_exist_is_an_error(digits, two_tracks):
    with pytest.raises(AudioError, match=r"no audio track 2, only 0 \(eng\), 1 \(ger\)"):
        digits.transcribe(two_tracks, audio_track=2)
    for value in (-1, 1.5, True, "first"):
        with pytest.raises(OptionError, match="audio_track must be auto, all or a number"):
            digits.transcribe(two_tracks, audio_track=value)


@pytest.mark.parametrize(("language", "expected"), [("en", SECOND), ("English", SECOND), ("de", FIRST), ("fr", FIRST)])
def test_the_language_selects_a_track(two_tracks, language, expected):
    assert compute_relative_error(read_timeline(two_tracks, language=language)[0], expected) < 1e-3


def test_without_a_default_the_first_track_is_taken_whatever_its_bit_rate(digits, tmp_path):
    stereo = Track([(0, np.stack([SECOND, SECOND], axis=1))], "ac3", 48_000, "stereo")

    assert digits.transcribe(encode_media(tmp_path / "a.ts", Track([(0, FIRST)], "aac"), stereo)).text == E_TEXT


def test_a_track_without_speech_is_passed_over(digits, tmp_path, rng):
    tracks = [Track([(0, samples)]) for samples in (0 * FIRST, rng.normal(0, 0.01, len(FIRST)), SECOND, FIRST)]
    data = encode_media(tmp_path / "a.mkv", *tracks)

    assert digits.transcribe(data).text == EVENS_TEXT
    assert digits.transcribe(data, audio_track=0).text == ""
    assert "set audio_track" in digits.transcribe(Pipe(data)).problems[0].message


def test_a_track_for_which_the_model_writes_nothing_is_passed_over(tmp_path):
    data = encode_media(tmp_path / "a.mkv", Track([(0, EVENS_SAMPLES)]), Track([(0, np.tile(E_SAMPLES, 2))]))
    recognizer = FakeRecognizer(lambda duration, _: build_result("text" if duration > 6 else "", duration))

    assert recognizer.load_model().transcribe(data).text == "text"


def test_surround_audio_favors_the_center_and_keeps_the_other_channels(tmp_path, rng):
    channels = rng.normal(0, 0.05, (SAMPLE_RATE, 6))

    actual, _ = read_timeline(encode_media(tmp_path / "a.flac", Track([(0, channels)], layout="5.1(side)")))

    weights = np.linalg.lstsq(channels, actual)[0]
    np.testing.assert_allclose(weights / weights[2], [0.1, 0.1, 1, 0.1, 0.1, 0.1], atol=1e-3)


@pytest.mark.parametrize(
    ("gain_db", "delay", "noise_level"), [(-26, 0, 0), (-26, 80, 3e-4), (-26, 320, 1e-4), (-12, 30, 1e-4)]
)
@pytest.mark.parametrize("is_live", [False, True])
def test_crosstalk_is_not_transcribed(digits, rng, gain_db, delay, noise_level, is_live):
    channels = np.stack([FIRST, SECOND], axis=1)
    channels += 10 ** (gain_db / 20) * np.roll(channels[:, ::-1], delay, axis=0)
    channels += rng.normal(0, noise_level, channels.shape)
    source = LiveAudio(np.array_split(channels, 200), SAMPLE_RATE) if is_live else (channels, SAMPLE_RATE)

    assert list_turns(digits.transcribe(source, split_channels=True)) == [("1", E_TEXT), ("2", EVENS_TEXT)]


@pytest.mark.parametrize("gain", [1, -1, 0.7, 1.1])
def test_identical_channels_are_transcribed_once(digits, tmp_path, gain):
    track = Track([(0, np.stack([SECOND, gain * SECOND], axis=1) / 2)], "mp3", layout="stereo")

    transcript = digits.transcribe(encode_media(tmp_path / "a.mp3", track), split_channels=True)

    assert list_turns(transcript) == [("1", EVENS_TEXT)]


def create_crosstalk(rng, samples, gain_db, delay_seconds, reverberation_seconds):
    """`samples` at a distant microphone, where half of the power is reverberation that decays by 60 dB."""
    length = round(reverberation_seconds * SAMPLE_RATE)
    response = rng.normal(size=length) * np.logspace(0, -3, length)
    response[0] = np.linalg.norm(response)
    response = np.pad(response, (round(delay_seconds * SAMPLE_RATE), 0))
    n_fft = 1 << (len(samples) + len(response)).bit_length()
    crosstalk = np.fft.irfft(np.fft.rfft(samples, n_fft) * np.fft.rfft(response, n_fft))[: len(samples)]
    return crosstalk * 10 ** (gain_db / 20) * samples.std() / crosstalk.std()


def read_channels(channels, is_live=False):
    source = LiveAudio(np.array_split(channels.T, 900), SAMPLE_RATE) if is_live else (channels, SAMPLE_RATE)
    tracks = AudioReader(source, SAMPLE_RATE).iter_tracks(split_channels=True)
    return np.hstack([block.channels for block in next(tracks)])


@pytest.mark.parametrize("gain_db", [-12, -15, -30])
@pytest.mark.parametrize(("delay_seconds", "reverberation_seconds"), [(0.002, 0.8), (0.02, 0.5), (0.07, 0.2)])
@pytest.mark.parametrize("is_live", [False, True])
def test_reverberant_crosstalk_is_muted(rng, gain_db, delay_seconds, reverberation_seconds, is_live):
    speech = np.stack([FIRST, SECOND])
    crosstalk = np.stack([create_crosstalk(rng, row, gain_db, delay_seconds, reverberation_seconds) for row in speech])
    channels = speech + crosstalk[::-1] + rng.normal(0, 1e-4, speech.shape)

    actual = read_channels(channels, is_live)

    first_turn, second_turn = slice(len(E_SAMPLES)), slice(len(E_SAMPLES) + SAMPLE_RATE, -SAMPLE_RATE)
    for index, turn in enumerate([first_turn, second_turn]):
        assert compute_relative_error(actual[index, turn], channels[index, turn]) < 0.02
        assert actual[1 - index, turn].var() < 0.05 * channels[1 - index, turn].var()


@pytest.mark.parametrize(
    ("gain_db", "crosstalk_db", "offset"),
    [(0, -200, 0), (-26, -200, 0), (-40, -200, 0), (-9, -15, 0), (-15, -15, 4000)],
)
def test_a_quiet_speaker_is_kept_during_a_loud_one(rng, gain_db, crosstalk_db, offset):
    quiet = 10 ** (gain_db / 20) * np.pad(EVENS_SAMPLES, (offset, len(FIRST) - len(EVENS_SAMPLES) - offset))
    channels = np.stack([FIRST, quiet + create_crosstalk(rng, FIRST, crosstalk_db, 0.01, 0.5)])

    actual = read_channels(channels)

    assert compute_relative_error(actual[0], FIRST) < 0.01
    assert compute_relative_error(quiet * np.isclose(actual[1], channels[1]), quiet) < 0.01
