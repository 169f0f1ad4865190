import csv
import io
import json

import pytest

from audiopy import OptionError, render
from audiopy.cli.output_options import _FORMATS
from audiopy.output import FORMATS
from audiopy.tasks import Segment, Word
from output_support import create_transcript


def test_text_has_one_whole_sentence_on_each_line():
    transcript = create_transcript(
        Segment(0, 3, "Yes. We met Dr. Lee of the U.S. Navy, who"),
        Segment(3, 6, 'said "go on." Am 3. Mai kam z. B. Regen.'),
        Segment(6, 7, "And then", "1"),
        Segment(7, 8, "No!", "Ann"),
        Segment(8, 9, "晴れです。明日は", "Ann"),
        Segment(9, 10, "雨です。", "Ann"),
    )

    assert render(transcript, "txt").splitlines() == [
        "Yes.",
        'We met Dr. Lee of the U.S. Navy, who said "go on."',
        "Am 3. Mai kam z. B. Regen.",
        "Speaker 1: And then",
        "Ann: No!",
        "晴れです。",
        "明日は雨です。",
    ]


def test_text_without_punctuation_has_one_line_for_each_segment():
    assert render(create_transcript(Segment(0, 1, "one two"), Segment(1, 2, "three")), "txt") == "one two\nthree\n"


def test_markdown_paragraphs_end_at_speaker_changes_and_long_pauses():
    transcript = create_transcript(
        Segment(0, 1, "Hello.", "1"),
        Segment(1.2, 2, "How are you?", "1"),
        Segment(2, 3, "Fine.", "Ann"),
        Segment(3725.9, 3727, "Bye.", "Ann"),
    )

    assert render(transcript, "md") == (
        "**[00:00:00] Speaker 1:** Hello. How are you?\n\n**[00:00:02] Ann:** Fine.\n\n**[01:02:05] Ann:** Bye.\n"
    )


def test_a_monologue_is_split_into_paragraphs_of_whole_sentences():
    segments = (Segment(index, index + 1, "of a sentence. This is the start") for index in range(100))

    *paragraphs, _ = render(create_transcript(*segments), "md").split("\n\n")

    assert len(paragraphs) >= 3
    assert all(paragraph.endswith("sentence.") and len(paragraph) < 800 for paragraph in paragraphs)


def test_markup_in_markdown_is_escaped():
    transcript = create_transcript(Segment(0, 1, "# <b>*a*_ [x](y) `c` \\ &amp; R&D $5 $x$\n\n- z", "**A**"))

    assert render(transcript, "md") == (
        r"**[00:00:00] \*\*A\*\*:** # &lt;b>\*a\*\_ \[x\](y) \`c\` \\ &amp;amp; R&D $5 \$x\$ - z" + "\n"
    )


def test_rttm_has_a_turn_for_each_run_of_speech():
    words = Word(0, 1, "a", 1), Word(1.2, 2, "b", 1), Word(5, 6, "c", 1)
    segments = Segment(0, 6, "a b c", "Ann Lee", words), Segment(1.5, 3, "d", "2"), Segment(7, 8, "e")

    assert render(create_transcript(*segments, source="calls/my call.wav"), "rttm").splitlines() == [
        "SPEAKER my_call 1 0.000 2.000 <NA> <NA> Ann_Lee <NA> <NA>",
        "SPEAKER my_call 1 1.500 1.500 <NA> <NA> 2 <NA> <NA>",
        "SPEAKER my_call 1 5.000 1.000 <NA> <NA> Ann_Lee <NA> <NA>",
        "SPEAKER my_call 1 7.000 1.000 <NA> <NA> <NA> <NA> <NA>",
    ]


def test_a_table_cell_cannot_become_a_formula_or_another_cell():
    transcript = create_transcript(Segment(0, 1.5, "=1+1", "@x"), Segment(2, 3, '"a"\tb\nc\x1b'))

    assert list(csv.reader(io.StringIO(render(transcript, "tsv")), "excel-tab")) == [
        ["start", "end", "text", "speaker"],
        ["0", "1500", "'=1+1", "'@x"],
        ["2000", "3000", '"a" b c', ""],
    ]


def test_a_jsonl_row_is_one_line_of_valid_unicode():
    transcript = create_transcript(Segment(0, 1, "a\nb\u2028c\x85"), source="caf\udce9.wav")

    (line,) = render(transcript, "jsonl").encode().decode().splitlines()

    assert json.loads(line) == json.loads(render(transcript, "json")) | {"error": None}
    assert [json.loads(line)[key] for key in ("text", "source")] == [transcript.text, "caf\ufffd.wav"]


def test_speakers_are_renamed():
    transcript = create_transcript(Segment(0, 1, "Hi.", "1"), Segment(1, 2, "Hey.", "2"))

    assert render(transcript, "txt", speaker_names={"2": "Bob"}) == "Speaker 1: Hi.\nBob: Hey.\n"
    with pytest.raises(OptionError, match="no speaker '3'; it has '1', '2'"):
        render(transcript, "txt", speaker_names={"3": "Eve"})


def test_an_empty_transcript_and_an_unknown_format():
    texts = {format: render(create_transcript(), format) for format in _FORMATS}

    assert _FORMATS == FORMATS
    assert [texts[format] for format in ("txt", "md", "srt", "rttm", "vtt")] == ["", "", "", "", "WEBVTT\n\n"]
    assert json.loads(texts["json"])["segments"] == []
    with pytest.raises(OptionError, match="docx"):
        render(create_transcript(), "docx")
