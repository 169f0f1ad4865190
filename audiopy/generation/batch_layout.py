"""Arranges the requests of one forward pass as the rows of a graph's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from audiopy.backend.tensor import Array
from audiopy.formats.tensors import Floats
from audiopy.generation.kv_slots import round_up_to_power_of_two
from audiopy.generation.outputs import Output

_MAX_UNPADDED_PROMPT_LENGTH = 8
_PROMPT_LENGTH_MULTIPLE = 32  # so that few lengths are traced


@dataclass(frozen=True, eq=False)
class Prompt:
    """Token `ids`. Those at the increasing `embedding_positions` are placeholders for the rows of `embeddings`."""

    ids: Sequence[int]
    embeddings: Floats | None = None
    embedding_positions: Sequence[int] = ()

    def __post_init__(self) -> None:
        row_count, positions = 0 if self.embeddings is None else len(self.embeddings), self.embedding_positions
        is_in_range = not len(positions) or 0 <= positions[0] <= positions[-1] < len(self.ids)
        if not len(self.ids) or row_count != len(positions) or not is_in_range:
            raise ValueError(
                f"a prompt needs ids, and a placeholder for each embedding: it has {len(self.ids)} ids, "
                f"{row_count} embeddings and {len(positions)} placeholders"
            )

    def slice_positions(self, start: int, stop: int) -> Prompt:
        """The part from the position `start` to `stop`."""
        positions = np.array(self.embedding_positions, np.int32)
        is_inside = (start <= positions) & (positions < stop)
        if self.embeddings is None or not is_inside.any():
            return Prompt(self.ids[start:stop])
        return Prompt(self.ids[start:stop], self.embeddings[is_inside], (positions[is_inside] - start).tolist())


class ForwardRequest(NamedTuple):
    """Appends `prompt` to the sequence in `slot`, and asks for the `output` of its last position."""

    slot: int
    prompt: Prompt
    output: Output


class BatchLayout(NamedTuple):
    """The token id, slot and position of each row of a pass."""

    ids: list[int]
    slots: list[int]
    positions: list[int]
    output_rows: list[int]  # the rows whose outputs the graph computes
    output_indices: Sequence[int]  # for each request, an index into `output_rows`
    embedding_inputs: tuple[Array, ...] = ()  # the rows to replace and their embeddings, if any


def concatenate_requests(requests: Sequence[ForwardRequest], lengths: Sequence[int], pad_to: int = 0) -> BatchLayout:
    """The rows of `requests` in order, after the `lengths` of their slots. Each is padded to `pad_to` rows."""
    ids: list[int] = []
    slots: list[int] = []
    positions: list[int] = []
    output_rows, embedding_rows, embeddings = [], [], []
    next_positions = list(lengths)
    for slot, prompt, _ in requests:
        row_count = max(len(prompt.ids), pad_to)
        if prompt.embeddings is not None and (embedding_count := len(prompt.embeddings)):
            # Padding repeats the last embedding.
            order = np.minimum(np.arange(max(embedding_count, pad_to)), embedding_count - 1)
            embedding_rows.append(len(ids) + np.array(prompt.embedding_positions, np.int32)[order])
            embeddings.append(prompt.embeddings[order])
        output_rows.append(len(ids) + len(prompt.ids) - 1)
        ids += [*prompt.ids, *[0] * (row_count - len(prompt.ids))]
        slots += [slot] * row_count
        positions += range(next_positions[slot], next_positions[slot] + row_count)
        next_positions[slot] += len(prompt.ids)
    embedding_inputs = (np.concatenate(embedding_rows), np.concatenate(embeddings)) if embeddings else ()
    return BatchLayout(ids, slots, positions, output_rows, range(len(requests)), embedding_inputs)


def pad_to_slots(requests: Sequence[ForwardRequest], lengths: Sequence[int], max_position: int) -> BatchLayout:
    """One row for each slot up to a power of two, for one-token `requests` in distinct slots.

    A device's graph then stays the same as sequences finish. A padding row is written just past its slot's end.
    """
    active_slots = [request.slot for request in requests]
    slots = list(range(round_up_to_power_of_two(max(active_slots) + 1)))
    ids = [0] * len(slots)
    for request in requests:
        ids[request.slot] = request.prompt.ids[0]
    positions = [min(lengths[slot], max_position) if slot < len(lengths) else 0 for slot in slots]
    return BatchLayout(ids, slots, positions, slots, active_slots)


def get_padded_length(requests: Sequence[ForwardRequest]) -> int:
    """The number of rows that each of `requests` takes in a prefill pass on a device."""
    length = max(len(request.prompt.ids) for request in requests)
    return length if length <= _MAX_UNPADDED_PROMPT_LENGTH else length + -length % _PROMPT_LENGTH_MULTIPLE
