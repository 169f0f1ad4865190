"""The FastConformer encoder, under the tensor names of Hugging Face's Parakeet."""

from dataclasses import dataclass

import numpy as np

from audiopy.backend import Tensor, Weight, Weights, ops
from audiopy.formats.tensors import Floats
from audiopy.modules.linear import LinearModule, bind_batch_norm, bind_conv, bind_layer_norm

_POSITION_BASE = 10_000


@dataclass(frozen=True)
class ConformerConfig:
    n_mels: int
    hidden_size: int
    intermediate_size: int
    layer_count: int
    head_count: int
    kernel_size: int  # of each block's depthwise convolution; odd
    subsampling_channels: int
    subsampling_factor: int  # a power of two
    scales_input: bool = False  # whether the subsampled frames are multiplied by sqrt(hidden_size)


def _bind_linear(weights: Weights, n_in: int, n_out: int) -> LinearModule:
    return LinearModule(weights, n_in, n_out, bias="bias" in weights)


class _Subsampling:
    """Convolves the features as a one-channel image of (time, mel), halving both sizes in each stage."""

    def __init__(self, weights: Weights, config: ConformerConfig) -> None:
        channels, layers, relu = config.subsampling_channels, weights / "layers", ops.Activation.RELU
        self.convs = [bind_conv(layers / 0, 1, channels, 3, 3, stride=2, padding=1, activation=relu)]
        for stage in range(1, config.subsampling_factor.bit_length() - 1):
            self.convs += [
                bind_conv(layers / (3 * stage - 1), channels, channels, 3, 3, groups=channels, stride=2, padding=1),
                bind_conv(layers / (3 * stage), channels, channels, 1, 1, activation=relu),
            ]
        bin_count = -(-config.n_mels // config.subsampling_factor)
        self.linear = _bind_linear(weights / "linear", channels * bin_count, config.hidden_size)

    def __call__(self, features: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        image = ops.convolve(features.reshape(*features.shape, 1), *self.convs, length=length)
        return self.linear(image.swapaxes(1, 2).reshape(image.shape[0], -1)), ops.get_conv_length(length, *self.convs)


class _FeedForward:
    def __init__(self, block: Weights, name: str, config: ConformerConfig) -> None:
        self.norm = bind_layer_norm(block / f"norm_{name}", config.hidden_size)
        self.up = _bind_linear(block / name / "linear1", config.hidden_size, config.intermediate_size)
        self.down = _bind_linear(block / name / "linear2", config.intermediate_size, config.hidden_size)
        self.gain = np.full(config.hidden_size, 0.5, np.float32)

    def __call__(self, x: Tensor) -> Tensor:
        hidden = self.up(x, norm=self.norm, activation=ops.Activation.SILU)
        return ops.linear(hidden, self.down, gain=self.gain, residual=x)


class _RelativeAttention:
    def __init__(self, block: Weights, config: ConformerConfig) -> None:
        weights, hidden_size = block / "self_attn", config.hidden_size
        self.norm = bind_layer_norm(block / "norm_self_att", hidden_size)
        *self.qkv, self.output, self.position_key = (
            _bind_linear(weights / f"{part}_proj", hidden_size, hidden_size)
            for part in ("q", "k", "v", "o", "relative_k")
        )
        self.content_bias, self.position_bias = (
            weights.bind_floats(name, config.head_count, hidden_size // config.head_count)
            for name in ("bias_u", "bias_v")
        )

    def __call__(self, x: Tensor, positions: Tensor, length: Tensor) -> Tensor:
        qkv = ops.linear(x, *self.qkv, norm=self.norm)
        attended = ops.relative_attention(qkv, positions, self.content_bias, self.position_bias, length)
        return self.output(attended, residual=x)


class _Convolution:
    def __init__(self, block: Weights, config: ConformerConfig) -> None:
        weights, width = block / "conv", config.hidden_size
        self.norm = bind_layer_norm(block / "norm_conv", width)
        (self.expand,) = bind_conv(weights / "pointwise_conv1", width, 2 * width, 1).matrices
        (self.project,) = bind_conv(weights / "pointwise_conv2", width, width, 1).matrices
        depthwise = bind_conv(weights / "depthwise_conv", width, width, config.kernel_size, groups=width)
        scale, shift = bind_batch_norm(weights / "norm", width)
        self.depthwise = ops.Conv(
            Weight.from_array(depthwise.weight.stored.to_floats() * scale[:, None, None]),
            shift if depthwise.bias is None else shift + scale * depthwise.bias,
            padding=config.kernel_size // 2,
            groups=width,
            activation=ops.Activation.SILU,
        )

    def __call__(self, x: Tensor, length: Tensor) -> Tensor:
        gated = ops.glu(ops.linear(x, self.expand, norm=self.norm))
        return ops.linear(ops.convolve(gated, self.depthwise, length=length), self.project, residual=x)


class _Block:
    def __init__(self, weights: Weights, config: ConformerConfig) -> None:
        self.feed_forward1 = _FeedForward(weights, "feed_forward1", config)
        self.attention = _RelativeAttention(weights, config)
        self.convolution = _Convolution(weights, config)
        self.feed_forward2 = _FeedForward(weights, "feed_forward2", config)
        self.norm = bind_layer_norm(weights / "norm_out", config.hidden_size)

    def __call__(self, x: Tensor, positions: Tensor, length: Tensor) -> Tensor:
        x = self.convolution(self.attention(self.feed_forward1(x), positions, length), length)
        return ops.normalize(self.feed_forward2(x), self.norm)


class ConformerEncoderModule:
    """Maps (frames, n_mels) features to (ceil(frames / subsampling_factor), hidden_size)."""

    def __init__(self, weights: Weights, config: ConformerConfig) -> None:
        if (extra := f"layers.{config.layer_count}.norm_out.weight") in weights:
            raise weights.create_error(extra, f"is unexpected: there are more layers than {config.layer_count}")
        self.config = config
        self.subsampling = _Subsampling(weights / "subsampling", config)
        self.blocks = [_Block(weights / "layers" / index, config) for index in range(config.layer_count)]

    def embed_offsets(self, offsets: range) -> Floats:
        """Return the sinusoidal embeddings of `offsets`, each a query's index minus a key's."""
        hidden_size = self.config.hidden_size
        angles = np.outer(offsets, _POSITION_BASE ** (-np.arange(0, hidden_size, 2) / hidden_size))
        return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(offsets), -1).astype(np.float32)

    def project_positions(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        """Return each block's keys for `embeddings`, from `embed_offsets`. They do not depend on the audio."""
        return tuple(block.attention.position_key(embeddings) for block in self.blocks)

    def __call__(self, features: Tensor, length: Tensor, positions: list[Tensor]) -> Tensor:
        """Encode the first `length` of `features`. `positions` has each block's table for `ops.relative_attention`."""
        x, length = self.subsampling(features, length)
        x *= self.config.hidden_size**0.5 if self.config.scales_input else 1
        for block, table in zip(self.blocks, positions, strict=True):
            x = block(x, table, length)
        return x
