import json

import pytest

from audiopy import Segment
from audiopy.asr import parse_segments
from audiopy.tasks.transcript import join_texts

TEXTS = ['He said "no", twice.', "[Noise]", "a}]{ b\\c", "é\t🙂", '"Start": 3']
RECORDS = [
    {"Start": index, "End": index + 0.5, "Speaker": index % 2, "Content": text} for index, text in enumerate(TEXTS)
]
SEGMENTS = tuple(Segment(index, index + 0.5, text, str(index % 2)) for index, text in enumerate(TEXTS))


@pytest.mark.parametrize("template", ["{}", "```json\n{}\n```", "Here it is: {}"])
@pytest.mark.parametrize("dump_options", [{}, {"indent": 1, "ensure_ascii": False}])
def test_complete_json_is_parsed_into_segments(template, dump_options):
    assert parse_segments(template.format(json.dumps(RECORDS, **dump_options)), 9) == SEGMENTS


def test_json_truncated_at_any_offset_keeps_all_generated_text():
    completion = json.dumps(RECORDS, ensure_ascii=False)
    segments_by_length = [parse_segments(completion[:length], 9) for length in range(len(completion) + 1)]

    for segments in segments_by_length:
        assert all(
            actual.text == expected.text[: len(actual.text)]
            for actual, expected in zip(segments, SEGMENTS, strict=False)
        )
    assert segments_by_length[completion.index("twice")][0].text == 'He said "no",'
    assert [len(segments) for segments in segments_by_length] == sorted(map(len, segments_by_length))


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ('{"Start time": "1", "End time": 99, "Speaker ID": null, "Content": "a"}', [Segment(1, 9, "a")]),
        ('[{"End": 2, "Content": "a"}, {"End": NaN, "Content": "b"}]', [Segment(0, 2, "a"), Segment(2, 9, "b")]),
        ('[{"Content": "an "unescaped" quote"}]', [Segment(0, 9, 'an "unescaped" quote')]),
        ('[{"Content": "a", "Start": 1}, {"Content": "b", "Start": 2}]', [Segment(1, 9, "a"), Segment(2, 9, "b")]),
        ("Just words.", [Segment(0, 9, "Just words.")]),
        ("[]", []),
    ],
)
def test_irregular_json_loses_no_words(completion, expected):
    assert list(parse_segments(completion, 9)) == expected


def test_join_texts_inserts_spaces_according_to_the_script():
    assert join_texts(["One.", "", "Two", "你好。", "再见", "안녕", "하세요"]) == "One. Two 你好。再见 안녕 하세요"
