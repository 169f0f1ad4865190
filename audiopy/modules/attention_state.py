"""The caches that a decoder's forward pass uses, and each row's indices into them."""

from typing import NamedTuple

from audiopy.backend import Tensor, ops


class AttentionState(NamedTuple):
    kv_cache: ops.KvCache
    cells: Tensor
    positions: Tensor
    cross_attention: tuple[ops.CrossAttentionCache, Tensor] | None = None  # with the slot that each row attends to

    def apply_self_attention(self, qkv: Tensor, layer: int) -> Tensor:
        """Causal self-attention of `layer`, on rows of queries, keys and values side by side."""
        return ops.attention(qkv, self.kv_cache, layer, self.cells, self.positions)
