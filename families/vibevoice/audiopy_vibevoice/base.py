"""The base classes and the acoustic decoder that the three models share."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from audiopy.backend import Backend, Tensor
from audiopy.formats.tensors import Floats
from audiopy.modules import (
    ConnectorModule,
    ConvNextDecoderModule,
    ConvNextEncoderModule,
    QwenConfig,
    StreamState,
    run_layers,
)
from audiopy.tasks import Options
from audiopy_vibevoice.checkpoint import Checkpoint
from audiopy_vibevoice.diffusion_head import DiffusionHead

# A token of text takes one position, and its speech about three. Twice that allows for slow speakers.
POSITIONS_PER_TOKEN = 8
POSITIVE, NEGATIVE = 0, 1  # the guidance streams' slots, and their rows in a frame's conditions

_CONNECTOR_EPS = 1e-6


def iter_frame_budget(options: Options) -> Iterator[int]:
    """One item for each frame that `options` allow, across all parts of its text."""
    return iter(range(options["max_tokens"])) if options["max_tokens"] else count()


class VibeVoiceModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.variant = checkpoint.config.variant
        self.config = QwenConfig.from_config(checkpoint.config.decoder_config)
        self.acoustic = checkpoint.config.acoustic_tokenizer_config
        self.acoustic_connector = self._bind_connector("acoustic", self.acoustic.vae_dim)
        self.default_options = checkpoint.package.spec.for_variant(self.variant).resolve_options({})
        self.tokenizer = checkpoint.tokenizer

    def describe(self) -> dict[str, object]:
        types = sorted({tensor.type.name for tensor in self.checkpoint.weights.tensors.values()})
        return {"variant": self.variant, **self.config.describe(), "tensor_types": ",".join(types)}

    def _bind_connector(self, name: str, latent_dim: int) -> ConnectorModule:
        return ConnectorModule(
            self.checkpoint.weights / f"{name}_connector", latent_dim, self.config.hidden_size, _CONNECTOR_EPS
        )

    def _get_special_id(self, name: str) -> int:
        return self.tokenizer.get_special_id(f"<|{name}|>", self.config.vocab_size)


class AudioInputModel(VibeVoiceModel):
    """A model with both encoders."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        weights = checkpoint.weights
        self.acoustic_encoder = ConvNextEncoderModule(weights / "acoustic_encoder", self.acoustic.encoder)
        if self.acoustic_encoder.latent_dim != self.acoustic.vae_dim:
            raise weights.create_error(
                "acoustic_encoder.head.conv.conv.weight",
                f"has {self.acoustic_encoder.latent_dim} output channels, expected vae_dim={self.acoustic.vae_dim}",
            )
        self.semantic_encoder = ConvNextEncoderModule(weights / "semantic_encoder", checkpoint.config.semantic.encoder)
        self.semantic_connector = self._bind_connector("semantic", self.semantic_encoder.latent_dim)


class AcousticDecoder:
    """The diffusion head, and the decoder of the scaled latents that it makes."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        weights, config = checkpoint.weights, checkpoint.config
        acoustic = config.acoustic_tokenizer_config
        hidden_size = config.decoder_config.hidden_size
        self.head = DiffusionHead(
            weights / "prediction_head", hidden_size, acoustic.vae_dim, config.diffusion_head_config
        )
        self.decoder = ConvNextDecoderModule(weights / "acoustic_decoder", acoustic.vae_dim, acoustic.decoder)
        self.scaling, self.bias = (weights.bind_floats(f"speech_{name}_factor", 1) for name in ("scaling", "bias"))
        if not self.scaling:
            raise weights.create_error("speech_scaling_factor", "is zero")

    def scale_latents(self, raw: Floats) -> Floats:
        return (raw + self.bias) * self.scaling

    def decode(self, latents: Tensor, state: StreamState) -> Tensor:
        return run_layers(self.decoder.layers, latents * np.reciprocal(self.scaling) - self.bias, state)


class DecoderStream:
    """Latents to samples, continuing where the last call ended."""

    def __init__(self, acoustic_decoder: AcousticDecoder, backend: Backend) -> None:
        state = StreamState()
        self.reset = state.reset
        self._decode = backend.compile(lambda latents: acoustic_decoder.decode(latents, state))

    def decode(self, latents: Floats) -> Floats:
        return self._decode(latents).reshape(-1)
