"""The encoder of an encoder-decoder, and the cross-attention cache that it fills."""

import weakref
from collections.abc import Callable
from itertools import count

import numpy as np

from audiopy.backend import Backend, Tensor
from audiopy.formats.tensors import Floats
from audiopy.generation.kv_slots import round_up_to_power_of_two
from audiopy.modules import CrossDecoderModule


class EncoderRunner:
    """Encodes inputs into slots of `cache`, which grows with the slots in use.

    Args:
        encoder: Maps an input's features to `frame_count` encoder frames.
        frame_count: The length of the encoder's output.
        decoder: The decoder whose cross-attention keys and values are cached.
        backend: Runs the graph.
    """

    def __init__(
        self, encoder: Callable[[Tensor], Tensor], frame_count: int, decoder: CrossDecoderModule, backend: Backend
    ) -> None:
        self._encoder, self._decoder, self._backend = encoder, decoder, backend
        self.cache = decoder.create_cross_attention_cache(1, frame_count, backend)
        self._acquired: set[int] = set()
        self._sources: dict[int, weakref.ref[Floats]] = {}  # what each encoded slot was computed from
        self._compile_encoder()

    def acquire_slot(self, source: Floats) -> tuple[int, bool]:
        """A free slot for the array `source`, and whether it still holds that array's encoding, as for a retry."""
        cached = [slot for slot, ref in self._sources.items() if ref() is source and slot not in self._acquired]
        slot = cached[0] if cached else next(index for index in count() if index not in self._acquired)
        self._acquired.add(slot)
        if not cached:
            self._sources.pop(slot, None)
        return slot, bool(cached)

    def release_slot(self, slot: int) -> None:
        self._acquired.remove(slot)

    def encode(self, slot: int, source: Floats, features: Floats) -> None:
        """Store the encoding of `features`, which were computed from `source`, in the acquired `slot`."""
        if slot not in self._acquired:
            raise ValueError(f"encoder slot {slot} is not among the acquired slots {sorted(self._acquired)}")
        if slot >= self.cache.slot_count:
            self.cache = self.cache.resize(round_up_to_power_of_two(max(self._acquired) + 1), list(self._sources))
            self._compile_encoder()
        self._encode(features, np.array([slot], np.int32))
        self._sources[slot] = weakref.ref(source)

    def _compile_encoder(self) -> None:
        # The graph must not close over `self`, or only the garbage collector could free the runner.
        encoder, decoder, cache = self._encoder, self._decoder, self.cache

        def encode(features: Tensor, slot: Tensor) -> Tensor:
            decoder.store_cross_kv(encoder(features), cache, slot)
            return slot

        self._encode = self._backend.compile(encode)
