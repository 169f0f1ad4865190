import pytest

from audiopy import AudiopyError
from audiopy.evaluation.manifest import guess_language, read_manifest

ROWS = '{"audio": "de/a.wav", "text": "Grüße\u2028dir", "language": "German", "id": 1}', '{"audio": "/b.wav"}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("separator", ["\n", "\r\n", "\r", " \r\n\t\r\n"])
def test_byte_order_marks_line_endings_and_blank_lines_change_nothing(tmp_path, encoding, separator):
    (path := tmp_path / "manifest.jsonl").write_bytes(separator.join(ROWS).encode(encoding))

    assert [(entry.path, entry.text, entry.language) for entry in read_manifest(path)] == [
        (tmp_path / "de" / "a.wav", "Grüße\u2028dir", "de"),
        (tmp_path / "/b.wav", "", None),
    ]


@pytest.mark.parametrize(("language", "expected"), [("pt_BR", "pt"), ("ENG", "en"), ("zu-ZA", "zu"), ("", None)])
def test_languages_become_codes(tmp_path, language, expected):
    (path := tmp_path / "manifest.jsonl").write_text(f'{{"audio": "a.wav", "language": "{language}"}}')

    assert read_manifest(path)[0].language == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"a.wav,Hello", "JSON is malformed"),
        (b'{"audio_filepath": "a.wav"}', "missing required field `audio`"),
        (b'{"audio": "a.wav", "text": 7}', r"got `int` - at `\$.text`"),
        (b'{"audio": "a.wav", "language": "q9q9q"}', "the language 'q9q9q' is not"),
        ('{"audio": "é.wav"}'.encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_invalid_row_is_reported_with_its_line_number(tmp_path, line, cause):
    (path := tmp_path / "manifest.jsonl").write_bytes(b'{"audio": "a.wav"}\r\n\r\n' + line)

    with pytest.raises(AudiopyError, match=f"manifest.jsonl:3: .*{cause}"):
        read_manifest(path)


def test_references_without_a_language_are_english_only_if_nearly_all_letters_are_ascii():
    assert guess_language(["Good morning."] * 50 + ["A café."]) == "en"
    assert guess_language(["Guten Morgen.", "Schöne Grüße."]) == "und"
