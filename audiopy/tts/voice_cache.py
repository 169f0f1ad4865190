"""Keeps loaded voices, so that a request does not read and encode its voice again."""

import os
from collections.abc import Callable, Hashable, Sequence
from threading import Lock

from audiopy.audio import AudioSource

_MAX_ENTRIES = 16


class VoiceCache[Voice]:
    """A least-recently-used cache, which the sessions of one model share."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Voice] = {}
        self._lock = Lock()

    def get_or_load(self, sources: Sequence[AudioSource], load: Callable[[], Voice]) -> Voice:
        """The result of `load` for `sources`. It is cached if they are all regular files, until one of them changes."""
        key = tuple(map(_get_file_signature, sources))
        if None in key:
            return load()
        with self._lock:
            voice = self._entries.pop(key, None)
        voice = load() if voice is None else voice
        with self._lock:
            self._entries[key] = voice
            if len(self._entries) > _MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
        return voice


def _get_file_signature(source: AudioSource) -> Hashable:
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(source)):  # noqa: PTH113 (never raises)
        return None
    status = os.stat(source)  # noqa: PTH116
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
