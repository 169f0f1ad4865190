"""Streaming responses."""

import json
from collections.abc import AsyncIterator, Mapping

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from audiopy.server.errors import to_api_error


async def prefetch_first_item[T](items: AsyncIterator[T]) -> AsyncIterator[T]:
    """Await the first of `items` and return an iterator over all, so that an early error still sets the status."""
    first = await anext(items, None)

    async def iter_all_items() -> AsyncIterator[T]:
        if first is not None:
            yield first
        async for item in items:
            yield item

    return iter_all_items()


async def create_sse_response(events: AsyncIterator[Mapping[str, object]]) -> StreamingResponse:
    """Return a response that sends `events` as server-sent events. An error after the first becomes an event."""
    prefetched = await prefetch_first_item(events)

    async def iter_messages() -> AsyncIterator[str]:
        try:
            async for event in prefetched:
                yield f"data: {json.dumps(event)}\n\n"
        except ClientDisconnect:
            return
        except Exception as error:
            yield f"data: {json.dumps({'type': 'error', 'error': to_api_error(error).fields})}\n\n"
        yield "data: [DONE]\n\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(iter_messages(), media_type="text/event-stream", headers=headers)
