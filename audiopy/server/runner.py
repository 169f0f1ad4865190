"""Creates the listening socket, and runs uvicorn on it."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI

from audiopy.errors import OptionError
from audiopy.server.app import create_app
from audiopy.server.models import Catalog
from audiopy.server.security import is_loopback
from audiopy.server.settings import Settings

_MAX_MESSAGE_BYTES = 21 << 20  # 15 MiB of audio in base64, as OpenAI allows


def create_listener(host: str, port: int, settings: Settings) -> socket.socket:
    """Bind a socket to `host` and `port`. Call it before loading models, so that a bad address fails immediately.

    A `host` other than loopback requires `settings.api_key`.
    """
    if not is_loopback(host) and not settings.api_key:
        raise OptionError(f"other machines could reach {host!r}, so it needs an API key: set AUDIOPY_API_KEY")
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without it, each response is delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        # The access log is disabled because URLs may contain data that clients do not intend to be logged.
        super().__init__(
            uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, ws_max_size=_MAX_MESSAGE_BYTES)
        )
        self._realtime_sessions = app.state.realtime_sessions

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """End the realtime sessions first. uvicorn closes WebSockets immediately, which would lose their final text."""
        for server in self.servers:
            server.close()
        while self._realtime_sessions and not self.force_exit:
            for session in self._realtime_sessions:
                session.request_close()
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)


def create_server(catalog: Catalog, settings: Settings) -> uvicorn.Server:
    """Return a server for the models in `catalog`, configured by `settings`."""
    return _Server(create_app(catalog, settings))


def serve_catalog(listener: socket.socket, catalog: Catalog, settings: Settings) -> None:
    """Serve `catalog` on `listener` with `settings` until a signal arrives, then finish the accepted requests."""
    create_server(catalog, settings).run([listener])
