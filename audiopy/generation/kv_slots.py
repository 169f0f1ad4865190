"""The slots of a KV cache, which grows with the sequences in use and shrinks after them."""

from collections.abc import Callable, Sequence
from itertools import count

from audiopy.backend import ops

_CAPACITY_BLOCK = 1024  # positions


def round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


class KvSlots:
    """Assigns each sequence a slot of `cache`. Resizing replaces `cache`, which invalidates the graphs that use it.

    Args:
        create_cache: Maps a slot count and a capacity to an empty cache.
        context_length: The maximum length of a sequence.
        min_capacity: The capacity for each slot to start with, and to return to when idle.
    """

    def __init__(self, create_cache: Callable[[int, int], ops.KvCache], context_length: int, min_capacity: int) -> None:
        self._context_length = context_length
        self.cache = create_cache(1, min(max(min_capacity, _CAPACITY_BLOCK), context_length))
        self._idle_capacity = self.cache.capacity
        self._acquired: set[int] = set()
        self.lengths = [0]  # by slot
        self._prefixes: list[list[int]] = [[]]  # the token ids that each slot starts with, kept after its release

    def acquire(self) -> int:
        """The lowest free slot. The cache grows only when the slot is first written."""
        slot = next(index for index in count() if index not in self._acquired)
        self._acquired.add(slot)
        if slot == len(self.lengths):
            self.lengths.append(0)
            self._prefixes.append([])
        self.lengths[slot] = len(self._prefixes[slot])
        return slot

    def release(self, slot: int) -> None:
        """Free `slot`. After the last release, a cache that long sequences have enlarged shrinks again."""
        self._acquired.remove(slot)
        self.truncate(slot, min(len(self._prefixes[slot]), self._idle_capacity - 1))
        if not self._acquired and self.cache.capacity > self._idle_capacity:
            self._resize(self._idle_capacity)

    def truncate(self, slot: int, length: int) -> None:
        """Drop the positions of `slot` from `length` on."""
        self.lengths[slot] = min(length, self.lengths[slot])
        del self._prefixes[slot][length:]

    def reserve(self, slot: int, length: int) -> None:
        """Grow the cache, if needed, so that `slot` holds `length` positions and one spare for a padding row."""
        if slot not in self._acquired or length > self._context_length:
            raise ValueError(
                f"KV cache slot {slot} cannot hold {length} positions: context_length={self._context_length}, "
                f"acquired slots={sorted(self._acquired)}"
            )
        capacity = self.cache.capacity
        if capacity <= length and capacity < self._context_length:
            capacity = max(length + 1, capacity * 3 // 2)  # geometric, so that copying takes linear time
            self._resize(min(capacity + -capacity % _CAPACITY_BLOCK, self._context_length))
        elif slot >= self.cache.slot_count:
            self._resize(capacity)

    def copy(self, source: int, destination: int, length: int) -> None:
        """Make the slot `destination` a copy of the first `length` positions of the slot `source`."""
        self.reserve(destination, length)
        if source != destination:
            self.cache.copy(source, destination, length)
        self.lengths[destination], self._prefixes[destination] = length, self._prefixes[source][:length]

    def reuse_prefix(self, slot: int, ids: Sequence[int]) -> None:
        """Start `slot` with the longest prefix of `ids` that any slot has cached."""
        shared = [_count_common_prefix(prefix, ids) for prefix in self._prefixes]
        source = slot if shared[slot] == max(shared) else shared.index(max(shared))
        self.copy(source, slot, shared[source])

    def set_prefix(self, slot: int, ids: Sequence[int]) -> None:
        """Record that `slot` starts with `ids`, for `reuse_prefix`."""
        self._prefixes[slot] = list(ids)

    def _resize(self, capacity: int) -> None:
        slot_count = round_up_to_power_of_two(max(self._acquired, default=0) + 1)
        del self.lengths[slot_count:], self._prefixes[slot_count:]
        self.cache = self.cache.resize(slot_count, capacity, self.lengths)


def _count_common_prefix(left: Sequence[int], right: Sequence[int]) -> int:
    mismatches = (index for index, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(mismatches, min(len(left), len(right)))
