"""The audio is sentences of 4.1 s, each padded with silence to 5 s."""

import numpy as np
import pytest

from asr_support import PI_SAMPLES, SAMPLE_RATE, FakeRecognizer
from audiopy.asr import find_gaps_between
from audiopy.audio import AudioChunk
from audiopy.generation import Finish
from audiopy.tasks import Gap, Segment, Word

SENTENCE = np.pad(PI_SAMPLES, (0, 5 * SAMPLE_RATE - len(PI_SAMPLES)))
TEXT = "three one four one five nine"


def build_timed_result(*segments, gaps=None, duration=0, **fields):
    segments = tuple(Segment(*segment) for segment in segments)
    gaps = tuple(find_gaps_between(segments, duration)) if gaps is None else tuple(Gap(*gap) for gap in gaps)
    return {"segments": segments, "finish": Finish.STOP, "language": "en", "gaps": gaps} | fields


def create_recognizer(*results):
    remaining = list(results)
    recognizer = FakeRecognizer(lambda *_: remaining.pop(0))
    recognizer.max_batch_size = 1
    return recognizer


def list_texts(transcript):
    return [segment.text for segment in transcript.segments]


@pytest.fixture
def only_sentence_pauses(monkeypatch):
    """The demo's speaker also pauses between digits, which fluent speech does not."""
    pauses = [(5 * index + 4, 5 * index + 5.1) for index in range(6)]

    def list_pauses(chunk):
        return [(start - chunk.start, end - chunk.start) for start, end in pauses if chunk.start < end <= chunk.end + 1]

    monkeypatch.setattr(AudioChunk, "pauses", property(list_pauses))


@pytest.mark.parametrize("skipped", range(3))
def test_skipped_speech_is_retried_in_the_same_language_however_quiet(skipped):
    segments = [
        (5 * index, 5 * index + 4, text)
        for index, text in enumerate([TEXT, "two seven one eight", "zero six four five"])
    ]
    first = build_timed_result(*segments[:skipped], *segments[skipped + 1 :], duration=15)
    recognizer = create_recognizer(first, build_timed_result((0, 5, segments[skipped][2])))

    transcript = recognizer.transcribe(*(SENTENCE / (100 if index == skipped else 1) for index in range(3)))

    assert list_texts(transcript) == [text for *_, text in segments]
    assert [segment.start for segment in transcript.segments] == pytest.approx([0.2, 5.2, 10.2], abs=1.3)
    assert [options["language"] for options in recognizer.options] == ["auto", "en"]


def test_a_silent_gap_is_not_retried():
    recognizer = create_recognizer(build_timed_result((0, 4, TEXT), duration=7))

    assert recognizer.transcribe(PI_SAMPLES, np.zeros(46_000, np.float32)).text == TEXT


