"""The encoder and decoder of a pre-norm transformer, under the tensor names of Hugging Face's encoder-decoders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from audiopy.backend import Backend, Tensor, Weights, ops
from audiopy.formats.tensors import I8_R
from audiopy.modules.attention_state import AttentionState
from audiopy.modules.linear import EmbeddingModule, LinearModule, bind_layer_norm


@dataclass(frozen=True)
class TransformerConfig:
    hidden_size: int
    intermediate_size: int
    layer_count: int
    head_count: int
    context_length: int

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.head_count


class _Attention:
    def __init__(self, layer: Weights, name: str, hidden_size: int) -> None:
        self.norm = bind_layer_norm(layer / f"{name}_layer_norm", hidden_size)
        weights = layer / name
        self.query, self.key, self.value, self.output = (
            LinearModule(weights / f"{part}_proj", hidden_size, hidden_size, bias=f"{part}_proj.bias" in weights)
            for part in ("q", "k", "v", "out")
        )
        self.is_quantized = self.key.weight.type is I8_R  # keys from such weights lose no more precision as int8

    def project_qkv(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.query, self.key, self.value, norm=self.norm)


class _Layer:
    def __init__(self, weights: Weights, config: TransformerConfig) -> None:
        self.attention = _Attention(weights, "self_attn", config.hidden_size)
        self.norm = bind_layer_norm(weights / "final_layer_norm", config.hidden_size)
        self.up = LinearModule(weights / "fc1", config.hidden_size, config.intermediate_size, bias=True)
        self.down = LinearModule(weights / "fc2", config.intermediate_size, config.hidden_size, bias=True)

    def apply_mlp(self, x: Tensor) -> Tensor:
        return ops.feed_forward(x, self.norm, self.up, self.down)


class _Stack:
    def __init__(self, weights: Weights, config: TransformerConfig) -> None:
        if (extra := f"layers.{config.layer_count}.fc1.weight") in weights:
            raise weights.create_error(extra, f"is unexpected: there are more layers than {config.layer_count}")
        self.config = config
        self.layers = [_Layer(weights / "layers" / index, config) for index in range(config.layer_count)]
        self.norm = bind_layer_norm(weights / "layer_norm", config.hidden_size)
        self.position_embeddings = weights.bind_floats(
            "embed_positions.weight", config.context_length, config.hidden_size
        )


class EncoderStackModule(_Stack):
    """Maps a whole sequence, to which the caller has added `position_embeddings`, to as many rows."""

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            attention = layer.attention
            qkv = attention.project_qkv(x)
            attended = ops.full_attention(qkv, self.config.head_count, quantized=attention.is_quantized)
            x = layer.apply_mlp(attention.output(attended, residual=x))
        return ops.normalize(x, self.norm)


class CrossDecoderModule(_Stack):
    """A causal decoder with learned positions and cross-attention. `lm_head` may have padding rows."""

    def __init__(self, weights: Weights, config: TransformerConfig, vocab_size: int) -> None:
        super().__init__(weights, config)
        self.vocab_size, self.context_length = vocab_size, config.context_length
        self.embedding = EmbeddingModule(weights / "embed_tokens", vocab_size, config.hidden_size)
        head_rows = max(vocab_size, weights.get_shape("head.weight", 2)[0])
        self.lm_head = LinearModule(weights / "head", config.hidden_size, head_rows)
        self.cross_attentions = [
            _Attention(weights / "layers" / index, "encoder_attn", config.hidden_size)
            for index in range(config.layer_count)
        ]

    def create_kv_cache(self, slot_count: int, capacity: int, backend: Backend) -> ops.KvCache:
        """An empty self-attention cache on `backend` for `slot_count` sequences of `capacity` positions."""
        config = self.config
        attention = ops.AttentionConfig(config.head_count, config.head_count, config.head_dim)
        return ops.KvCache(attention, config.layer_count, slot_count, capacity, backend)

    def create_cross_attention_cache(
        self, slot_count: int, frame_count: int, backend: Backend
    ) -> ops.CrossAttentionCache:
        """An empty cache on `backend` for `slot_count` encoder outputs of `frame_count` frames."""
        sizes = self.config.head_count, self.config.head_dim, self.config.layer_count, slot_count, frame_count
        return ops.CrossAttentionCache(*sizes, backend, quantized=self.cross_attentions[0].is_quantized)

    def store_cross_kv(self, encoder_output: Tensor, cache: ops.CrossAttentionCache, slot: Tensor) -> None:
        """Store every layer's keys and values for `encoder_output` in `slot` of `cache`."""
        for index, attention in enumerate(self.cross_attentions):
            ops.store_cross_kv(ops.linear(encoder_output, attention.key, attention.value), cache, index, slot)

    def embed_tokens(self, ids: Tensor, positions: Tensor) -> Tensor:
        """The sum of the embeddings of `ids` and of `positions`."""
        return self.embedding(ids) + ops.take_rows(ids.graph.add_constant(self.position_embeddings), positions)

    def __call__(self, x: Tensor, state: AttentionState, output_rows: Tensor) -> Tensor:
        """The final hidden states of the rows `output_rows` of `x`."""
        *_, (_, hidden) = self._forward_layers(x, state)
        return ops.normalize(ops.take_rows(hidden, output_rows), self.norm)

    def compute_alignment_scores(self, heads: Sequence[tuple[int, int]], ids: Tensor, state: AttentionState) -> Tensor:
        """The cross-attention scores of `ids` for each (layer, head) in `heads`, as (heads * ids, encoder frames)."""
        assert state.cross_attention
        cache, slots = state.cross_attention
        queries = [query for query, _ in self._forward_layers(self.embed_tokens(ids, state.positions), state)]
        scores = [ops.cross_attention_scores(queries[layer], cache, layer, slots, head) for layer, head in heads]
        return ops.concatenate(scores, axis=0)

    def _forward_layers(self, x: Tensor, state: AttentionState) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each layer's cross-attention queries and its output."""
        assert state.cross_attention
        cache, slots = state.cross_attention
        for index, (layer, cross) in enumerate(zip(self.layers, self.cross_attentions, strict=True)):
            x = layer.attention.output(state.apply_self_attention(layer.attention.project_qkv(x), index), residual=x)
            queries = cross.query(x, norm=cross.norm)
            x = layer.apply_mlp(cross.output(ops.cross_attention(queries, cache, index, slots), residual=x))
            yield queries, x
