import html
import re
from itertools import pairwise

import pytest
import srt
import webvtt

from audiopy import OptionError, render
from audiopy.tasks import Segment, Word
from output_support import create_random_transcript, create_transcript

JOINER = "\N{WORD JOINER}"


def read_srt(*segments, duration_seconds=None, **options):
    text = render(create_transcript(*segments, duration_seconds=duration_seconds), "srt", **options)
    cues = srt.parse(text, ignore_errors=False)
    return [(cue.start.total_seconds(), cue.end.total_seconds(), cue.content.replace(JOINER, "")) for cue in cues]


def list_lines(*segments, **options):
    return [line for *_, text in read_srt(*segments, **options) for line in text.split("\n")]


def test_cues_have_each_speakers_words_in_order_within_the_limits(rng):
    for _ in range(60):
        transcript = create_random_transcript(rng, ["1", "2", "3"])
        limits = {"max_line_length": int(rng.choice([24, 42])), "max_line_count": int(rng.integers(1, 4))}
        expected, actual = {}, {}
        for segment in sorted(transcript.segments, key=lambda segment: round(segment.start, 3)):
            expected.setdefault(segment.speaker, []).extend(segment.text.split())

        for cue in webvtt.from_string(render(transcript, "vtt", **limits)):
            for line in cue.lines:
                speaker, text = re.fullmatch(r"<v Speaker (\d)>([^<>]+)</v>", line).groups()
                actual.setdefault(speaker, []).extend(html.unescape(text).replace(JOINER, "").split())
        cues = read_srt(*transcript.segments, **limits)

        assert actual == expected
        assert all(start < end and text.count("\n") < limits["max_line_count"] for start, end, text in cues)
        assert all(len(line) <= limits["max_line_length"] for *_, text in cues for line in text.split("\n"))
        assert all(previous[1] <= current[0] for previous, current in pairwise(cues))


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_markup_in_text_and_names_is_escaped(format):
    text = render(create_transcript(Segment(0, 2, "a --> b <b>c</b> < i >", "x><b>\n-->")), format)

    assert text.count("-->") == 1
    assert not any(tag in text for tag in ("<b>", "</b>", "< i >"))


@pytest.mark.parametrize(
    "words",
    [
        ["今日は、", "東京の", "図書館で", "コンピューターの", "歴史を", "調べました。"],
        ["我们", "今天", "参观了", "博物馆，", "然后", "讨论", "经济", "问题。"],  # noqa: RUF001
        ["ภาษา", "ไทย", "อากาศ", "สวัสดี", "ขนม", "ประเทศ"],
    ],
    ids=["Japanese", "Chinese", "Thai"],
)
def test_text_without_spaces_is_broken_between_words(words):
    lines = list_lines(Segment(0, 40, "".join(words) * 8), max_line_length=24)

    assert "".join(lines) == "".join(words) * 8
    assert all(re.fullmatch(f"({'|'.join(words)})+", line) and len(line) <= 24 for line in lines)


def test_a_word_longer_than_a_line_is_split_between_graphemes():
    assert list_lines(Segment(0, 5, "e\u0301" * 12), max_line_length=11) == ["e\u0301" * count for count in (5, 5, 2)]


@pytest.mark.parametrize(
    "expected",
    [
        ["She put the letters and the keys", "in the drawer of the old desk."],
        ["When it rains,", "we stay in the house and read old books."],
        ["Sie legte die Briefe und die Schlüssel", "in die Schublade des alten Tisches."],
    ],
)
def test_lines_break_at_clauses_and_phrases(expected):
    assert list_lines(Segment(0, 5, " ".join(expected))) == expected


def test_a_sentence_that_spans_segments_has_no_orphaned_word():
    text = "The quick brown fox jumps over the lazy dog and runs on through the forest for a whole"

    assert all(len(cue.split()) > 2 for *_, cue in read_srt(Segment(0, 5.5, text), Segment(5.5, 6, "day.")))


def test_cues_start_with_the_speech_and_are_held_briefly():
    paused = Segment(1, 9, "One two three. Four five six.", pauses=((4, 6.5),))
    timed = Segment(12, 20, "Now then", words=(Word(12, 13, "Now", 1), Word(19, 20, "then", 1)))

    assert read_srt(paused, timed) == [
        (1, 4.5, "One two three."),
        (6.5, 9.5, "Four five six."),
        (12, 13.5, "Now"),
        (19, 20, "then"),
    ]


@pytest.mark.parametrize(("speed", "expected_end"), [(20, 3), (16, 3.5)])
def test_fast_speech_is_held_into_the_silence_for_its_reading_time(speed, expected_end):
    text = "This sentence has just forty characters."

    assert read_srt(Segment(1, 2, text), duration_seconds=9, max_reading_speed=speed) == [(1, expected_end, text)]


def test_speakers_share_a_cue_only_while_they_overlap():
    segments = Segment(0, 3, "I was going to say this.", "1"), Segment(1, 3, "Let me finish.", "Ann")

    cues = read_srt(*segments, Segment(4, 6, "Sorry.", "1"), Segment(6, 8, "Fine.", "Ann"))

    assert [text for *_, text in cues] == [
        "Speaker 1: I was going to say this.\nAnn: Let me finish.",
        "Speaker 1: Sorry.",
        "Ann: Fine.",
    ]


@pytest.mark.parametrize("options", [{"max_line_length": 5}, {"max_line_count": 1.5}, {"max_reading_speed": "fast"}])
def test_an_invalid_limit_is_rejected(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        render(create_transcript(), "srt", **options)
