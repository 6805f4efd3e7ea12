"""The page, live. The server only reads, and answers only whoever has its link."""

import secrets
import socket
import threading
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry
from eventbus._browse.listing import Listing
from eventbus._page.curves import RunCurves
from eventbus._page.details import details
from eventbus._page.digests import Digests
from eventbus._page.overview import key_of, overview
from eventbus._page.templating import render_page

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",  # the address has the token in it
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Site:
    """Files are read only when a page asks, so a server with no page open does nothing."""

    def __init__(self, listing: Listing, title: str) -> None:
        self.token = secrets.token_urlsafe(24)
        self._listing, self._title = listing, title
        self._digests = Digests()
        self._lock = threading.Lock()
        self._entries: list[Entry] | None = None
        self._by_key: dict[str, Entry] = {}
        self._overview: dict[str, Any] = {}

    def app(self) -> Starlette:
        routes = {"/": self._page, "/overview": self._changes, "/{part}/{key}": self._part}
        return Starlette(
            routes=[Route(path, self._guarded(answer)) for path, answer in routes.items()],
            # Another site could otherwise reach us through a name of its own that leads to this machine.
            middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
        )

    def _guarded(self, answer: Callable[[Request], Response]) -> Callable[[Request], Response]:
        def guarded(request: Request) -> Response:
            # Not a cookie, which the browser would also send to every other port of this machine.
            if not secrets.compare_digest(request.query_params.get("token", "").encode(), self.token.encode()):
                return PlainTextResponse("Open the whole link that `eventbus serve` printed.", 403, _HEADERS)
            try:
                with self._lock:
                    return answer(request)
            except (OSError, ValueError) as error:  # the one file that is served has gone
                return PlainTextResponse(str(error), 503, _HEADERS)

        return guarded

    def _refresh(self) -> dict[str, Any]:
        if (entries := self._listing.refresh()) is not self._entries:
            self._entries, self._by_key = entries, {key_of(each): each for each in entries}
            self._overview = overview(Comparison(entries)) | {"version": secrets.token_hex(8)}
        return self._overview

    def _page(self, request: Request) -> Response:
        return HTMLResponse(render_page(self._title, None, {"overview": self._refresh()}), headers=_HEADERS)

    def _changes(self, request: Request) -> Response:
        if self._refresh()["version"] == request.query_params.get("since"):
            return Response(status_code=204, headers=_HEADERS)
        return JSONResponse(self._overview, headers=_HEADERS)

    def _part(self, request: Request) -> Response:
        part, entry = request.path_params["part"], self._by_key.get(request.path_params["key"])
        if entry is None or part not in ("curves", "layers", "details"):
            return PlainTextResponse("There is no such run.", 404, _HEADERS)
        digests = self._digests.of(entry.run)
        if part == "details":
            return JSONResponse(details(entry, digests.own), headers=_HEADERS)
        curves = RunCurves(entry, digests)
        return JSONResponse(curves.curves() if part == "curves" else curves.layers(), headers=_HEADERS)


def serve_forever(site: Site, listener: socket.socket) -> None:
    # No access log, since each address has the token in it.
    options = uvicorn.Config(site.app(), log_level="error", access_log=False, ws="none", timeout_graceful_shutdown=1)
    uvicorn.Server(options).run([listener])
