"""The Qwen2 decoder, under GGUF's tensor names."""

import math
from dataclasses import dataclass

from audiopy.backend import Backend, Tensor, Weights, ops
from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.qwen import HfQwenConfig
from audiopy.modules.attention_state import AttentionState
from audiopy.modules.linear import EmbeddingModule, LinearModule, bind_norm


@dataclass(frozen=True)
class QwenConfig:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layer_count: int
    attention: ops.AttentionConfig
    eps: float
    context_length: int

    def describe(self) -> dict[str, object]:
        """The hyperparameters, under the keys that `--inspect` prints."""
        return {
            "layers": self.layer_count,
            "width": self.hidden_size,
            "feed_forward": self.intermediate_size,
            "vocabulary": self.vocab_size,
            "context_length": self.context_length,
            "heads": self.attention.head_count,
            "kv_heads": self.attention.kv_head_count,
        }

    @classmethod
    def from_config(cls, config: HfQwenConfig) -> QwenConfig:
        """From a Hugging Face `config`."""
        head_count = config.num_attention_heads
        attention = ops.AttentionConfig(
            head_count, config.num_key_value_heads, config.hidden_size // head_count, config.rope_theta
        )
        sizes = config.vocab_size, config.hidden_size, config.intermediate_size, config.num_hidden_layers
        return cls(*sizes, attention, config.rms_norm_eps, config.max_position_embeddings)

    @classmethod
    def from_gguf(cls, file: GgufFile, weights: Weights) -> QwenConfig:
        """From the keys of `file`. The vocabulary size defaults to that of the embedding in `weights`."""

        def read_positive(key: str, value_type: type[int] | type[float], default: int | None = None) -> float:
            value: float = file.get_value(f"qwen2.{key}", value_type, default)
            if not 0 < value < math.inf:
                raise file.create_error(f"the key qwen2.{key} has the impossible value {value}")
            return value

        def read_count(key: str, default: int | None = None) -> int:
            return int(read_positive(key, int, default))

        hidden_size, layer_count = read_count("embedding_length"), read_count("block_count")
        head_count, kv_head_count = read_count("attention.head_count"), read_count("attention.head_count_kv")
        head_dim = read_count("rope.dimension_count", hidden_size // head_count)
        if head_count % kv_head_count or head_dim % 2:
            raise file.create_error(f"{head_count} heads of size {head_dim} cannot share {kv_head_count} key heads")
        return cls(
            vocab_size=read_count("vocab_size", weights.get_shape("token_embd.weight", 2)[0]),
            hidden_size=hidden_size,
            intermediate_size=read_count("feed_forward_length"),
            layer_count=layer_count,
            attention=ops.AttentionConfig(head_count, kv_head_count, head_dim, read_positive("rope.freq_base", float)),
            eps=read_positive("attention.layer_norm_rms_epsilon", float),
            context_length=read_count("context_length"),
        )


class QwenLayerModule:
    def __init__(self, weights: Weights, config: QwenConfig) -> None:
        hidden_size, attention = config.hidden_size, config.attention
        query_size, kv_size = attention.head_count * attention.head_dim, attention.kv_head_count * attention.head_dim
        self.attention_norm = bind_norm(weights / "attn_norm", hidden_size, config.eps)
        self.query = LinearModule(weights / "attn_q", hidden_size, query_size, bias=True)
        self.key = LinearModule(weights / "attn_k", hidden_size, kv_size, bias=True)
        self.value = LinearModule(weights / "attn_v", hidden_size, kv_size, bias=True)
        self.output = LinearModule(weights / "attn_output", query_size, hidden_size)
        self.mlp_norm = bind_norm(weights / "ffn_norm", hidden_size, config.eps)
        self.gate = LinearModule(weights / "ffn_gate", hidden_size, config.intermediate_size)
        self.up = LinearModule(weights / "ffn_up", hidden_size, config.intermediate_size)
        self.down = LinearModule(weights / "ffn_down", config.intermediate_size, hidden_size)

    def __call__(self, x: Tensor, state: AttentionState, layer_index: int, output_rows: Tensor | None) -> Tensor:
        qkv = ops.linear(x, self.query, self.key, self.value, norm=self.attention_norm)
        attended = state.apply_self_attention(qkv, layer_index)
        if output_rows:
            x, attended = ops.take_rows(x, output_rows), ops.take_rows(attended, output_rows)
        x = self.output(attended, residual=x)
        hidden = ops.linear(x, self.gate, self.up, norm=self.mlp_norm, activation=ops.Activation.SWIGLU)
        return self.down(hidden, residual=x)


class QwenStackModule:
    """The decoder's layers. One forward pass serves prefill and decoding, since the cache is an argument."""

    def __init__(self, weights: Weights, config: QwenConfig, *, has_final_norm: bool = True) -> None:
        self.config, self.context_length = config, config.context_length
        if (extra := f"blk.{config.layer_count}.attn_norm.weight") in weights:
            raise weights.create_error(extra, f"is unexpected: there are more layers than {config.layer_count}")
        self.layers = [QwenLayerModule(weights / "blk" / index, config) for index in range(config.layer_count)]
        self.norm = bind_norm(weights / "output_norm", config.hidden_size, config.eps) if has_final_norm else None

    def create_kv_cache(self, slot_count: int, capacity: int, backend: Backend) -> ops.KvCache:
        """An empty cache on `backend` for `slot_count` sequences of `capacity` positions."""
        return ops.KvCache(self.config.attention, self.config.layer_count, slot_count, capacity, backend)

    def __call__(self, x: Tensor, state: AttentionState, output_rows: Tensor) -> Tensor:
        """The final hidden states of the rows `output_rows` of `x`. The other rows skip the last layer's MLP."""
        for index, layer in enumerate(self.layers):
            x = layer(x, state, index, output_rows if layer is self.layers[-1] else None)
        return ops.normalize(x, self.norm) if self.norm else x


class QwenCausalDecoderModule(QwenStackModule):
    """A stack with its embedding and its LM head, which is tied to the embedding unless `weights` have another."""

    def __init__(self, weights: Weights, config: QwenConfig, *, has_final_norm: bool = True) -> None:
        super().__init__(weights, config, has_final_norm=has_final_norm)
        self.vocab_size = config.vocab_size
        self.embedding = EmbeddingModule(weights / "token_embd", config.vocab_size, config.hidden_size)
        head_name = "output" if "output.weight" in weights else "token_embd"
        self.lm_head = LinearModule(weights / head_name, config.hidden_size, config.vocab_size)

    def embed_tokens(self, ids: Tensor, positions: Tensor) -> Tensor:
        """The embeddings of `ids`. Attention applies `positions`, by RoPE."""
        return self.embedding(ids)
