import pytest

from audiopy.evaluation.scoring import (
    ErrorCounts,
    align_texts,
    get_longest_deletion,
    get_longest_insertion,
    iter_differences,
)


@pytest.mark.parametrize(
    ("language", "reference", "hypothesis", "expected"),
    [
        ("en", "MISTER GREY'S COLOUR IS TWENTY FIVE", "Mr. Grey's color is 25.", (5, 0, 0, 0)),
        ("en", "the cat sat on the mat", "A cat on the mat today.", (6, 1, 1, 1)),
        ("en", "It\u2019s\xa0late\0", "it is late", (3, 0, 0, 0)),
        ("de", "schön, um acht", "Schon um acht!", (3, 1, 0, 0)),
        ("de", "scho\N{COMBINING DIAERESIS}n", "schön", (1, 0, 0, 0)),
        ("hi", "किताब", "कातिब", (1, 1, 0, 0)),
        ("hi", "यह किताब है", "यह, किताब है।", (3, 0, 0, 0)),
        ("ko", "오늘 날씨", "오늘 날씨.", (2, 0, 0, 0)),
        ("ja", "今日は 晴れ", "今日は、雨。", (5, 1, 1, 0)),
        ("zh", "桥下 15 米", "桥下15米。", (5, 0, 0, 0)),
        ("und", "今日は晴れ", "今日は晴れ。", (5, 0, 0, 0)),
        ("und", "Привет, мир", "привет мир", (2, 0, 0, 0)),
        ("en", "two words", "", (2, 0, 2, 0)),
        ("en", "[noise]", "Thank you.", (0, 0, 0, 2)),
    ],
)
def test_errors_are_counted_by_the_rules_of_the_language(language, reference, hypothesis, expected):
    assert ErrorCounts.from_alignments([align_texts([reference], [hypothesis], language)]) == ErrorCounts(*expected)


def test_the_error_rate_of_several_files_is_weighted_by_their_lengths():
    alignments = [align_texts(["yes"], ["no"], "en"), align_texts(["red green blue"], ["red green blue"], "en")]

    assert ErrorCounts.from_alignments(alignments).error_rate == 0.25


def test_runs_of_errors_are_found():
    alignment = align_texts(["a b c d e f g h i j k"], ["a e f g h i x y j z"], "de")

    assert (get_longest_deletion(alignment), get_longest_insertion(alignment)) == (3, 2)
    assert list(iter_differences(alignment)) == [(["b", "c", "d"], []), ([], ["x", "y"]), (["k"], ["z"])]
