"""What the service takes from a client. A body is whole before anything else works on it."""

import asyncio
import json
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from ida.errors import shortened

MOST_BYTES = 32 * 2**20
"""In a request with images."""
MOST_OTHER_BYTES = 64 * 2**10
MOST_WAITING = 512
"""Images in the queue."""
MOST_WAITING_BYTES = 256 * 2**20
SECONDS_TO_SEND = 30.0

_IN_MEMORY = 256 * 2**10


class Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status = status
        self.detail = shortened(detail, 2000)

    def response(self) -> Response:
        # In ASCII, as the text that it quotes need not be valid Unicode.
        headers = {"Retry-After": "1"} if self.status in (429, 503) else None
        body = json.dumps({"detail": self.detail})
        return Response(body, self.status, headers, "application/json")


class WholeBodies:
    """Middleware. A client that sends slowly holds a temporary file, and no place in the queue."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        with SpooledTemporaryFile(_IN_MEMORY) as body:
            try:
                size = await _received(scope, receive, body)
                if self._held + size > MOST_WAITING_BYTES:
                    raise Refusal(429, "Too many large requests are waiting. Try again shortly.")
            except ClientDisconnect:
                return
            except Refusal as refusal:
                return await refusal.response()(scope, receive, send)

            async def replay() -> Message:
                part = body.read(_IN_MEMORY)
                return {"type": "http.request", "body": part, "more_body": body.tell() < size}

            body.seek(0)
            self._held += size
            try:
                await self.app(scope, replay, send)
            finally:
                self._held -= size


async def _received(scope: Scope, receive: Receive, body: IO[bytes]) -> int:
    most = MOST_BYTES if scope["path"] == "/predict" else MOST_OTHER_BYTES
    too_large = Refusal(413, f"The request is past the limit of {most:,} bytes. Send less at once.")
    if int(Headers(scope=scope).get("content-length", 0)) > most:
        raise too_large
    try:
        async with asyncio.timeout(SECONDS_TO_SEND):
            async for part in Request(scope, receive).stream():
                if body.tell() + len(part) > most:
                    raise too_large
                body.write(part)
    except TimeoutError:
        raise Refusal(408, f"The request took over {SECONDS_TO_SEND:g} s to arrive.") from None
    except OSError as error:
        raise Refusal(507, f"The server has no room for the request ({error.strerror}).") from None
    return body.tell()


class Impatient(H11Protocol):
    """Uvicorn waits for ever for a request's headers, and such connections would use up the
    process's files."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._close_if_idle(object())

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self, before: object) -> None:
        state = self.cycle, self.cycle is None or self.cycle.response_complete
        if state == before and state[1]:
            self.transport.abort()
        self._timer = self.loop.call_later(SECONDS_TO_SEND, self._close_if_idle, state)
