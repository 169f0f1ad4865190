"""Diarization in the pipeline, with a diarizer whose speakers are predefined."""

import io
import os
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import audiopy
from asr_support import SAMPLE_RATE, FakeRecognizer
from audiopy.asr.diarization import DiarizationStage
from audiopy.audio import AudioBlock
from audiopy.generation import Finish
from audiopy.output.json_transcript import read_transcript
from audiopy.registry import read_spec
from audiopy.tasks import Segment, Word
from diarization_support import FakeDiarizer, load_digits
from support import CLIPS, PI, ROOT

FIRST, SECOND = (soundfile.read(path, dtype="float32")[0] for path in list(CLIPS)[:2])
CLIP_RATE, TEXTS = soundfile.info(PI).samplerate, list(CLIPS.values())[:2]
DIALOGUE = np.concatenate([FIRST, SECOND]), CLIP_RATE
CHANGE_SECONDS, DURATION = len(FIRST) / CLIP_RATE, len(DIALOGUE[0]) / CLIP_RATE


@pytest.fixture
def diarizer():
    return FakeDiarizer([(0, CHANGE_SECONDS)], [(CHANGE_SECONDS, DURATION)])


@pytest.fixture
def model(diarizer):
    with load_digits(diarizer) as model:
        yield model


def list_turns(segments):
    return [(segment.speaker, segment.text) for segment in segments]


def test_turns_drive_the_chunking_of_a_model_without_word_times(model, diarizer):
    assert len(model.transcribe(DIALOGUE).segments) == 1

    assert list_turns(model.stream(DIALOGUE, diarize=True)) == [("1", TEXTS[0]), ("2", TEXTS[1])]
    assert diarizer.calls == [(pytest.approx(DURATION * 16_000, abs=2), None, {})]


def test_a_model_with_word_times_gets_the_same_chunks_as_without_diarization():
    def get_result(duration, options):
        words = (Word(0.5, 1, "Hello", 1), Word(duration - 1, duration, "there", 1)) * options["word_timestamps"]
        return {"segments": (Segment(0, duration, "Hello there", words=words),), "finish": Finish.STOP}

    recognizer, diarizer = FakeRecognizer(get_result), FakeDiarizer([(3, DURATION)], [(0, 3)])
    weights = SimpleNamespace(variant=None, session=lambda backend: recognizer)
    spec = read_spec(ROOT / "model_specs" / "whisper.yaml")
    model = audiopy.Model(spec, weights, threads=1, diarizer_loader=lambda *_: diarizer)

    plain, diarized = model.transcribe(DIALOGUE), model.transcribe(DIALOGUE, diarize=True)

    assert list_turns(diarized.segments) == [("1", "Hello"), ("2", "there")]
    assert [word.speaker for segment in diarized.segments for word in segment.words] == ["1", "2"]
    assert diarized.text == plain.text
    assert recognizer.durations == [pytest.approx(DURATION, abs=0.01)] * 2


def test_speakers_are_named_by_label_and_by_voice(model, diarizer):
    transcript = model.transcribe(DIALOGUE, num_speakers=2, speaker_names="1=Ann", speaker_voices={"Bob": DIALOGUE})

    assert list_turns(transcript.segments) == [("Ann", TEXTS[0]), ("Bob", TEXTS[1])]
    assert diarizer.calls[0][1:] == (2, {"Bob": pytest.approx(DURATION * 16_000, abs=2)})


def test_rttm_has_overlapping_turns_under_their_names_also_after_saving(tmp_path):
    with load_digits(FakeDiarizer([(0, 3)], [(1, 1.5)])) as model:
        transcript = model.transcribe(PI, diarize=True, speaker_names={"1": "Ann"})
    (tmp_path / "pi.json").write_text(audiopy.render(transcript, "json"))

    for source in transcript, read_transcript(tmp_path / "pi.json"):
        rows = [line.split() for line in audiopy.render(source, "rttm", speaker_names={"2": "Bob"}).splitlines()]
        assert [(row[3], row[4], row[7]) for row in rows] == [("0.000", "3.000", "Ann"), ("1.000", "0.500", "Bob")]


def test_a_number_that_is_the_name_of_a_voice_is_not_used_twice(model):
    assert [segment.speaker for segment in model.stream(DIALOGUE, speaker_voices={"1": PI})] == ["2", "1"]


def test_a_pipe_is_diarized_in_a_batch_beside_silence_and_a_bad_file(model):
    soundfile.write(encoded := io.BytesIO(), DIALOGUE[0][::3], CLIP_RATE // 3, format="OGG")
    reader, writer = os.pipe()
    os.write(writer, encoded.getvalue())
    os.close(writer)

    with os.fdopen(reader, "rb") as pipe:
        sources = [b"not audio", (np.zeros(1), SAMPLE_RATE), pipe]
        error, silent, piped = model.transcribe_many(sources, return_exceptions=True, diarize=True)

    assert isinstance(error, audiopy.AudioError)
    assert (silent.segments, silent.problems) == ((), ())
    assert [segment.speaker for segment in piped.segments] == ["1", "2"]


def test_cancelling_the_first_pass_stops_it_and_reports_the_whole_recording(model, diarizer):
    diarizer.on_block = (cancel := Event()).set

    transcript = model.transcribe(DIALOGUE, diarize=True, cancel=cancel)

    assert diarizer.calls[0][0] <= 16_000
    assert [(problem.start, problem.end, problem.reason) for problem in transcript.problems] == [
        (0, DURATION, "cancelled")
    ]


def test_turns_keep_the_times_of_a_recording_with_gaps():
    second = np.zeros((1, 100), np.float32)
    stage = DiarizationStage(FakeDiarizer([(0, 1), (1.5, 3)], [(2, 2.5)]), {"num_speakers": 0, "speaker_voices": {}})

    turns = stage.find_turns([AudioBlock(offset, second) for offset in (1000, 1100, 9000)], 100)

    assert turns == [(10, 11, "1"), (11.5, 12, "1"), (90, 90.5, "2"), (90, 91, "1")]


def test_a_full_temporary_directory_is_an_error_of_the_recording(model, monkeypatch, tmp_path):
    monkeypatch.setattr("audiopy.asr.spool._MAX_MEMORY_BYTES", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))

    with pytest.raises(audiopy.AudioError, match=r"pi\.flac: cannot keep the decoded audio in .*absent"):
        model.transcribe(PI, diarize=True)


def test_live_audio_is_rejected(model):
    with pytest.raises(audiopy.OptionError, match="live audio has no known end"):
        model.listen([FIRST], CLIP_RATE, diarize=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diarize": True, "split_channels": True}, "set only one"),
        ({"speaker_names": {1: "Ann"}}, "also set diarize"),
        ({"speaker_names": "Ann"}, "has no value for 'Ann'"),
        ({"speaker_names": "1=Ann,1=Bob"}, "the same key twice"),
        ({"speaker_names": {"1": "Ann\nBob"}}, "one line of text"),
        ({"speaker_names": ["Ann"]}, "must be a mapping"),
        ({"speaker_voices": "Ann=absent.wav"}, "the voice of Ann: absent.wav: No such file"),
        ({"speaker_voices": {"Ann": (np.zeros(9), SAMPLE_RATE)}}, "too little speech"),
        ({"diarization_model": 3}, "must be a path"),
    ],
)
def test_invalid_options_are_rejected(model, options, message):
    with pytest.raises(audiopy.OptionError, match=message):
        model.transcribe(PI, **options)
