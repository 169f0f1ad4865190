"""Runs a conformer encoder on length buckets, and caches the keys of its relative positions."""

from collections.abc import Callable

from audiopy.backend import Backend, State, Tensor, get_bucket_length, pad_to_bucket
from audiopy.formats.tensors import Floats
from audiopy.modules import ConformerEncoderModule

_BUCKET_FRAMES = 8  # the int8 GEMM pads to at least this multiple anyway
_MIN_FRAMES = 16  # with under 12 rows the GEMM computes in float, which is slower
_OFFSETS_PER_PASS = 32


class ConformerRunner:
    """Computes head(encoder(features)) on `backend`, for inputs of at most `max_frames` encoder frames.

    Each block has a table of position keys for the longest input. Its rows are computed, and become resident, when an
    input first needs them.
    """

    def __init__(
        self, encoder: ConformerEncoderModule, head: Callable[[Tensor], Tensor], max_frames: int, backend: Backend
    ) -> None:
        self._encoder, self._max_frames = encoder, max_frames
        bucket_frames = get_bucket_length(max(max_frames, _MIN_FRAMES), _BUCKET_FRAMES)
        self._max_offset = -(-bucket_frames // _OFFSETS_PER_PASS) * _OFFSETS_PER_PASS
        self._tables = tables = [State(2 * self._max_offset + 1, encoder.config.hidden_size) for _ in encoder.blocks]
        self._computed_offset = 0  # the tables hold range(-_computed_offset, _computed_offset)

        # The graph must not close over `self`, or only the garbage collector could free the runner.
        def encode(features: Tensor, length: Tensor) -> Tensor:
            return head(encoder(features, length, [table.get_tensor(features.graph) for table in tables]))

        self._encode, self._project_positions = backend.compile(encode), backend.compile(encoder.project_positions)

    def encode(self, features: Floats) -> Floats:
        """Return one row for each encoder frame of the (frames, n_mels) `features`."""
        factor = self._encoder.config.subsampling_factor
        frame_count = -(-len(features) // factor)
        if not 0 < frame_count <= self._max_frames:
            raise ValueError(f"{len(features)} feature frames do not give 1 to max_frames={self._max_frames} frames")
        while self._computed_offset < frame_count:
            self._extend_tables()
        return self._encode(*pad_to_bucket(features, factor * _BUCKET_FRAMES, factor * _MIN_FRAMES))[:frame_count]

    def _extend_tables(self) -> None:
        old, new = self._computed_offset, self._computed_offset + _OFFSETS_PER_PASS
        for offsets in (range(new - 1, old - 1, -1), range(-old - 1, -new - 1, -1)):
            all_keys = self._project_positions(self._encoder.embed_offsets(offsets))
            for table, keys in zip(self._tables, all_keys, strict=True):
                table.write(keys, self._max_offset - offsets.start)
        self._computed_offset = new
