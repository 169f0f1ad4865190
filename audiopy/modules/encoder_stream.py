"""Runs ConvNeXt encoders over a recording of any length in bounded memory."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np

from audiopy.backend import Backend, Tensor, ThreadPoolGroup, ops
from audiopy.formats.tensors import Floats
from audiopy.modules.convnext import ConvNextEncoderModule, StreamState, run_layers

# Early stages have many rows per frame and few weights, so they take a few frames at a time and stay in cache.
# Late stages have nearly all the weights, so each pass serves many frames.
_MAX_LATE_ROWS_PER_FRAME = 8
_EARLY_FRAMES = 12
_LATE_FRAMES = 96
# One or two threads need less work to divide, and their first recording then faults in a third of the memory.
_EARLY_FRAMES_ON_FEW_THREADS = 4
_DEVICE_FRAMES = 240  # 32 s, whose activations take about 1 GB
_DEVICE_FRAME_MULTIPLE = 16  # so that few lengths are traced

type Branch = tuple[ConvNextEncoderModule, Callable[[Tensor], Tensor]]
"""An encoder, and a projection of its latents that runs in the same graph."""


class EncoderStreams:
    """The encoders of `branches`, which have one hop length and take the same samples in parallel."""

    def __init__(self, branches: Sequence[Branch], backend: Backend) -> None:
        self._create_stream: Callable[[], _DeviceStream | _CpuStreams]
        if backend.context.device:
            self._create_stream = partial(_DeviceStream, branches, backend)
        else:
            self._create_stream = partial(_CpuStreams, branches, ThreadPoolGroup(backend, len(branches)))
        self._idle_streams = [self._create_stream()]

    def encode(self, samples: Floats) -> Generator[list[Floats]]:
        """Yield the frames of `samples` from each branch, one pass at a time.

        Each layer pads a last, partial frame with zeros. Recordings whose passes interleave have separate states.
        """
        stream = self._idle_streams.pop() if self._idle_streams else self._create_stream()
        try:
            yield from stream.encode(samples)
        finally:
            self._idle_streams.append(stream)


class _DeviceStream:
    """All branches in one graph, which takes a whole chunk in one launch."""

    def __init__(self, branches: Sequence[Branch], backend: Backend) -> None:
        self._hop_length = branches[0][0].hop_length
        self._state = state = StreamState()
        self._output_sizes = output_sizes = list[int]()

        def encode(x: Tensor) -> Tensor:
            outputs = [project(run_layers(encoder.layers, x, state)) for encoder, project in branches]
            output_sizes[:] = (output.shape[1] for output in outputs)
            return ops.concatenate(outputs, axis=1)

        self._encode = backend.compile(encode)
        self._encode.prepare(np.zeros((self._hop_length, 1), np.float32))  # uploads the weights

    def encode(self, samples: Floats) -> Iterator[list[Floats]]:
        self._state.reset()
        for start in range(0, len(samples), _DEVICE_FRAMES * self._hop_length):
            part = samples[start : start + _DEVICE_FRAMES * self._hop_length]
            frame_count, remainder = divmod(len(part), self._hop_length)
            # The encoders are causal, so padding changes no whole frame. A partial frame must come last.
            padding = 0 if remainder else -frame_count % _DEVICE_FRAME_MULTIPLE * self._hop_length
            rows = self._encode(np.pad(part, (0, padding))[:, None])[: frame_count + bool(remainder)]
            yield np.split(rows, np.cumsum(self._output_sizes[:-1], dtype=int), axis=1)


class _CpuStreams:
    """Each branch on its own backend of `group`."""

    def __init__(self, branches: Sequence[Branch], group: ThreadPoolGroup) -> None:
        self._group = group
        self._streams = [_CpuStream(*pair) for pair in zip(branches, group.backends, strict=True)]
        group.run([stream.prepare_graphs for stream in self._streams])

    def encode(self, samples: Floats) -> Iterator[list[Floats]]:
        passes = [stream.encode(samples).__next__ for stream in self._streams]
        with suppress(StopIteration):
            while True:
                yield self._group.run(passes)


class _CpuStream:
    """One branch's graphs and convolution states."""

    def __init__(self, branch: Branch, backend: Backend) -> None:
        encoder, project = branch
        self._hop_length = encoder.hop_length
        self._early_frames = _EARLY_FRAMES_ON_FEW_THREADS if backend.threads <= 2 else _EARLY_FRAMES
        self._state = state = StreamState()
        split = sum(row_count > _MAX_LATE_ROWS_PER_FRAME for row_count in encoder.steps_per_frame)
        self._run_early = backend.compile(lambda x: run_layers(encoder.layers[:split], x, state))
        self._run_late = backend.compile(lambda x: project(run_layers(encoder.layers[split:], x, state)))

    def prepare_graphs(self) -> None:
        """Trace the graphs and prepare their weights, so that the first recording does not wait for that."""
        early_shape = self._run_early.prepare(np.zeros((self._early_frames * self._hop_length, 1), np.float32))
        self._run_late.prepare(np.zeros(early_shape, np.float32))

    def encode(self, samples: Floats) -> Iterator[Floats]:
        self._state.reset()
        parts = self._split_samples(samples, _EARLY_FRAMES)
        # Passes have nearly equal lengths, since a short last one would cost as much as a full one.
        pass_count = -(-len(samples) // (_LATE_FRAMES * self._hop_length))
        for start, stop in pairwise(len(parts) * index // max(pass_count, 1) for index in range(pass_count + 1)):
            tiles = (tile for part in parts[start:stop] for tile in self._split_samples(part, self._early_frames))
            yield self._run_late(np.concatenate([self._run_early(tile.reshape(-1, 1)) for tile in tiles]))

    def _split_samples(self, samples: Floats, frame_count: int) -> list[Floats]:
        """A remainder of under two frames joins the last part. Alone, it would take a kernel with other rounding."""
        length = frame_count * self._hop_length
        return np.split(samples, range(length, len(samples) - 2 * self._hop_length + 1, length))
