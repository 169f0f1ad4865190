"""Decoder runners, token loops, logits processors, alignment and the diffusion solver."""

from audiopy.generation.alignment import align_tokens, find_attended_frames
from audiopy.generation.autoregressive import generate_tokens
from audiopy.generation.batch_layout import ForwardRequest, Prompt
from audiopy.generation.beam import search_beams
from audiopy.generation.conformer_runner import ConformerRunner
from audiopy.generation.ctc import decode_ctc
from audiopy.generation.diffusion import DpmSolver, Noise, create_gaussian_noise
from audiopy.generation.encoder_runner import EncoderRunner
from audiopy.generation.hotwords import create_hotword_processors
from audiopy.generation.outputs import ARGMAX, HIDDEN, LOGITS
from audiopy.generation.ranges import RangeLogitsProcessor
from audiopy.generation.request import Finish, GenerationRequest, Hypothesis
from audiopy.generation.runner import DecoderRunner
from audiopy.generation.sampling import LogitsProcessor, Sampler, create_nucleus_sampler, logsumexp
from audiopy.generation.stage_timer import StageTimer
from audiopy.generation.steps import Cancelled, Operation, Stage, Steps, run_steps, run_unbatched
from audiopy.generation.timed_token import TimedToken
from audiopy.generation.transducer import TransducerRunner

__all__ = [
    "ARGMAX",
    "HIDDEN",
    "LOGITS",
    "Cancelled",
    "ConformerRunner",
    "DecoderRunner",
    "DpmSolver",
    "EncoderRunner",
    "Finish",
    "ForwardRequest",
    "GenerationRequest",
    "Hypothesis",
    "LogitsProcessor",
    "Noise",
    "Operation",
    "Prompt",
    "RangeLogitsProcessor",
    "Sampler",
    "Stage",
    "StageTimer",
    "Steps",
    "TimedToken",
    "TransducerRunner",
    "align_tokens",
    "create_gaussian_noise",
    "create_hotword_processors",
    "create_nucleus_sampler",
    "decode_ctc",
    "find_attended_frames",
    "generate_tokens",
    "logsumexp",
    "run_steps",
    "run_unbatched",
    "search_beams",
]
