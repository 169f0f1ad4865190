import json
from pathlib import Path

import numpy as np
import pytest

from audiopy import AudiopyError, read_transcript, render
from audiopy.output import FORMATS
from audiopy.tasks import Problem, Segment, Word
from output_support import create_random_transcript, create_transcript
from support import ROOT

VERSION_1_PATH = ROOT / "tests" / "data" / "formats" / "transcript-1.json"
VERSION_1_TEXT = VERSION_1_PATH.read_text(encoding="utf-8")


def test_json_output_only_adds_keys_to_format_version_1():
    words = Word(0.5, 0.9, "Grüß", 0.87654), Word(0.9, 1.25, "dich.", 1)
    segments = Segment(0.5, 1.25, "Grüß dich.", "1", words), Segment(2, 3.00049, "Ja", pauses=((2.2, 2.6),), model="m")
    options = {"seed": 1, "speaker_voices": {"Ann": Path("ann.wav"), "Bob": (np.zeros(9), 16_000)}}
    fields = {"language": "de", "problems": (Problem(2, 3, "loop"),), "source": "a.wav", "model": "auto"}

    actual = json.loads(render(create_transcript(*segments, truncated=True, options=options, **fields), "json"))

    expected = json.loads(VERSION_1_TEXT) | {"source": "a.wav", "model": "auto"}
    expected["options"] = {"seed": 1, "speaker_voices": {"Ann": "ann.wav", "Bob": None}}
    expected["segments"][1] |= {"pauses": [[2.2, 2.6]], "model": "m"}
    assert actual == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_transcript_opens_whole(tmp_path, encoding):
    (path := tmp_path / "a.json").write_text(VERSION_1_TEXT, encoding=encoding)

    actual = json.loads(render(read_transcript(path), "json"))

    assert actual == json.loads(VERSION_1_TEXT) | {"source": None, "model": None, "options": {}}


def test_a_saved_transcript_renders_the_same_text(tmp_path, rng):
    for _ in range(15):
        transcript = create_random_transcript(rng, [None, "1", "Ann"])
        (path := tmp_path / "a.json").write_text(render(transcript, "json"), encoding="utf-8")

        saved = read_transcript(path)

        assert [render(saved, format) for format in FORMATS] == [render(transcript, format) for format in FORMATS]


def test_corrected_text_is_used_although_its_words_are_unchanged(tmp_path):
    (path := tmp_path / "a.json").write_text(VERSION_1_TEXT.replace("Grüß dich.", "Grüß Gott, Eva."), encoding="utf-8")

    assert "Speaker 1: Grüß Gott, Eva.\n" in render(read_transcript(path), "srt")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"format_version": 1', '"format_version": 2', "format_version is 2"),
        ('"format_version": 1,', "", "no format_version"),
        ('"text": "Ja"', '"text": "Ja",', "line"),
        ('"text": "Ja"', '"text": 5', r"segments\[1\].text"),
        ('"end": 0.9', '"end": 0.1', r"segments\[0\].words\[0\] needs ascending times"),
        ('"duration": 3.0', '"duration": NaN', "duration needs ascending times"),
    ],
)
def test_an_invalid_transcript_is_rejected_with_its_cause(tmp_path, old, new, expected):
    (path := tmp_path / "a.json").write_text(VERSION_1_TEXT.replace(old, new), encoding="utf-8")

    with pytest.raises(AudiopyError, match=f"a.json: .*{expected}"):
        read_transcript(path)
