"""The hyperparameters in Microsoft's config.json that tensor shapes do not determine."""

import math
from typing import Annotated, Literal

import msgspec

from audiopy.backend import ops
from audiopy.formats.qwen import Count, HfQwenConfig, Positive
from audiopy.modules import ConvNextConfig
from audiopy_vibevoice.probing import VARIANTS

SAMPLE_RATE = 24_000
LOUDNESS_DBFS = -25.0
HOP_LENGTH = 3200

Depths = Annotated[str, msgspec.Meta(pattern=r"^\d{1,2}(-\d{1,2})*$")]


class SpeechTokenizerConfig(msgspec.Struct, frozen=True):
    encoder_ratios: tuple[Count, ...]
    encoder_depths: Depths
    vae_dim: Count
    decoder_ratios: tuple[Count, ...] | None = None
    decoder_depths: Depths | None = None
    layernorm_eps: Positive = 1e-5
    fix_std: float = 0.5
    causal: bool = True
    disable_last_norm: bool = True

    def __post_init__(self) -> None:
        if not (self.causal and self.disable_last_norm):
            raise ValueError(
                "only causal speech tokenizers without a last norm are supported: "
                f"causal={self.causal}, disable_last_norm={self.disable_last_norm}"
            )
        for config in (self.encoder, self.decoder):
            if len(config.strides) != len(config.depths) or math.prod(config.strides) != HOP_LENGTH:
                raise ValueError(
                    f"a speech tokenizer needs one ratio between each two stages, with a product of {HOP_LENGTH}: "
                    f"ratios={config.strides[1:]!r:.80}, depths={config.depths!r:.80}"
                )

    @property
    def encoder(self) -> ConvNextConfig:
        return self._create_convnext_config(self.encoder_ratios[::-1], self.encoder_depths.split("-"))

    @property
    def decoder(self) -> ConvNextConfig:
        depths = self.decoder_depths.split("-") if self.decoder_depths else self.encoder_depths.split("-")[::-1]
        return self._create_convnext_config(self.decoder_ratios or self.encoder_ratios, depths)

    @property
    def noise_scale(self) -> float:
        return self.fix_std / 0.8

    def _create_convnext_config(self, ratios: tuple[int, ...], depths: list[str]) -> ConvNextConfig:
        return ConvNextConfig((1, *ratios), tuple(map(int, depths)), self.layernorm_eps, ops.Activation.GELU)


class DiffusionHeadConfig(msgspec.Struct, frozen=True):
    head_layers: Count = 4
    rms_norm_eps: Positive = 1e-5
    prediction_type: Literal["v_prediction"] = "v_prediction"
    ddpm_beta_schedule: Literal["cosine"] = "cosine"
    ddpm_num_steps: Literal[1000] = 1000


class Config(msgspec.Struct, frozen=True):
    architectures: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    decoder_config: HfQwenConfig
    acoustic_tokenizer_config: SpeechTokenizerConfig
    semantic_tokenizer_config: SpeechTokenizerConfig | None = None
    diffusion_head_config: DiffusionHeadConfig = DiffusionHeadConfig()
    tts_backbone_num_hidden_layers: int = 20

    def __post_init__(self) -> None:
        if self.architectures[0] not in VARIANTS:
            raise ValueError(f"the architecture {self.architectures[0]!r:.80} is not supported")
        if (
            self.variant == "realtime"
            and not 0 < self.tts_backbone_num_hidden_layers < self.decoder_config.num_hidden_layers
        ):
            raise ValueError(
                f"tts_backbone_num_hidden_layers={self.tts_backbone_num_hidden_layers} must leave layers for both "
                f"stacks: num_hidden_layers={self.decoder_config.num_hidden_layers}"
            )

    @property
    def variant(self) -> str:
        return VARIANTS[self.architectures[0]]

    @property
    def semantic(self) -> SpeechTokenizerConfig:
        return self.semantic_tokenizer_config or self.acoustic_tokenizer_config
