"""Who may use a server: anyone at this computer, or whoever holds one of its secrets."""

from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

Holder = Callable[[str], str | None]
"""Gives the name of the person whose secret that is, or None."""

TOKEN = "token"
"""The parameter of a link that carries its secret."""

_OWN_NAMES = {"127.0.0.1", "localhost", "[::1]"}
_FOREIGN_PAGE = "This server takes no requests from other web pages. Open its own address."
_COOKIE_SECONDS = 30 * 24 * 3600


class LocalOnly:
    """Middleware. Any page that the user visits can send requests to loopback, and under a name
    of its own that it points there, it could read the answers too."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (handler or self.app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        # Any port will do, since a tunnel may change it.
        name, _, port = host.rpartition(":")
        if (name if port.isdigit() else host) not in _OWN_NAMES:
            return _refused(
                403, "This server answers only at 127.0.0.1 or localhost. Use one of those names."
            )
        return _refused(403, _FOREIGN_PAGE) if _is_from_another_page(headers) else None


class SecretOnly:
    """Middleware. It puts the holder's name into the scope, as `user`.

    Loopback needs a secret too, as a reverse proxy's requests come from there.
    """

    def __init__(self, app: ASGIApp, holder: Holder) -> None:
        self.app = app
        self._holder = holder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._instead(Request(scope)) if scope["type"] == "http" else None
        await (handler or self.app)(scope, receive, send)

    def _instead(self, request: Request) -> Response | None:
        if _is_from_another_page(request.headers):
            return _refused(403, _FOREIGN_PAGE)
        # A browser shares its cookies among the ports of a host.
        cookie = f"ida-{request.scope['server'][1]}"
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        linked = request.query_params.get(TOKEN) if request.scope["path"] == "/" else None
        secret = linked or (bearer if scheme.lower() == "bearer" else request.cookies.get(cookie))
        if not secret or (name := self._holder(secret)) is None:
            why = "This server needs a valid link, or its token as `Authorization: Bearer TOKEN`."
            return _refused(401, f"{why} Ask whoever runs it.", {"WWW-Authenticate": "Bearer"})
        if linked:
            # The secret leaves the address bar, where it would be copied and seen.
            response = RedirectResponse("/", 303, {"Cache-Control": "no-store"})
            is_secure = request.headers.get("x-forwarded-proto") == "https"
            response.set_cookie(cookie, linked, _COOKIE_SECONDS, secure=is_secure, httponly=True)
            return response
        request.scope["user"] = name
        return None


def _is_from_another_page(headers: Headers) -> bool:
    site = headers.get("sec-fetch-site", "none")
    # An <img> or a <script> of another page names no origin. A link to this server is harmless.
    if site not in ("none", "same-origin") and headers.get("sec-fetch-dest") != "document":
        return True
    # A proxy may pass on another host than the browser has named.
    if "origin" not in headers or site == "same-origin":
        return False
    return urlsplit(headers["origin"].lower()).netloc != headers.get("host", "").lower()


def _refused(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)
