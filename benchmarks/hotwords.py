#!/usr/bin/env python3
"""Measures hotwords: the spoken terms that are recognized, false insertions, and word errors on other speech.

Every recording gets the same list of terms, so most of the list is not spoken in it.
"""

import argparse
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jiwer
import numpy as np
import soundfile
import soxr

import audiopy
from audiopy.evaluation.scoring import normalize_text
from recordings import generate_non_speech_signals
from report import Report
from speech_sets import SAMPLE_RATE, Clip, align_words, list_calls, list_english_clips

TELEPHONE_SAMPLE_RATE = 8000
SPOKEN_TERMS = (
    "Meadowcroft", "Montalais", "Boolooroo", "Andella", "Fitzooth", "Montfichet", "Stuteley", "Phaedrus", "Puttel",
    "Newberg", "Helstone", "Liddy", "Jamieson", "Innes", "Sintra", "Harper Valley", "Fossil Gas", "Forrest Ranch",
)  # fmt: skip
# Each resembles words in the recordings: "Concord", "Mary Smith", "chaos", "Polly", "tents", "branch", "Linda".
UNSPOKEN_TERMS = ("Conacher", "Merrismith", "Kaios", "Pauli", "Tenzing", "Brancusi", "Lindahl")
TERMS = (*SPOKEN_TERMS, *UNSPOKEN_TERMS)
CALL_NAMES = ("call-04a1020bb9bc4a45", "call-10161def7657450f", "call-8edb0f2db96e4b74")
OTHER_CLIP_STRIDE = 7
NON_SPEECH_SECONDS = 4

type Audio = tuple[np.ndarray, int]


def count_terms(word_sequences: Iterable[Sequence[str]]) -> int:
    """The number of occurrences of `TERMS` in `word_sequences`, which are normalized."""
    pattern = "|".join(re.escape(normalize_text(term, "en")) for term in TERMS)
    return sum(len(re.findall(rf"\b(?:{pattern})\b", " ".join(words))) for words in word_sequences)


def count_recognized_terms(alignment: jiwer.WordOutput) -> int:
    """The number of terms that the hypotheses of `alignment` have at the same position as its references."""
    return count_terms(
        reference[chunk.ref_start_idx : chunk.ref_end_idx]
        for reference, chunks in zip(alignment.references, alignment.alignments, strict=True)
        for chunk in chunks
        if chunk.type == "equal"
    )


def read_telephone_audio(clip: Clip) -> Audio:
    """`clip` at 8 kHz, as in a call."""
    samples, sample_rate = soundfile.read(clip.path, dtype="float32")
    return soxr.resample(samples, sample_rate, TELEPHONE_SAMPLE_RATE), TELEPHONE_SAMPLE_RATE


@dataclass(frozen=True)
class Benchmark:
    model: audiopy.Model
    term_clips: Sequence[Clip]
    calls: Sequence[Clip]
    other_clips: Sequence[Clip]

    @classmethod
    def create(cls, model: audiopy.Model) -> Benchmark:
        clips = list_english_clips()
        term_clips = [clip for clip in clips if count_terms([normalize_text(clip.text, "en").split()])]
        other_clips = [clip for clip in clips if clip not in term_clips][::OTHER_CLIP_STRIDE]
        return cls(model, term_clips, [call for call in list_calls() if call.path.stem in CALL_NAMES], other_clips)

    def measure_setting(self, options: audiopy.TranscribeOptions) -> list[object]:
        """The cells of a table row for `options`."""
        cells: list[object] = []
        false_count = 0
        for clips in (self.term_clips, self.calls, self.other_clips):
            texts = self._transcribe_all([read_telephone_audio(clip) for clip in clips], options)
            alignment = align_words([clip.text for clip in clips], texts)
            recognized_count = count_recognized_terms(alignment)
            false_count += count_terms(alignment.hypotheses) - recognized_count
            if spoken_count := count_terms(alignment.references):
                cells.append(f"{recognized_count} of {spoken_count}")
            cells.append(f"{100 * alignment.wer:.1f}")
        # The VAD would keep these signals from the model.
        signals = [signal[: NON_SPEECH_SECONDS * SAMPLE_RATE] for signal in generate_non_speech_signals().values()]
        texts = self._transcribe_all([(one, SAMPLE_RATE) for one in signals], options | {"audio_chunk_mode": "none"})
        return [*cells, false_count, f"{sum(map(bool, texts))} of {len(texts)}"]

    def _transcribe_all(self, recordings: Sequence[Audio], options: audiopy.TranscribeOptions) -> list[str]:
        return [transcript.text for transcript in self.model.transcribe_many(recordings, **options)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="whisper-base", help="a model's id or directory")
    parser.add_argument("--bias", type=float, nargs="+", default=[None], help="values of hotword_bias to compare")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    benchmark, report = Benchmark.create(audiopy.load(arguments.model, threads=arguments.threads)), Report()
    report.print_header(
        f"{arguments.model} with {len(TERMS)} terms, at 8 kHz",
        "Setting",
        f"Terms in {len(benchmark.term_clips)} clips",
        "WER %",
        f"Terms in {len(benchmark.calls)} calls",
        "WER %",
        f"WER % in {len(benchmark.other_clips)} clips without terms",
        "False terms",
        "Non-speech with text",
    )
    report.print_row("No hotwords", *benchmark.measure_setting({}))
    for bias in arguments.bias:
        setting = "Default bias" if bias is None else f"Bias {bias:g}"
        report.print_row(setting, *benchmark.measure_setting({"hotwords": TERMS, "hotword_bias": bias}))


if __name__ == "__main__":
    main()
