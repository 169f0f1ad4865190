"""The roofline bounds of the VibeVoice models with 8-bit weights."""

from machine import PeakThroughput

_Q8_BYTES = 8.5 / 8

# (GB read, GMAC) of each component for one frame. The realtime model runs 5 steps and decodes each frame alone.
REALTIME_FRAME_COSTS = [(0.3209, 0.910), (0.1670, 0.404), (0.3030 * _Q8_BYTES, 0.303), (0.0405 * _Q8_BYTES, 1.513)]
# The 1.5B at 10 steps: both streams of its language model, the diffusion head, the decoder and the semantic encoder.
CLONING_FRAME_COSTS = [
    (1.310 * _Q8_BYTES, 2.62), (0.885 * _Q8_BYTES, 2.37), (0.606 * _Q8_BYTES, 0.606), (0.081 * _Q8_BYTES, 3.02),
]  # fmt: skip
# Microsoft's code in bfloat16, the fastest baseline, took 184.1 ms a frame on two Zen 5 cores with a bound of 12.8 ms.
BASELINE_ROOFLINE_RATIO = 184.1 / 12.8
_ASR_ENCODER_GMAC_PER_SECOND, _ASR_PREFILL_GMAC_PER_TOKEN, _ASR_DECODE_GB_PER_TOKEN = 27.0, 6.525, 7.070 * _Q8_BYTES


def compute_frame_roofline_ms(costs: list[tuple[float, float]], peak: PeakThroughput) -> float:
    return 1000 * sum(max(gb / peak.read_gb_per_s, gmac / peak.int8_gmac_per_s) for gb, gmac in costs)


def compute_asr_roofline_ms(
    peak: PeakThroughput, audio_seconds: float, prompt_tokens: float, generated_tokens: float
) -> dict[str, float]:
    """The bound of each stage."""
    return {
        "encoder": 1000 * _ASR_ENCODER_GMAC_PER_SECOND * audio_seconds / peak.int8_gmac_per_s,
        "prefill": 1000 * _ASR_PREFILL_GMAC_PER_TOKEN * prompt_tokens / peak.int8_gmac_per_s,
        "decode": 1000 * _ASR_DECODE_GB_PER_TOKEN * (generated_tokens - 1) / peak.read_gb_per_s,
    }
