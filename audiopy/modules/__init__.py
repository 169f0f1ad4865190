"""Layers that families assemble.

A module binds its weights by name and shape when it is built, so a wrong file fails at load.
Calling it adds nodes to the graph that its input belongs to. All changing state is an argument.
"""

from audiopy.modules.attention_state import AttentionState
from audiopy.modules.conformer import ConformerConfig, ConformerEncoderModule
from audiopy.modules.convnext import (
    ConvNextConfig,
    ConvNextDecoderModule,
    ConvNextEncoderModule,
    StreamState,
    run_layers,
)
from audiopy.modules.encoder_stream import EncoderStreams
from audiopy.modules.linear import (
    ConnectorModule,
    EmbeddingModule,
    LinearModule,
    bind_batch_norm,
    bind_conv,
    bind_layer_norm,
    bind_norm,
)
from audiopy.modules.lstm import LstmModule
from audiopy.modules.qwen import QwenCausalDecoderModule, QwenConfig, QwenStackModule
from audiopy.modules.transducer import TransducerConfig, TransducerModule
from audiopy.modules.transformer import CrossDecoderModule, EncoderStackModule, TransformerConfig

__all__ = [
    "AttentionState",
    "ConformerConfig",
    "ConformerEncoderModule",
    "ConnectorModule",
    "ConvNextConfig",
    "ConvNextDecoderModule",
    "ConvNextEncoderModule",
    "CrossDecoderModule",
    "EmbeddingModule",
    "EncoderStackModule",
    "EncoderStreams",
    "LinearModule",
    "LstmModule",
    "QwenCausalDecoderModule",
    "QwenConfig",
    "QwenStackModule",
    "StreamState",
    "TransducerConfig",
    "TransducerModule",
    "TransformerConfig",
    "bind_batch_norm",
    "bind_conv",
    "bind_layer_norm",
    "bind_norm",
    "run_layers",
]
