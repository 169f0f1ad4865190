#!/usr/bin/env python3
"""Print the tokens that transformers decodes with a Parakeet TDT checkpoint, for the tests. Needs transformers."""

import argparse
import json
from itertools import accumulate
from pathlib import Path

import soundfile
from transformers import ParakeetFeatureExtractor, ParakeetForTDT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("clips", nargs="+", type=Path, help="mono, at 16 kHz")
    arguments = parser.parse_args()

    model = ParakeetForTDT.from_pretrained(arguments.repository)
    extract_features = ParakeetFeatureExtractor(feature_size=model.config.encoder_config.num_mel_bins)
    lines = []
    for path in arguments.clips:
        samples, sample_rate = soundfile.read(path, dtype="float32")
        inputs = extract_features(samples, sampling_rate=sample_rate, return_tensors="pt")
        output = model.generate(**inputs, return_dict_in_generate=True)
        ids, durations = output.sequences[0].tolist(), output.durations[0].tolist()
        steps = zip(ids, accumulate(durations, initial=0), durations, strict=False)
        tokens = [step for step in steps if step[0] != model.config.blank_token_id]
        lines.append(f'"{path.parent.name}/{path.name}":{json.dumps(tokens, separators=(",", ":"))}')
    print("{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    main()
