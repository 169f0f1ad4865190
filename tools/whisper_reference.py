#!/usr/bin/env python3
"""Write what transformers computes for a Whisper checkpoint on a clip, for the tests. Needs torch and transformers."""

import argparse

import numpy as np
import soundfile
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

LOGIT_STRIDE, FRAME_STRIDE = 23, 7  # keeps the file small


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("clip", help="mono, at 16 kHz")
    parser.add_argument("out", help="an .npz file")
    arguments = parser.parse_args()

    pcm, sample_rate = soundfile.read(arguments.clip, dtype="int16")
    features = WhisperProcessor.from_pretrained(arguments.repository)(
        pcm / np.float32(32768), sampling_rate=sample_rate, return_tensors="pt"
    ).input_features
    model = WhisperForConditionalGeneration.from_pretrained(arguments.repository, dtype=torch.float32)
    generated = model.generate(features, language="en", return_timestamps=True, force_unique_generate_call=True)
    with torch.no_grad():
        logits = model(features, decoder_input_ids=generated).logits[0].numpy()
    np.savez_compressed(
        arguments.out,
        pcm=pcm,
        ids=generated[0].numpy(),
        features=features[0].numpy().T[::FRAME_STRIDE],
        logits=logits[:, ::LOGIT_STRIDE],
        best=logits.argmax(axis=1),
    )


if __name__ == "__main__":
    main()
