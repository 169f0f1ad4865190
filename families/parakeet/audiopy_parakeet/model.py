"""The weights: a conformer encoder and a token-and-duration transducer."""

import msgspec

from audiopy.backend import Backend
from audiopy.formats.json_file import read_json
from audiopy.formats.sentencepiece import SentencePieceTokenizer
from audiopy.modules import ConformerConfig, ConformerEncoderModule, TransducerConfig, TransducerModule
from audiopy.registry import ModelPackage
from audiopy_parakeet.checkpoint import Config, read_weights
from audiopy_parakeet.session import ParakeetSession


class Parakeet:
    variant = None

    def __init__(self, package: ModelPackage) -> None:
        self.config = config = read_json(package.files["config"], Config)
        self.tokenizer = SentencePieceTokenizer(package.files["tokenizer"], config.vocab_size)
        is_quantized = package.spec.options["precision"].default == "int8"
        weights, encoder = read_weights(package.files["weights"].parent, quantized=is_quantized), config.encoder_config
        conformer_config = ConformerConfig(
            n_mels=encoder.num_mel_bins,
            hidden_size=encoder.hidden_size,
            intermediate_size=encoder.intermediate_size,
            layer_count=encoder.num_hidden_layers,
            head_count=encoder.num_attention_heads,
            kernel_size=encoder.conv_kernel_size,
            subsampling_channels=encoder.subsampling_conv_channels,
            subsampling_factor=encoder.subsampling_factor,
            scales_input=encoder.scale_input,
        )
        transducer_config = TransducerConfig(
            encoder_size=encoder.hidden_size,
            hidden_size=config.decoder_hidden_size,
            layer_count=config.num_decoder_layers,
            vocab_size=config.vocab_size,
            blank_id=config.blank_token_id,
            durations=config.durations,
            max_tokens_per_frame=config.max_symbols_per_step,
        )
        self.encoder = ConformerEncoderModule(weights / "encoder", conformer_config)
        self.transducer = TransducerModule(weights, transducer_config)

    def describe(self) -> dict[str, object]:
        settings = msgspec.structs.asdict(self.config)
        return msgspec.structs.asdict(settings.pop("encoder_config")) | settings

    def session(self, backend: Backend) -> ParakeetSession:
        return ParakeetSession(self, backend)
