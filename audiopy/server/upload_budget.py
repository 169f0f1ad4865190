"""Bounds the total size of the uploads that the server holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from audiopy.server.errors import ApiError


class UploadBudget:
    """Shares `max_bytes` among requests. Only the event loop's thread uses it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._reserved_bytes = 0

    @contextmanager
    def open_reservation(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that grows one request's reservation to a byte count, or raises a 429 error."""
        request_bytes = 0

        def reserve_bytes(byte_count: int) -> None:
            nonlocal request_bytes
            added_bytes = max(0, byte_count - request_bytes)
            if self._reserved_bytes + added_bytes > self._max_bytes:
                message = f"the server is busy: its uploads would total more than {self._max_bytes / 1e6:g} MB"
                raise ApiError(message, status=429, code="rate_limit_exceeded")
            self._reserved_bytes += added_bytes
            request_bytes += added_bytes

        try:
            yield reserve_bytes
        finally:
            self._reserved_bytes -= request_bytes
