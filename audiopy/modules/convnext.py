"""The causal ConvNeXt encoder from a waveform to latent frames, and the matching decoder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from audiopy.backend import Tensor, Weights, ops
from audiopy.modules.linear import LinearModule, bind_norm


class StreamState:
    """The last input frames of each convolution in one stream."""

    def __init__(self) -> None:
        self._conv_states: dict[object, ops.ConvState] = {}

    def get_conv_state(self, layer: object, frame_count: int, channel_count: int) -> ops.ConvState:
        """Return the state of `layer`, created on first use with `frame_count` frames of `channel_count` channels."""
        if layer not in self._conv_states:
            self._conv_states[layer] = ops.ConvState(frame_count, channel_count)
        return self._conv_states[layer]

    def reset(self) -> None:
        """Clear every layer's state, to start a new stream."""
        for conv_state in self._conv_states.values():
            conv_state.reset()


Layer = Callable[[Tensor, StreamState], Tensor]


@dataclass(frozen=True)
class ConvNextConfig:
    """The hyperparameters other than channel counts and kernel sizes, which come from the tensor shapes."""

    strides: tuple[int, ...]
    depths: tuple[int, ...]
    eps: float
    activation: ops.Activation


class CausalConvModule:
    def __init__(self, weights: Weights, n_in: int, stride: int = 1) -> None:
        shape = weights.get_shape("weight", 3, 2)
        self.out_channels, self.stride = shape[0], stride
        kernel_size = math.prod(shape[1:]) // n_in
        if kernel_size < stride:
            raise weights.create_error(
                "weight", f"has shape {shape}: the kernel is too small for n_in={n_in} and stride={stride}"
            )
        expected_shape = (
            (self.out_channels, n_in, kernel_size) if len(shape) == 3 else (self.out_channels, kernel_size * n_in)
        )
        self.layer = ops.LinearWeights(
            ops.strip_kernel_padding(weights.bind_tensor("weight", expected_shape), stride),
            weights.bind_floats("bias", self.out_channels),
        )
        self.kernel_size = self.layer.columns // n_in

    def __call__(self, x: Tensor, state: StreamState) -> Tensor:
        return ops.causal_conv(
            x, self.layer, self.stride, state.get_conv_state(self, self.kernel_size - self.stride, x.shape[1])
        )


class TransposedConvModule:
    def __init__(self, weights: Weights, n_in: int, stride: int) -> None:
        self.out_channels, self.stride = weights.get_shape("bias", 1)[0], stride
        is_matrix = len(weights.get_shape("weight", 3, 2)) == 2
        expected_shape = (stride * self.out_channels, 2 * n_in) if is_matrix else (n_in, self.out_channels, 2 * stride)
        self.weight = weights.bind_tensor("weight", expected_shape)
        self.bias = weights.bind_floats("bias", self.out_channels)

    def __call__(self, x: Tensor, state: StreamState) -> Tensor:
        return ops.causal_conv_transposed(
            x, self.weight, self.bias, self.stride, state.get_conv_state(self, 1, x.shape[1])
        )


class ConvNextBlockModule:
    """x += gamma * depthwise(norm(x)), then x += ffn_gamma * linear2(activation(linear1(norm(x))))."""

    def __init__(self, weights: Weights, channel_count: int, config: ConvNextConfig) -> None:
        eps, self.activation = config.eps, config.activation
        depthwise = weights / "mixer.conv.conv.conv"
        kernel = depthwise.bind_floats("weight", channel_count, 1, depthwise.get_shape("weight", 3)[2])[:, 0].T
        kernel = kernel[kernel.any(axis=1).argmax() :]  # files pad kernels with leading zeros
        gamma = weights.bind_floats("gamma", channel_count)
        folded = np.ascontiguousarray(kernel * (gamma * weights.bind_floats("norm.weight", channel_count)))
        self.depthwise_conv = ops.DepthwiseConv(folded, gamma * depthwise.bind_floats("bias", channel_count), eps)

        intermediate_size = weights.get_shape("ffn.linear1.weight", 2)[0]
        self.norm = bind_norm(weights / "ffn_norm", channel_count, eps)
        self.up = LinearModule(weights / "ffn.linear1", channel_count, intermediate_size, bias=True)
        self.down = LinearModule(weights / "ffn.linear2", intermediate_size, channel_count, bias=True)
        self.ffn_gamma = weights.bind_floats("ffn_gamma", channel_count)

    def __call__(self, x: Tensor, state: StreamState) -> Tensor:
        conv_state = state.get_conv_state(self, len(self.depthwise_conv.weights) - 1, x.shape[1])
        return ops.convnext_block(
            x, self.depthwise_conv, self.norm, self.up, self.activation, self.down, self.ffn_gamma, conv_state
        )


class ConvNextEncoderModule:
    """Maps (samples, 1) to (samples / hop_length, latent_dim). A stage is a strided convolution and ConvNeXt blocks."""

    def __init__(self, weights: Weights, config: ConvNextConfig) -> None:
        self.hop_length = math.prod(config.strides)
        self.layers: list[Layer] = []
        self.steps_per_frame: list[int] = []  # the input time steps of each layer per latent frame
        self.channel_counts: list[int] = []
        channel_count, step_count = 1, self.hop_length
        for stage, (stride, depth) in enumerate(zip(config.strides, config.depths, strict=True)):
            downsample = CausalConvModule(weights / f"downsample_layers.{stage}.0.conv.conv", channel_count, stride)
            channel_count = downsample.out_channels
            self.layers += [downsample, *_create_blocks(weights, stage, channel_count, config)]
            self.steps_per_frame += [step_count, *[step_count // stride] * depth]
            step_count //= stride
            self.channel_counts.append(channel_count)
        head = CausalConvModule(weights / "head.conv.conv", channel_count)
        self.layers.append(head)
        self.latent_dim = head.out_channels


class ConvNextDecoderModule:
    """Maps (frames, latent_dim) to (frames * hop_length, 1). Every stage after the first starts by upsampling."""

    def __init__(self, weights: Weights, latent_dim: int, config: ConvNextConfig) -> None:
        self.layers: list[Layer] = []
        channel_count = latent_dim
        for stage, stride in enumerate(config.strides):
            input_conv: TransposedConvModule | CausalConvModule
            if stage:
                input_conv = TransposedConvModule(
                    weights / f"upsample_layers.{stage}.0.convtr.convtr", channel_count, stride
                )
            else:
                input_conv = CausalConvModule(weights / "upsample_layers.0.0.conv.conv", channel_count)
            channel_count = input_conv.out_channels
            self.layers += [input_conv, *_create_blocks(weights, stage, channel_count, config)]
        head = CausalConvModule(weights / "head.conv.conv", channel_count)
        if head.out_channels != 1:
            raise weights.create_error("head.conv.conv.weight", f"has {head.out_channels} output channels, expected 1")
        self.layers.append(head)


def _create_blocks(
    weights: Weights, stage: int, channel_count: int, config: ConvNextConfig
) -> list[ConvNextBlockModule]:
    depth = config.depths[stage]
    if (extra_name := f"stages.{stage}.{depth}.gamma") in weights:
        raise weights.create_error(extra_name, f"is unexpected: the stage should have {depth} blocks")
    return [ConvNextBlockModule(weights / "stages" / stage / index, channel_count, config) for index in range(depth)]


def run_layers(layers: Sequence[Layer], x: Tensor, state: StreamState) -> Tensor:
    """Apply `layers` to `x` in order, updating the stream's `state`."""
    for layer in layers:
        x = layer(x, state)
    return x
