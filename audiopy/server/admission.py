"""Limits the number of concurrent requests, and runs their blocking work on threads."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from threading import Event
from typing import Annotated, Any

from fastapi import Depends
from starlette.requests import ClientDisconnect, HTTPConnection, Request

from audiopy.server.errors import ApiError
from audiopy.server.metrics import ACTIVE_REQUESTS

_END_OF_ITEMS = object()


class RequestContext:
    """The resources and the cancellation event of an admitted request. Its work is cancelled when it ends."""

    def __init__(self, executor: Executor, resources: AsyncExitStack) -> None:
        self.cancel = Event()
        self.resources = resources  # those added before `iter_in_thread` stay open until the worker has stopped
        self._executor = executor
        self._items = asyncio.Queue[Any]()

    def cancel_on_disconnect(self, request: Request) -> None:
        """Set `cancel` when the client of `request` disconnects. Call this after the body has been read."""

        async def wait_for_disconnect() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            self.cancel.set()
            self._items.put_nowait(_END_OF_ITEMS)  # the worker may still be queued

        self.resources.callback(asyncio.create_task(wait_for_disconnect()).cancel)

    async def iter_in_thread[T](self, iterable: Iterable[T], executor: Executor | None = None) -> AsyncIterator[T]:
        """Consume `iterable` on `executor`, and yield its items. Buffering keeps a slow client from blocking it."""
        loop, items = asyncio.get_running_loop(), self._items

        def forward_items() -> None:
            for item in iterable:
                loop.call_soon_threadsafe(items.put_nowait, item)

        submitted = (executor or self._executor).submit(forward_items)
        finished = asyncio.wrap_future(submitted)
        finished.add_done_callback(lambda _: items.put_nowait(_END_OF_ITEMS))

        @self.resources.push_async_callback
        async def stop_worker() -> None:
            self.cancel.set()
            submitted.cancel()
            await asyncio.gather(finished, return_exceptions=True)

        while (item := await items.get()) is not _END_OF_ITEMS and not self.cancel.is_set():
            yield item
        if self.cancel.is_set():
            raise ClientDisconnect
        finished.result()


class RequestLimiter:
    """Admits at most `capacity` requests at a time."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._active_count = 0
        self._executor = ThreadPoolExecutor(capacity, "request")

    @property
    def is_full(self) -> bool:
        return self._active_count == self._capacity

    @asynccontextmanager
    async def admit_request(self) -> AsyncIterator[RequestContext]:
        """Yield a context for one request, or raise a 429 error if `capacity` requests are active."""
        if self.is_full:
            raise ApiError(f"the server is busy with {self._capacity} requests", status=429, code="rate_limit_exceeded")
        self._active_count += 1
        try:
            with ACTIVE_REQUESTS.track_inprogress():
                async with AsyncExitStack() as resources:
                    yield RequestContext(self._executor, resources)
        finally:
            self._active_count -= 1


async def _admit_connection(connection: HTTPConnection) -> AsyncIterator[RequestContext]:
    async with connection.app.state.limiter.admit_request() as context:
        yield context


AdmittedRequest = Annotated[RequestContext, Depends(_admit_connection)]
"""Acquired before the body is read, so that the limit also bounds the uploads on disk."""
