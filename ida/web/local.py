"""A server that only this computer can reach, and that no other web page can use."""

import errno
import socket
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ida.console import Terminated
from ida.errors import SettingsError

_LOOPBACK = "127.0.0.1"
_OWN_NAMES = {_LOOPBACK, "localhost", "[::1]"}


class LocalOnly:
    """Middleware. Any page that the user visits can send requests to loopback, and under a name
    of its own that it points there, it could read the answers too."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        handler = JSONResponse({"detail": refusal}, 403) if refusal else self.app
        await handler(scope, receive, send)


def _refusal(headers: Headers) -> str | None:
    host = headers.get("host", "").lower()
    # Any port will do, since a tunnel may change it.
    name, _, port = host.rpartition(":")
    if (name if port.isdigit() else host) not in _OWN_NAMES:
        return f"This server answers only at {_LOOPBACK} or localhost. Use one of those names."
    own = f"http://{host}"
    # An <img> or a <script> of another page names no origin. A link to this server is harmless.
    embedded = (
        headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        and headers.get("sec-fetch-dest") != "document"
    )
    if headers.get("origin", own).lower() != own or embedded:
        return "This server takes no requests from other web pages. Open its own address."
    return None


def listen(port: int | None, usual: int) -> socket.socket:
    """A socket on loopback: at `port`, or else at the usual port, or at a free one if that is
    busy. Connections wait there until `serve` runs."""
    if port is not None and not 0 <= port < 2**16:
        raise SettingsError(f"{port} is no port. Give a number up to 65535, or leave --port out.")
    try:
        return socket.create_server((_LOOPBACK, usual if port is None else port), backlog=2048)
    except OSError as error:
        if port is None:
            return listen(0, usual)
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise SettingsError(
            f"Port {port} {cause}. Choose another, or leave --port out to get a free one."
        ) from None


def address(listening: socket.socket) -> str:
    return f"http://{_LOOPBACK}:{listening.getsockname()[1]}"


def serve(app: ASGIApp, listening: socket.socket, **options: Any) -> None:
    """Answer behind `LocalOnly` until interrupted. `options` are those of `uvicorn.Config`."""
    # asyncio sets this only on sockets that name their protocol; without it a reply waits 40 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    quiet: dict[str, Any] = {"log_level": "warning", "timeout_graceful_shutdown": 5, "ws": "none"}
    with suppress(KeyboardInterrupt, Terminated):
        uvicorn.Server(uvicorn.Config(LocalOnly(app), **quiet | options)).run([listening])
