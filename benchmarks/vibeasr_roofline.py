"""The roofline bound on the time of a vibeasr run, and upstream's recorded measurements."""

from dataclasses import dataclass

from machine import PeakThroughput

ENCODER_GMAC_PER_SECOND = 27.0
PREFILL_GMAC_PER_TOKEN = 1.31
DECODE_GB_PER_TOKEN = 0.46  # the ternary weights and a 4.5-bit LM head


def compute_roofline_ms(
    peak: PeakThroughput, audio_seconds: float, prompt_tokens: float, generated_tokens: float
) -> dict[str, float]:
    """The bound of each stage, and their sum as "wall"."""
    stages_ms = {
        "encoder": 1000 * ENCODER_GMAC_PER_SECOND * audio_seconds / peak.int8_gmac_per_s,
        "prefill": 1000 * PREFILL_GMAC_PER_TOKEN * prompt_tokens / peak.int8_gmac_per_s,
        "decode": 1000 * DECODE_GB_PER_TOKEN * (generated_tokens - 1) / peak.read_gb_per_s,
    }
    return {**stages_ms, "wall": sum(stages_ms.values())}


@dataclass(frozen=True)
class RecordedRun:
    audio_seconds: float
    prompt_tokens: int
    generated_tokens: int
    min_ms: dict[int, int]  # by thread count


# VibeASR.cpp 5cbce71 on two Zen 5 cores, with synthetic weights of the same hyperparameters.
_UPSTREAM_PEAKS = {1: PeakThroughput(527.6, 38.6), 2: PeakThroughput(1044.7, 67.2)}
_UPSTREAM_RUNS = [
    RecordedRun(3.505, 72, 13, {1: 3642, 2: 2076}),
    RecordedRun(14.225, 153, 50, {1: 14952, 2: 7628}),
    RecordedRun(30.0, 272, 100, {1: 38516, 2: 20698}),
]
RECORDED_SECONDS = [run.audio_seconds for run in _UPSTREAM_RUNS]


def get_upstream_roofline_ratio(audio_seconds: float, thread_count: int) -> float | None:
    """Upstream's time over its roofline bound, which is comparable across machines. None if it was not recorded."""
    for run in _UPSTREAM_RUNS:
        if run.audio_seconds == audio_seconds and thread_count in run.min_ms:
            bounds_ms = compute_roofline_ms(
                _UPSTREAM_PEAKS[thread_count], audio_seconds, run.prompt_tokens, run.generated_tokens
            )
            return run.min_ms[thread_count] / bounds_ms["wall"]
    return None
