"""Diarizes a stream: segments and embeds it in windows of 10 s, and then clusters the embeddings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from itertools import batched, chain
from threading import Lock

import numpy as np

from audiopy.formats.tensors import Floats
from audiopy.tasks import Speaker
from audiopy_pyannote.assignment import assign_intervals
from audiopy_pyannote.clustering import Clusters, find_clusters, match_voices
from audiopy_pyannote.features import HOP_LENGTH, SAMPLE_RATE, split_into_frames
from audiopy_pyannote.networks import WINDOW_FRAMES, WINDOW_SAMPLES, Networks
from audiopy_pyannote.utterances import Utterance, build_utterance, find_spans

type _Window = tuple[Floats, slice]

_WINDOWS_PER_THREAD, _MAX_BATCH_WINDOWS = 4, 16  # in a batch, the LSTM takes about half as long for each window


class PyannoteSession:
    sample_rate = SAMPLE_RATE

    def __init__(self, networks: Networks, threads: int) -> None:
        self._networks, self._threads = networks, threads
        self._batch_size = min(_WINDOWS_PER_THREAD * threads, _MAX_BATCH_WINDOWS)
        self._lock = Lock()  # concurrent calls take turns by the batch, which bounds the threads and the memory

    def embed_voice(self, samples: Floats) -> Floats | None:
        utterances = [utterance for utterance in self._iter_utterances([samples]) if utterance.embedded_frames]
        return find_clusters(utterances, None)[0].rows[0] if utterances else None

    def find_speakers(
        self, blocks: Iterable[Floats], speaker_count: int | None, voices: Mapping[str, Floats], /
    ) -> list[Speaker]:
        if not (utterances := list(self._iter_utterances(blocks))):
            return []
        speakers, background = find_clusters(utterances, speaker_count)
        intervals = assign_intervals(utterances, speakers, background)
        matches = match_voices(speakers, Clusters(np.array([*voices.values()]))) if voices else {}
        names = {speaker_index: list(voices)[voice_index] for speaker_index, voice_index in matches.items()}
        return [Speaker(own, names.get(index)) for index, own in enumerate(intervals) if own]

    def _iter_utterances(self, blocks: Iterable[Floats]) -> Iterator[Utterance]:
        """Each thread segments its part of a batch, and the embeddings follow in the same queue."""
        with ThreadPoolExecutor(self._threads) as pool:
            for batch in batched(enumerate(_split_into_windows(blocks)), self._batch_size, strict=False):
                groups = batched(batch, -(-len(batch) // self._threads), strict=False)
                with self._lock:
                    futures = list(chain.from_iterable(pool.map(partial(self._segment_group, pool), groups)))
                    utterances = [future.result() for future in futures]
                yield from utterances

    def _segment_group(self, pool: Executor, group: Sequence[tuple[int, _Window]]) -> list[Future[Utterance]]:
        """Segment the windows of `group`, each with its index, and submit their utterances to `pool`."""
        outputs, futures = self._networks.segment_windows(np.stack([samples for _, (samples, _) in group])), []
        for (index, (samples, new_frames)), probabilities in zip(group, outputs, strict=True):
            frames = split_into_frames(samples)[new_frames]
            futures += [
                pool.submit(build_utterance, self._networks, span, frames, index * WINDOW_FRAMES)
                for span in find_spans(probabilities[new_frames])
            ]
        return futures


def _split_into_windows(blocks: Iterable[Floats]) -> Iterator[_Window]:
    """Yield the windows of `blocks`, each with its frames that no earlier one has.

    The last window ends with the audio, or is padded with zeros if it is the only one.
    """
    previous, pending, pending_count = np.empty(0, np.float32), [np.empty(0, np.float32)], 0
    for block in blocks:
        pending.append(block)
        if (pending_count := pending_count + len(block)) >= WINDOW_SAMPLES:
            *windows, rest = np.split(np.concatenate(pending), range(WINDOW_SAMPLES, pending_count + 1, WINDOW_SAMPLES))
            yield from ((window, slice(None)) for window in windows)
            previous, pending, pending_count = windows[-1], [rest], len(rest)
    if frame_count := pending_count // HOP_LENGTH:
        samples = np.concatenate([previous, *pending])[: len(previous) + frame_count * HOP_LENGTH][-WINDOW_SAMPLES:]
        stop = len(samples) // HOP_LENGTH
        yield np.pad(samples, (0, WINDOW_SAMPLES - len(samples))), slice(stop - frame_count, stop)
