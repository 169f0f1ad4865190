"""Middleware that authorizes requests, limits their size and idle time, and converts exceptions to error responses."""

import asyncio
import hmac
import ipaddress
import re
from collections.abc import Awaitable, Callable

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from audiopy.server.errors import ApiError, to_api_error
from audiopy.server.settings import Settings
from audiopy.server.upload_budget import UploadBudget

_UNAUTHENTICATED_PATHS = re.compile(r"/|/health|/page/.*")
_UPLOAD_PATHS = ("/v1/audio/transcriptions", "/v1/audio/translations")
_MAX_NON_UPLOAD_BYTES = 1_000_000


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost"."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class SecurityMiddleware:
    """Wraps `app` with the API key, origin, body size and idle timeout checks that `settings` configures."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._upload_budget = UploadBudget(settings.max_total_upload_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response_started = False

        async def send_message(message: Message) -> None:
            nonlocal response_started
            response_started = True
            await self._await_transfer(send(message))

        try:
            headers = Headers(scope=scope)
            self._authorize_request(headers, scope["path"])
            with self._upload_budget.open_reservation() as reserve_bytes:
                if scope["type"] == "http":
                    receive = self._limit_request_body(receive, headers, scope["path"], reserve_bytes)
                await self._app(scope, receive, send_message)
        except ClientDisconnect:
            pass
        except (Exception, asyncio.CancelledError) as error:
            api_error = to_api_error(error)
            # If the response has started, drop the connection so that the client cannot mistake it for complete.
            if not response_started:
                await api_error.build_response()(scope, receive, send)

    def _authorize_request(self, headers: Headers, path: str) -> None:
        api_key, host = self._settings.api_key, headers.get("host", "").lower()
        # Prevent DNS rebinding: another site can resolve its own name to this machine and so become same-origin.
        if not api_key and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            raise ApiError(
                "without an API key, this server accepts only localhost as the Host header",
                status=403,
                code="invalid_host",
            )
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            raise ApiError("pages of other sites cannot call this server", status=403, code="invalid_origin")
        if api_key and not _UNAUTHENTICATED_PATHS.fullmatch(path):
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), api_key.encode()):
                raise ApiError("the API key is missing or wrong", status=401, code="invalid_api_key")

    def _limit_request_body(
        self, receive: Receive, headers: Headers, path: str, reserve_bytes: Callable[[int], None]
    ) -> Receive:
        max_bytes = self._settings.max_upload_bytes if path in _UPLOAD_PATHS else _MAX_NON_UPLOAD_BYTES
        received_bytes, is_complete = 0, False

        def check_size(byte_count: int) -> None:
            if byte_count > max_bytes:
                raise ApiError(
                    f"the request is larger than {max_bytes / 1e6:g} MB", status=413, code="request_too_large"
                )
            if path in _UPLOAD_PATHS:
                reserve_bytes(byte_count)

        async def receive_message() -> Message:
            nonlocal received_bytes, is_complete
            if is_complete:  # only a disconnect message can follow
                return await receive()
            message = await self._await_transfer(receive())
            received_bytes += len(message.get("body", b""))
            is_complete = not message.get("more_body")
            check_size(received_bytes)
            return message

        check_size(int(headers.get("content-length", 0)))
        return receive_message

    async def _await_transfer[T](self, transfer: Awaitable[T]) -> T:
        """Await `transfer`, and raise a 408 error if it exceeds the idle timeout."""
        timeout_seconds = self._settings.idle_timeout_seconds
        try:
            async with asyncio.timeout(timeout_seconds):
                return await transfer
        except TimeoutError as error:
            raise ApiError(
                f"the request timed out: no data was transferred for {timeout_seconds:g} s", status=408, code="timeout"
            ) from error
