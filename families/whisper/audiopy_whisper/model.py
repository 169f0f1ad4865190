"""The weights: two convolutions before a transformer's encoder, and its decoder."""

import msgspec

from audiopy.backend import Backend, Tensor, Weights, ops
from audiopy.formats.json_file import read_json
from audiopy.languages import find_language
from audiopy.modules import CrossDecoderModule, EncoderStackModule, LinearModule, TransformerConfig
from audiopy.registry import ModelPackage
from audiopy_whisper.checkpoint import Config, read_weights
from audiopy_whisper.session import WhisperSession
from audiopy_whisper.tokens import Tokens


class _GenerationConfig(msgspec.Struct):
    alignment_heads: list[tuple[int, int]] | None = None
    suppress_tokens: list[int] | None = None
    language: str | None = None
    forced_decoder_ids: list[tuple[int, int | None]] | None = None

    def find_own_language(self, tokens: Tokens) -> str | None:
        """The code of the language that a fine-tuned checkpoint is always prompted with."""
        if self.language:
            return find_language(self.language.strip("<|>"), tokens.languages)
        # OpenAI's multilingual checkpoints force English in config.json, and many fine-tunes inherit that.
        forced_id = dict(self.forced_decoder_ids or ()).get(1)
        return next((code for code, token in tokens.languages.items() if token == forced_id and code != "en"), None)


class Network:
    def __init__(self, weights: Weights, config: Config) -> None:
        encoder, hidden_size = weights / "encoder", config.d_model
        self.conv1 = LinearModule(encoder / "conv1", 3 * config.num_mel_bins, hidden_size, bias=True)
        self.conv2 = LinearModule(encoder / "conv2", 3 * hidden_size, hidden_size, bias=True)
        sizes = config.encoder_ffn_dim, config.encoder_layers, config.encoder_attention_heads
        self.stack = EncoderStackModule(encoder, TransformerConfig(hidden_size, *sizes, config.max_source_positions))
        sizes = config.decoder_ffn_dim, config.decoder_layers, config.decoder_attention_heads
        decoder_config = TransformerConfig(hidden_size, *sizes, config.max_target_positions)
        self.decoder = CrossDecoderModule(weights / "decoder", decoder_config, config.vocab_size)

    def encode(self, features: Tensor) -> Tensor:
        x = ops.centered_conv(features, self.conv1, 1, ops.Activation.GELU)
        positions = x.graph.add_constant(self.stack.position_embeddings[: x.shape[0] // 2])
        return self.stack(ops.centered_conv(x, self.conv2, 2, ops.Activation.GELU, residual=positions))


class Whisper:
    variant = None

    def __init__(self, package: ModelPackage) -> None:
        self.config = config = read_json(package.files["config"], Config)
        generation = read_json(package.files["generation"], _GenerationConfig)
        self.tokens = Tokens(package.files["tokenizer"], config.vocab_size, generation.suppress_tokens or [])
        # The weights load while the tokenizer's thread builds its model.
        is_quantized = package.spec.options["precision"].default == "int8"
        self.network = Network(read_weights(package.files["weights"].parent, quantized=is_quantized), config)
        self.own_language = generation.find_own_language(self.tokens)
        # A pruned decoder, as in turbo and the distilled models, was trained again on transcription alone.
        self.can_translate = bool(self.tokens.languages) and config.decoder_layers >= config.encoder_layers

        layers, heads = range(config.decoder_layers), range(config.decoder_attention_heads)
        self.alignment_heads = generation.alignment_heads or []
        # A distilled model may carry its teacher's list. Without one, the later layers follow the speech best.
        if not (
            self.alignment_heads and all(layer in layers and head in heads for layer, head in self.alignment_heads)
        ):
            self.alignment_heads = [(layer, head) for layer in layers[len(layers) // 2 :] for head in heads]

    def describe(self) -> dict[str, object]:
        self.tokens.text.encode("")  # waits for the tokenizer, so that --inspect reports its errors
        return msgspec.structs.asdict(self.config) | {"languages": len(self.tokens.languages) or 1}

    def session(self, backend: Backend) -> WhisperSession:
        return WhisperSession(self, backend)
