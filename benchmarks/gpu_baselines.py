"""Times transformers' `generate` on random weights. gpu.py runs it in an interpreter with torch and diffusers.

It takes a JSON object of `time_model`'s arguments, and prints the milliseconds from samples in memory to the result.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

_SAMPLE_RATE, _HOP_LENGTH = 24_000, 3200

type Generate = Callable[[int, int], None]  # takes the batch size and the number of new tokens


def build_whisper(config: dict[str, Any], audio_seconds: float, prompt_tokens: int) -> Generate:
    model = transformers.AutoModelForSpeechSeq2Seq.from_config(
        transformers.WhisperConfig(**config), dtype=torch.float16
    )
    model.eval()
    extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
    samples = np.random.default_rng(0).standard_normal(round(audio_seconds * 16_000), np.float32)

    def generate_tokens(batch_size: int, token_count: int) -> None:
        inputs = extractor([samples] * batch_size, sampling_rate=16_000, return_tensors="pt", device=model.device)
        features = inputs.input_features.to(model.device, model.dtype)
        lengths = {"min_new_tokens": token_count, "max_new_tokens": token_count}
        model.generate(features, force_unique_generate_call=True, **lengths).cpu()

    return generate_tokens


def build_parakeet(config: dict[str, Any], audio_seconds: float, prompt_tokens: int) -> Generate:
    """Starts from features on the device, since transformers needs librosa to compute them."""
    model = transformers.ParakeetForTDT.from_pretrained(config["directory"], dtype=torch.bfloat16)
    model.to(torch.get_default_device())
    shape = round(audio_seconds * 100), model.config.encoder_config.num_mel_bins

    def generate_tokens(batch_size: int, token_count: int) -> None:
        features = torch.randn((batch_size, *shape), dtype=model.dtype, device=model.device)
        ids = model.generate(input_features=features, max_new_tokens=token_count).sequences.cpu()
        if ids.shape[1] < 0.95 * token_count:  # audiopy rounds the frame count of each chunk up
            raise RuntimeError(f"transformers generated {ids.shape[1]} tokens for token_count={token_count}")

    return generate_tokens


def build_recognizer(config: dict[str, Any], audio_seconds: float, prompt_tokens: int) -> Generate:
    model_config = transformers.VibeVoiceAsrConfig(text_config=config)
    model = transformers.VibeVoiceAsrForConditionalGeneration._from_config(model_config, dtype=torch.bfloat16).eval()

    def generate_tokens(batch_size: int, token_count: int) -> None:
        lengths = {"min_new_tokens": token_count, "max_new_tokens": token_count}
        model.generate(**_create_inputs(model, batch_size, audio_seconds, prompt_tokens), **lengths).cpu()

    return generate_tokens


def build_synthesizer(config: dict[str, Any], audio_seconds: float, prompt_tokens: int) -> Generate:
    model_config = transformers.VibeVoiceConfig(text_config=config)
    model = transformers.VibeVoiceForConditionalGeneration._from_config(model_config, dtype=torch.bfloat16).eval()
    other_markers = [model_config.audio_bos_token_id, model_config.audio_eos_token_id, model_config.eos_token_id]

    def generate_tokens(batch_size: int, token_count: int) -> None:
        inputs = _create_inputs(model, batch_size, audio_seconds, prompt_tokens)
        audio = model.generate(**inputs, max_new_tokens=token_count, guidance_scale=1.3, suppress_tokens=other_markers)
        if audio[0].cpu().numel() != token_count * _HOP_LENGTH:
            raise RuntimeError(f"transformers generated {audio[0].numel()} samples for token_count={token_count}")

    return generate_tokens


def _create_inputs(model: Any, batch_size: int, audio_seconds: float, prompt_tokens: int) -> dict[str, Any]:
    frame_count = int(audio_seconds * _SAMPLE_RATE) // _HOP_LENGTH
    ids = torch.ones((batch_size, prompt_tokens), dtype=torch.long, device=model.device)
    ids[:, 1 : 1 + frame_count] = model.config.audio_token_id
    samples = torch.randn((batch_size, 1, frame_count * _HOP_LENGTH), dtype=model.dtype, device=model.device)
    padding_mask = torch.ones_like(samples[:, 0], dtype=torch.long)
    return {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "input_values": samples,
        "padding_mask": padding_mask,
    }


def time_model(
    architecture: str,
    config: dict[str, Any],
    device: str,
    audio_seconds: float,
    prompt_tokens: int,
    token_count: int,
    batch_sizes: list[int],
    run_count: int,
) -> list[float]:
    """The fastest of `run_count` runs for each batch size, after a short warm-up run."""
    builders = {
        "whisper": build_whisper,
        "parakeet": build_parakeet,
        "recognizer": build_recognizer,
        "synthesizer": build_synthesizer,
    }
    with torch.device(device):
        generate = builders[architecture](config, audio_seconds, prompt_tokens)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def time_generation(batch_size: int, new_token_count: int) -> float:
        start = time.perf_counter()
        generate(batch_size, new_token_count)
        return 1000 * (time.perf_counter() - start)

    fastest = []
    for batch_size in batch_sizes:
        time_generation(batch_size, 2)
        fastest.append(min(time_generation(batch_size, token_count) for _ in range(run_count)))
    return fastest


if __name__ == "__main__":
    print(json.dumps(time_model(**json.loads(sys.argv[1]))))