@pytest.mark.usefixtures("only_sentence_pauses")
class TestIntervals:
    def test_several_gaps_of_one_segment_are_filled_between_the_right_words(self):
        gaps = [(0, 5, 0, 0), (9, 15, 0, 5), (19, 25, 0, 11)]
        retries = {0: "first", 1: "middle", 2: "last"}

        def get_result(duration, _):
            if duration > 20:
                return build_timed_result((0, 25, "Left, right"), gaps=gaps)
            return build_timed_result((0, 4, retries.pop(min(retries))))

        transcript = FakeRecognizer(get_result).transcribe(np.tile(SENTENCE, 5))

        assert list_texts(transcript) == ["first", "Left,", "middle", "right", "last"]

    @pytest.mark.parametrize("retry_text", ["Then it rained.", "下雨了"])
    def test_a_retry_is_kept_whole(self, retry_text):
        first = build_timed_result((0, 15, "We had rain. Snow, again."), gaps=[(4, 10, 0, 13)])

        transcript = create_recognizer(first, build_timed_result((0, 5, retry_text))).transcribe(np.tile(SENTENCE, 3))

        assert list_texts(transcript) == ["We had rain.", retry_text, "Snow, again."]

    @pytest.mark.parametrize(
        "part_texts",
        [
            ["We had rain.", "Rain, rain, go away.", "Snow, again."],
            ["We had", "Rain, rain, go away.", "Snow, again."],
            ["We had rain.", "In the morning,", "Snow, again."],
            ["We had rain.", "And then snow,", "again."],
        ],
        ids=["spoken twice", "spoken once", "only the letters repeat", "spoken once, before the text"],
    )
    def test_a_retry_that_repeats_the_text_beside_it_has_all_parts_transcribed_again(self, part_texts):
        first = build_timed_result((0, 15, "We had rain. Snow, again."), gaps=[(4, 10, 0, 13)])
        recognizer = create_recognizer(first, *(build_timed_result((0, 4, part_texts[index])) for index in (1, 0, 2)))

        assert list_texts(recognizer.transcribe(np.tile(SENTENCE, 3))) == part_texts
        assert recognizer.durations[1:] == pytest.approx([5.8, 4.15, 5.05])

    def test_a_gap_that_is_misplaced_within_a_repeated_sentence_adds_no_fragment(self):
        sentence = "He gazed about, perplexed, astonished."
        first = build_timed_result((0, 15, " ".join([sentence] * 3)), gaps=[(4, 10, 0, len(f"{sentence} He gazed "))])
        recognizer = create_recognizer(first, *[build_timed_result((0, 4, sentence))] * 3)

        assert recognizer.transcribe(np.tile(SENTENCE, 3)).text == " ".join([sentence] * 3)

    def test_a_word_that_is_located_in_the_pause_before_its_speech_is_not_doubled(self):
        first = build_timed_result((0, 7, "One two. California."), gaps=[(4.8, 7, 0, 20)])
        recognizer = create_recognizer(first, build_timed_result((0, 2, "Kalifornya.")))

        assert recognizer.transcribe(SENTENCE, PI_SAMPLES[: 2 * SAMPLE_RATE]).text == "One two. California."

    @pytest.mark.parametrize(
        ("gain", "avg_logprob", "is_used"), [(1, -0.9, True), (0.05, -0.5, True), (0.05, -0.9, False)]
    )
    def test_doubtful_text_for_faint_speech_is_reported_instead_of_used(self, gain, avg_logprob, is_used):
        first = build_timed_result((0, 15, "Left, right"), gaps=[(4, 10, 0, 5)])
        retry = {"segments": (Segment(0, 5, "middle", avg_logprob=avg_logprob),), "finish": Finish.STOP}
        middle = np.pad(PI_SAMPLES * gain, (0, len(SENTENCE) - len(PI_SAMPLES)))

        transcript = create_recognizer(first, retry).transcribe(SENTENCE, middle, SENTENCE)

        assert transcript.text == ("Left, middle right" if is_used else "Left, right")
        assert [(p.start, p.end, p.reason) for p in transcript.problems] == (
            [] if is_used else [(pytest.approx(4.15), pytest.approx(9.95), "unreliable_text")]
        )

    @pytest.mark.parametrize(
        ("gain", "is_doubtful", "is_used"), [(0.02, True, False), (0.02, False, True), (0.1, True, True)]
    )
    def test_very_faint_speech_is_used_only_if_it_is_clear(self, gain, is_doubtful, is_used):
        first = build_timed_result((0, 15, "Left, right"), gaps=[(4, 10, 0, 5)])
        retry = build_timed_result((0, 5, "middle"), is_doubtful=is_doubtful)

        transcript = create_recognizer(first, retry).transcribe(SENTENCE, SENTENCE * gain, SENTENCE)

        assert transcript.text == ("Left, middle right" if is_used else "Left, right")
        assert transcript.truncated != is_used

    def test_unreliable_text_for_skipped_speech_is_used_and_reported(self):
        def get_result(duration, _):
            if duration > 14:
                return build_timed_result((0, 15, "Left, right"), gaps=[(4, 10, 0, 5)])
            return build_timed_result((0, 5, "middle"), is_unreliable=True)

        transcript = FakeRecognizer(get_result).transcribe(np.tile(SENTENCE, 3))

        assert (transcript.text, [p.reason for p in transcript.problems]) == ("Left, middle right", ["unreliable_text"])

    def test_a_repeated_sentence_that_the_model_writes_once_is_recovered_each_time(self):
        def get_result(duration, _):
            end = duration - 1 - 5 * ((duration - 2) // 5)  # of the first sentence
            return build_timed_result((0, end, TEXT), gaps=[(end, duration, 0, len(TEXT))])

        transcript = (recognizer := FakeRecognizer(get_result)).transcribe(np.tile(SENTENCE, 6))

        assert (list_texts(transcript), transcript.problems) == ([TEXT] * 6, ())
        assert len(recognizer.durations) == 11

    def test_speech_that_the_last_retry_still_skips_is_a_problem(self, monkeypatch):
        monkeypatch.setattr("audiopy.asr.gaps._MAX_DEPTH", 2)
        words = (letter * 4 for letter in "abcdefghijklmnopqrstuvwxyz")
        recognizer = FakeRecognizer(lambda d, _: build_timed_result((0, 4, next(words)), gaps=[(4, max(d, 4), 0, 4)]))

        transcript = recognizer.transcribe(np.tile(SENTENCE, 6))

        assert {problem.reason for problem in transcript.problems} == {"no_text"}
        covered = (*transcript.segments, *transcript.problems)
        assert all(any(part.start < midpoint < part.end for part in covered) for midpoint in range(2, 30, 5))

    @pytest.mark.parametrize(
        ("retry_text", "expected"),
        [
            ("It was in 1967, they say.", "Before. It was in 1967, they say. After."),
            ("It was in 1967.", "Before. It was in 1967, yes. After."),
        ],
    )
    def test_a_gap_within_a_sentence_replaces_all_of_it_if_the_retry_has_more_text(self, retry_text, expected):
        gaps = [(4, 5, 0, 8), (6, 8, 0, 24), (9, 10, 0, 29)]
        first = build_timed_result((0, 15, "Before. It was in 1967, yes. After."), gaps=gaps)
        recognizer = create_recognizer(first, build_timed_result((0, 5, retry_text)))

        assert recognizer.transcribe(np.tile(SENTENCE, 3)).text == expected
        assert recognizer.durations[1] == pytest.approx(5.8)

    def test_a_short_gap_without_any_pause_is_not_retried(self):
        first = build_timed_result((0, 4, "In 1967 we left."), gaps=[(1, 3, 0, 8)])

        assert create_recognizer(first).transcribe(PI_SAMPLES).text == "In 1967 we left."

    def test_a_long_gap_without_any_pause_is_retried_in_halves(self):
        first = build_timed_result((0, 12, "We left."), gaps=[(1, 12, 0, 3)])
        halves = (build_timed_result((0, 4, text)) for text in ("We packed", "and left."))
        recognizer = create_recognizer(first, *halves)

        transcript = recognizer.transcribe(np.tile(PI_SAMPLES, 4))

        assert transcript.text == "We packed and left."
        assert sum(recognizer.durations[1:]) == pytest.approx(transcript.duration)

    def test_a_hallucinated_retry_is_dropped_and_its_speech_is_still_found(self):
        hallucination = "Thank you very much for watching, and I hope that you enjoyed it."
        first = build_timed_result((0, 15, TEXT), gaps=[(4, 15, 0, len(TEXT))])
        second = build_timed_result((0, 1, hallucination), gaps=[(0.5, 11, 0, len(hallucination))])
        recognizer = create_recognizer(first, second, build_timed_result((0, 9, "the rest")))

        assert list_texts(recognizer.transcribe(np.tile(SENTENCE, 3))) == [TEXT, "the rest"]

    def test_timed_words_stay_with_their_text_and_out_of_the_gap(self):
        words = (Word(0, 1, "We", 1), Word(1, 7, "ran.", 1), Word(7, 12, "Rain.", 1))
        first = build_timed_result((0, 12, "We ran. Rain.", None, words), gaps=[(4, 10, 0, 8)])

        transcript = create_recognizer(first, build_timed_result((1, 5, "Hide!"))).transcribe(np.tile(SENTENCE, 3))

        assert [[(word.start, word.end, word.text) for word in segment.words] for segment in transcript.segments] == [
            [(0, 1, "We"), (1, pytest.approx(4.15), "ran.")],
            [],
            [(pytest.approx(10.1), 12, "Rain.")],
        ]

    def test_a_retry_that_fails_is_a_problem(self):
        def get_result(duration, _):
            if duration > 14:
                return build_timed_result((0, 15, "Left, right"), gaps=[(4, 10, 0, 5)])
            return build_timed_result((0, 1, "on and on"), finish=Finish.TOKEN_LIMIT)

        transcript = FakeRecognizer(get_result).transcribe(np.tile(SENTENCE, 3))

        assert transcript.text == "Left, right"
        assert [(p.start, p.end, p.reason) for p in transcript.problems] == [
            (pytest.approx(4.15), pytest.approx(9.95), "token_limit")
        ]


@pytest.mark.parametrize("options", [{"loop_guard": False}, {"audio_chunk_mode": "none"}], ids=str)
def test_without_the_search_only_a_signaled_remainder_is_retried(options):
    first = build_timed_result((5, 10, TEXT), duration=15, stops_early=True)
    recognizer = create_recognizer(first, build_timed_result((0, 5, "the rest")))

    assert list_texts(recognizer.transcribe(np.tile(SENTENCE, 3), **options)) == [TEXT, "the rest"]
    assert recognizer.durations == pytest.approx([15, 5])
