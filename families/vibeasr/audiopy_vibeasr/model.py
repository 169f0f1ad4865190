"""The weights: two speech encoders with their connectors, and the decoder."""

from audiopy.backend import Backend, Weights, ops
from audiopy.modules import (
    ConnectorModule,
    ConvNextConfig,
    ConvNextEncoderModule,
    QwenCausalDecoderModule,
    QwenConfig,
)
from audiopy.registry import ModelPackage
from audiopy_vibeasr.files import DECODER, ENCODER, PRIVATE_TYPES, open_model_file
from audiopy_vibeasr.session import Branch, VibeAsrSession, read_chat_template

# The file's own keys for these mislead: its strides are reversed and its eps is not the one in use.
_STRIDES = (1, 2, 2, 4, 5, 5, 8)
_ENCODER_EPS = 1e-5
_PUBLISHED_DEPTHS = (3, 3, 3, 3, 3, 3, 8)


class VibeAsr:
    variant = None

    def __init__(self, package: ModelPackage) -> None:
        lm, vae = (open_model_file(package.files[role], role) for role in (DECODER, ENCODER))
        lm_weights, vae_weights = (Weights(file.path, file.tensors(PRIVATE_TYPES)) for file in (lm, vae))
        config = QwenConfig.from_gguf(lm, lm_weights)
        self.decoder = QwenCausalDecoderModule(lm_weights, config)

        self.branches: dict[str, Branch] = {}
        for name in ("acoustic", "semantic"):
            depths = vae.get_integers(f"vae.{name}.stage_depths", _PUBLISHED_DEPTHS)
            if len(depths) != len(_STRIDES):
                raise vae.create_error(f"the {name} encoder has {len(depths)} stages instead of {len(_STRIDES)}")
            encoder = ConvNextEncoderModule(
                vae_weights / name, ConvNextConfig(_STRIDES, depths, _ENCODER_EPS, ops.Activation.RELU)
            )
            connector = vae_weights / f"{name}_connector"
            if (hidden_size := connector.get_shape("fc2.weight", 2)[0]) != config.hidden_size:
                raise vae.create_error(
                    f"does not belong with {lm.path}: its hidden_size is {hidden_size}, not {config.hidden_size}"
                )
            self.branches[name] = Branch(
                encoder, ConnectorModule(connector, encoder.latent_dim, hidden_size, _ENCODER_EPS)
            )
        self.chat = read_chat_template(lm, config.vocab_size)
        self.unused_tensors = lm_weights.list_unbound() + vae_weights.list_unbound()

    def describe(self) -> dict[str, object]:
        description = self.decoder.config.describe() | {"first_special_id": self.chat.tokenizer.ordinary_token_count}
        for name, branch in self.branches.items():
            description[f"{name}.channels"] = ",".join(map(str, branch.encoder.channel_counts))
            description[f"{name}.latent"] = branch.encoder.latent_dim
        return description

    def session(self, backend: Backend) -> VibeAsrSession:
        return VibeAsrSession(list(self.branches.values()), self.decoder, self.chat, backend)
