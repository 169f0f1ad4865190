"""Parakeet TDT in float64 NumPy, one clip at a time and without padding."""

import numpy as np

from audiopy.audio.mel import create_mel_filters
from numpy_ops import attend_relative, convolve, relu, sigmoid, silu, softmax, standardize, step_lstm_cell
from parakeet.tiny_checkpoint import BLANK_ID, DURATIONS, HIDDEN_SIZE, LAYER_COUNT, N_MELS


def extract_features(samples):
    signal = np.pad(np.convolve(np.float64(samples), [1, -0.97])[: len(samples)], 256)
    window = np.pad(np.sin(np.pi * np.arange(400) / 399) ** 2, 56)
    frames = np.array([signal[160 * index :][:512] * window for index in range(len(samples) // 160)])
    features = np.log(np.abs(np.fft.rfft(frames)) ** 2 @ create_mel_filters(16_000, 512, N_MELS).T + 2.0**-24)
    return (features - features.mean(axis=0)) / (features.std(axis=0, ddof=1) + 1e-5)


class NumpyParakeet:
    def __init__(self, tensors, *, scale_input=False):
        self.tensors = {name: np.float64(np.float32(tensor)) for name, tensor in tensors.items()}
        self.input_scale = HIDDEN_SIZE**0.5 if scale_input else 1

    def apply_linear(self, name, x):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def apply_conv(self, name, x, **options):
        return convolve(x, self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias"), **options)

    def apply_affine(self, name, x):
        return x * self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def subsample(self, features):
        layers = "encoder.subsampling.layers"
        x = relu(self.apply_conv(f"{layers}.0", features[:, :, None], stride=2, padding=1))
        for index in (2, 5):
            x = self.apply_conv(f"{layers}.{index}", x, stride=2, padding=1, groups=x.shape[-1])
            x = relu(self.apply_conv(f"{layers}.{index + 1}", x))
        return self.apply_linear("encoder.subsampling.linear", x.transpose(0, 2, 1).reshape(len(x), -1))

    def apply_feed_forward(self, name, x):
        return self.apply_linear(f"{name}.linear2", silu(self.apply_linear(f"{name}.linear1", x))) / 2

    def apply_attention(self, name, x):
        def get_position_keys(offsets):
            channels = np.arange(HIDDEN_SIZE)
            angles = offsets[:, None] / 10_000 ** (channels // 2 * 2 / HIDDEN_SIZE)
            return self.apply_linear(f"{name}.relative_k_proj", np.where(channels % 2, np.cos(angles), np.sin(angles)))

        qkv = (self.apply_linear(f"{name}.{part}_proj", x) for part in "qkv")
        biases = (self.tensors[f"{name}.bias_{part}"] for part in "uv")
        return self.apply_linear(f"{name}.o_proj", attend_relative(*qkv, get_position_keys, *biases))

    def apply_conv_module(self, name, x):
        values, gates = np.split(self.apply_conv(f"{name}.pointwise_conv1", x), 2, axis=1)
        x = self.apply_conv(f"{name}.depthwise_conv", values * sigmoid(gates), padding=4, groups=HIDDEN_SIZE)
        x = (x - self.tensors[f"{name}.norm.running_mean"]) / np.sqrt(self.tensors[f"{name}.norm.running_var"] + 1e-5)
        return self.apply_conv(f"{name}.pointwise_conv2", silu(self.apply_affine(f"{name}.norm", x)))

    def encode(self, features):
        x = self.subsample(features) * self.input_scale
        for block in (f"encoder.layers.{index}" for index in range(LAYER_COUNT)):
            for apply_module, name, norm_name in [
                (self.apply_feed_forward, "feed_forward1", "feed_forward1"),
                (self.apply_attention, "self_attn", "self_att"),
                (self.apply_conv_module, "conv", "conv"),
                (self.apply_feed_forward, "feed_forward2", "feed_forward2"),
            ]:
                x = x + apply_module(f"{block}.{name}", self.apply_affine(f"{block}.norm_{norm_name}", standardize(x)))
            x = self.apply_affine(f"{block}.norm_out", standardize(x))
        return self.apply_linear("encoder_projector", x)

    def predict(self, token, states):
        """Advance `states`, a list of each layer's hidden state and cell, in place."""
        x = self.tensors["decoder.embedding.weight"][token]
        for layer, (hidden, cell) in enumerate(states):
            gates = sum(
                self.tensors[f"decoder.lstm.weight_{part}_l{layer}"] @ operand
                + self.tensors[f"decoder.lstm.bias_{part}_l{layer}"]
                for part, operand in (("ih", x), ("hh", hidden))
            )
            x, _ = states[layer] = step_lstm_cell(gates, cell)
        return self.apply_linear("decoder.decoder_projector", x)

    def decode(self, frames):
        """Return the id, start, stop and probability of each token."""
        states, tokens, index = [(np.zeros(frames.shape[1]),) * 2] * 2, [], 0
        prediction = self.predict(BLANK_ID, states)
        while index < len(frames):
            logits = self.apply_linear("joint.head", relu(frames[index] + prediction))
            probabilities, duration = softmax(logits[: BLANK_ID + 1]), DURATIONS[logits[BLANK_ID + 1 :].argmax()]
            token = probabilities.argmax()
            if token == BLANK_ID or sum(start == index for _, start, _, _ in tokens) == 9:
                duration = duration or 1
            if token != BLANK_ID:
                tokens.append((token, index, index + duration, probabilities[token]))
                prediction = self.predict(token, states)
            index += duration
        return tokens
