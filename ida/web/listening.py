"""Opening a port, and answering on it until the process is told to end."""

import errno
import signal
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from ida.errors import SettingsError
from ida.web.access import Holder, LocalOnly, SecretOnly

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    return host in (LOOPBACK, "localhost", "::1")


def listen(port: int | None, usual: int, host: str = LOOPBACK) -> socket.socket:
    """A socket at `port`, or else at the usual port, or at a free one if that is busy.
    Connections wait there until `serve` runs."""
    if port is not None and not 0 <= port < 2**16:
        raise SettingsError(f"{port} is no port. Give a number up to 65535, or leave --port out.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        place = host, usual if port is None else port
        return socket.create_server(place, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None)
        if code not in (errno.EADDRINUSE, errno.EACCES):
            raise SettingsError(
                f"--host '{host}' is no address of this computer. Give one of its own, or 0.0.0.0 "
                "for all of them."
            ) from None
        if port is None:
            return listen(0, usual, host)
        cause = "is in use" if code == errno.EADDRINUSE else "is not open to this user"
        raise SettingsError(
            f"Port {port} {cause}. Choose another, or leave --port out to get a free one."
        ) from None


def address(listening: socket.socket) -> str:
    """Where it listens on every address, this has the computer's name."""
    host, port = listening.getsockname()[:2]
    if ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: ASGIApp, listening: socket.socket, holder: Holder | None, **options: Any) -> None:
    """Without a `holder` of secrets, for this computer alone. `options` are `uvicorn.Config`'s."""
    assert holder or is_loopback(listening.getsockname()[0])
    # asyncio sets this only on sockets that name their protocol; without it a reply waits 40 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    quiet: dict[str, Any] = {"log_level": "warning", "timeout_graceful_shutdown": 5, "ws": "none"}
    guarded = SecretOnly(app, holder) if holder else LocalOnly(app)
    server = uvicorn.Server(uvicorn.Config(guarded, **quiet | options))
    # For a server, SIGTERM is the usual end. uvicorn hands it on to the handler that it found.
    earlier = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        with suppress(KeyboardInterrupt):
            server.run([listening])
    finally:
        signal.signal(signal.SIGTERM, earlier)
