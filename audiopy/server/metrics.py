"""The Prometheus metrics."""

import time

from prometheus_client import Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ACTIVE_REQUESTS = Gauge("audiopy_jobs", "Requests and live sessions that are running or waiting")
AUDIO_SECONDS = Counter("audiopy_audio_seconds", "Audio transcribed or spoken", ["model"])
BATCH_SIZE = Histogram(
    "audiopy_batch_pieces", "Chunks of audio in a decoding step", ["model"], buckets=(1, 2, 4, 8, 16, 32)
)

_REQUESTS = Counter("audiopy_requests", "Finished HTTP requests", ["route", "status"])
_REQUEST_SECONDS = Histogram(
    "audiopy_request_seconds",
    "Time until the response is complete",
    ["route"],
    buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
)
_CLIENT_CLOSED_REQUEST = 499  # as nginx logs it


class MetricsMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, status = time.perf_counter(), _CLIENT_CLOSED_REQUEST

        async def send_message(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive, send_message)
        if scope["type"] == "http":
            route = getattr(scope.get("route"), "path", "other")  # the template, never a client-supplied path
            _REQUESTS.labels(route, status).inc()
            _REQUEST_SECONDS.labels(route).observe(time.perf_counter() - start_time)
