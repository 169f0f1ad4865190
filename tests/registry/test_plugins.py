import re
from dataclasses import replace
from functools import partial

import pytest

from audiopy import Registry
from audiopy.generation import Finish, run_steps
from audiopy.registry import check_family
from audiopy.tasks import ChunkInput, PieceResult
from audiopy_vibeasr.model import VibeAsr
from install_support import run_shell, run_tutorial
from support import DIGITS, PI, PI_TEXT

FAMILIES = Registry.default().families


def test_the_tutorials_plugin_installs_and_prints_what_the_page_says(tmp_path):
    output, expected_output = run_tutorial("docs/adding-a-family.md", tmp_path)

    assert output.endswith("\n" + expected_output)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import no_such_module", "no_such_module"),
        ("raise SystemExit('needs a license')", "needs a license"),
        ("import audiopy\n@audiopy.hookimpl\ndef audiopy_families(): return [1 / 0]", "division by zero"),
        ("from audiopy_vibeasr import audiopy_families", "vibeasr is already declared"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_others_work(tmp_path, code, cause):
    dist_info = tmp_path / "site" / "broken-1.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[audiopy]\nbroken = broken_plugin\n")
    (tmp_path / "site" / "broken_plugin.py").write_text(code)

    result = run_shell(f"audiopy transcribe '{PI}' --model '{DIGITS}'", tmp_path)

    assert result.stdout == PI_TEXT + "\n"
    assert re.fullmatch(f"audiopy: warning: the plugin broken .*{cause}.*\n", result.stderr)


def test_the_built_in_families_pass_the_conformance_check(vibevoice):
    check_family(FAMILIES["vibeasr"], DIGITS, PI)
    check_family(FAMILIES["whisper"], "whisper-tiny", PI)
    check_family(FAMILIES["vibevoice"], vibevoice / "asr", PI, max_tokens=8, loop_guard=False)
    check_family(FAMILIES["vibevoice"], vibevoice / "tts", PI, max_tokens=4)


class SimpleRecognizer:
    """Wraps `session` in the simple protocol. `fault` takes a correct `recognize` function and its arguments."""

    tracks_speakers = False

    def __init__(self, session, fault):
        self.sample_rate, self.frame_samples = session.sample_rate, session.frame_samples
        self.most_samples, self.token_ids = session.max_samples, session.tokenize
        self.recognize = partial(fault, self._recognize_chunks)
        self._session = session

    def _recognize_chunks(self, chunks, options, rules=(), cancel=None, stopwatch=None):
        for index, samples in enumerate(chunks):
            if cancel and cancel.is_set():
                yield PieceResult(index, (), Finish.CANCELLED)
            else:
                steps = self._session.recognize_chunk(ChunkInput(samples, options, rules, cancel, stopwatch))
                yield replace(run_steps(steps), piece=index)


def drop_first_result(recognize, chunks, options, **keywords):
    return (result for result in recognize(chunks, options, **keywords) if result.piece)


def drop_later_results(recognize, chunks, options, **keywords):
    return recognize(chunks[:1], options, **keywords)


def ignore_cancel(recognize, chunks, options, **_):
    return recognize(chunks, options)


def reverse_later_chunks(recognize, chunks, options, **keywords):
    return recognize([chunk[::-1] if index else chunk for index, chunk in enumerate(chunks)], options, **keywords)


@pytest.mark.parametrize(
    ("fault", "invariant"),
    [
        (drop_first_result, "one PieceResult"),
        (drop_later_results, "one PieceResult"),
        (ignore_cancel, "cancel ends"),
        (reverse_later_chunks, "does not depend"),
    ],
)
def test_the_check_names_a_violated_invariant(monkeypatch, fault, invariant):
    create_session = VibeAsr.session
    monkeypatch.setattr(VibeAsr, "session", lambda *arguments: SimpleRecognizer(create_session(*arguments), fault))

    with pytest.raises(AssertionError, match=invariant):
        check_family(FAMILIES["vibeasr"], DIGITS, PI)


def test_the_check_rejects_a_probe_that_uses_only_file_names():
    with pytest.raises(AssertionError, match="content"):
        check_family(replace(FAMILIES["vibeasr"], probe=lambda path: "lm_weights"), DIGITS, PI)
