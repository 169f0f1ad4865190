"""Bounds the number of texts that a shared model speaks at once."""

from concurrent.futures import Executor, ThreadPoolExecutor

_MAX_SHORT_TEXT_LENGTH = 400  # characters


class SpeechQueue:
    """Speaks texts one at a time, but with a separate thread for short ones, which then never wait for a long one."""

    def __init__(self) -> None:
        self._short, self._long = ThreadPoolExecutor(1, "speech"), ThreadPoolExecutor(1, "speech")

    def get_executor(self, text: str) -> Executor:
        """The executor on which to consume the speech stream of `text`."""
        return self._short if len(text) <= _MAX_SHORT_TEXT_LENGTH else self._long
