"""Substitutes for the diarization models: tiny ONNX graphs, and a diarizer with predefined speakers."""

import numpy as np

import audiopy
from audiopy.tasks import Speaker
from support import DIGITS, resolve_package

_FLOAT, _INTEGERS = 1, 7  # ONNX's codes for a tensor's type and an attribute's


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_message(*fields):
    """The protobuf encoding of `fields`, each a number with an integer, a string or an encoded message."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += encode_varint(number << 3) + encode_varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += encode_varint(number << 3 | 2) + encode_varint(len(data)) + data
    return encoded


def encode_graph(input_name, output_name, steps):
    """An ONNX model that applies `steps` in turn: each an operator, its constant inputs and its attributes."""
    fields, names = [], [input_name, *(f"step{index}" for index in range(len(steps) - 1)), output_name]
    for index, (operator, constants, attributes) in enumerate(steps):
        node = [(1, names[index]), (2, names[index + 1]), (4, operator)]
        for array in map(np.float32, constants):
            node.append((1, name := f"constant{len(fields)}"))
            shape = ((1, size) for size in array.shape)
            fields.append((5, encode_message(*shape, (2, _FLOAT), (8, name), (9, array.tobytes()))))
        for key, values in attributes.items():
            node.append((5, encode_message((1, key), *((8, value) for value in values), (20, _INTEGERS))))
        fields.append((1, encode_message(*node)))
    tensor_type = encode_message((1, encode_message((1, _FLOAT))))
    fields += [
        (number, encode_message((1, name), (2, tensor_type))) for number, name in ((11, names[0]), (12, names[-1]))
    ]
    return encode_message((1, 7), (7, encode_message(*fields)), (8, encode_message((2, 13))))


def write_tiny_model(directory):
    """Write a segmentation model that takes any sound for one speaker, and an embedding model of the loudest bands."""
    weights = np.array([-2000, 2000, 0, 0, 0, 0, 0]).reshape(7, 1, 1), [10, 0, -99, -99, -99, -99, -99]
    segmentation = [
        ("Abs", [], {}),
        ("AveragePool", [], {"kernel_shape": [991], "strides": [270]}),
        ("Conv", weights, {}),
        ("Transpose", [], {"perm": [0, 2, 1]}),
        ("LogSoftmax", [], {}),
    ]
    embedding = [("Transpose", [], {"perm": [0, 2, 1]}), ("GlobalMaxPool", [], {}), ("Flatten", [], {})]
    directory.mkdir(exist_ok=True)
    (directory / "segmentation.onnx").write_bytes(encode_graph("input_values", "logits", segmentation))
    (directory / "embedding.onnx").write_bytes(encode_graph("x", "embedding", embedding))
    return directory


class FakeDiarizer:
    """Finds a speaker for each list of `intervals`, and gives the first voice to the last. It records its arguments."""

    sample_rate = 16_000

    def __init__(self, *intervals, on_block=lambda: None):
        self.intervals, self.on_block, self.calls = intervals, on_block, []

    def embed_voice(self, samples):
        return samples if samples.any() else None

    def find_speakers(self, blocks, speaker_count, voices):
        sample_count = 0
        for block in blocks:
            sample_count += len(block)
            self.on_block()
        self.calls.append((sample_count, speaker_count, {name: len(samples) for name, samples in voices.items()}))
        names = [None] * (len(self.intervals) - 1) + [next(iter(voices), None)]
        return [Speaker(*speaker) for speaker in zip(self.intervals, names, strict=False)]


def load_digits(diarizer):
    """The digits model, which has no word times, with `diarizer`."""
    package = resolve_package(DIGITS)
    weights = audiopy.Registry.default().families[package.spec.family].load(package)
    return audiopy.Model(package.spec, weights, threads=1, diarizer_loader=lambda name, threads: diarizer)
