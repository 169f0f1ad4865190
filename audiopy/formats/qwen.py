"""The config and tensor names of Qwen2 in Hugging Face checkpoints."""

import re
from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 24)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]

_GGUF_MODULE_NAMES = {
    "embed_tokens": "token_embd", "norm": "output_norm",
    "input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
}  # fmt: skip
_TENSOR_NAME = re.compile(r"(?:layers\.(\d+)\.)?(.+)\.(weight|bias)")


class HfQwenConfig(msgspec.Struct, frozen=True):
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count
    max_position_embeddings: Count
    rms_norm_eps: Positive = 1e-6
    rope_theta: Positive = 1e6
    rope_scaling: None = None

    def __post_init__(self) -> None:
        head_count = self.num_attention_heads
        if head_count % self.num_key_value_heads or self.hidden_size % (2 * head_count):
            raise ValueError(
                f"the attention heads do not divide evenly: hidden_size={self.hidden_size}, "
                f"num_attention_heads={head_count}, num_key_value_heads={self.num_key_value_heads}"
            )


def to_gguf_name(name: str) -> str:
    """Return the GGUF name of the decoder tensor `name`. An unknown name is returned unchanged."""
    match = _TENSOR_NAME.fullmatch(name)
    if not match or match[2] not in _GGUF_MODULE_NAMES:
        return name
    return (f"blk.{match[1]}." if match[1] else "") + f"{_GGUF_MODULE_NAMES[match[2]]}.{match[3]}"
