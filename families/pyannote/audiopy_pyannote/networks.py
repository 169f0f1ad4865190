"""Runs the segmentation and embedding networks."""

from pathlib import Path

import numpy as np

from audiopy.backend.onnx import create_onnx_session
from audiopy.errors import ModelError
from audiopy.formats.tensors import Floats
from audiopy_pyannote.features import FRAMES_PER_SECOND, HOP_LENGTH, N_MELS

WINDOW_FRAMES = 10 * FRAMES_PER_SECOND
WINDOW_SAMPLES = WINDOW_FRAMES * HOP_LENGTH

_OUTPUT_COUNT, _CLASS_COUNT = 589, 7
_FIRST_OUTPUT_SAMPLE, _OUTPUT_STRIDE = 495, 270  # where the segmentation outputs are centered
_FRAME_CENTERS = (np.arange(WINDOW_FRAMES) + 0.5) * HOP_LENGTH
_OUTPUT_INDICES = (
    np.rint((_FRAME_CENTERS - _FIRST_OUTPUT_SAMPLE) / _OUTPUT_STRIDE).astype(int).clip(0, _OUTPUT_COUNT - 1)
)


class _Network:
    """The ONNX file at `path`. A trial run on zeros of `input_shape` shows that it can serve as the `role` model."""

    def __init__(self, path: Path, role: str, input_shape: tuple[int, ...]) -> None:
        try:
            self._session = create_onnx_session(path.read_bytes())
            self._input_name = self._session.get_inputs()[0].name
            self.output_shape = self(np.zeros(input_shape, np.float32)).shape
        except Exception as error:  # ONNX Runtime's errors have no common base
            cause = " ".join(str(error).split())[:300]
            raise ModelError(f"{path}: cannot be run as the {role} model ({cause})") from error

    def __call__(self, batch: Floats) -> Floats:
        output: Floats = self._session.run(None, {self._input_name: batch})[0]
        return output


class Networks:
    """Both run on their caller's thread, since their ops are too small to share."""

    def __init__(self, segmentation_path: Path, embedding_path: Path) -> None:
        self._segmentation = _Network(segmentation_path, "segmentation", (1, 1, WINDOW_SAMPLES))
        if (shape := self._segmentation.output_shape) != (expected := (1, _OUTPUT_COUNT, _CLASS_COUNT)):
            raise ModelError(f"{segmentation_path}: its output for 10 s has the shape {shape}, not {expected}")
        self._embedding = _Network(embedding_path, "embedding", (1, FRAMES_PER_SECOND, N_MELS))
        if len(shape := self._embedding.output_shape) != 2:
            raise ModelError(f"{embedding_path}: its output has the shape {shape}, not (batch, embedding size)")
        self.embedding_size = shape[1]

    def segment_windows(self, windows: Floats) -> Floats:
        """For (batch, WINDOW_SAMPLES) `windows`, the (batch, WINDOW_FRAMES, 7) probabilities of the speaker sets."""
        probabilities: Floats = np.exp(self._segmentation(windows[:, None]))[:, _OUTPUT_INDICES]
        return probabilities

    def embed_speech(self, log_mel: Floats) -> Floats:
        """The unit-length speaker embedding of `log_mel`."""
        embedding: Floats = self._embedding((log_mel - log_mel.mean(axis=0))[None])[0]
        return embedding / max(np.linalg.norm(embedding), np.float32(1e-12))
