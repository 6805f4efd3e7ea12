"""The page, live. The server only reads, and answers only whoever has its link."""

import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from eventbus._browse.entry import Entry
from eventbus._browse.listing import Listing
from eventbus._page import details, galleries
from eventbus._page.curves import outline, superseded_curves
from eventbus._page.heat_maps import heat_maps
from eventbus._page.overview import Overview, key_of
from eventbus._page.templating import render_page
from eventbus._page.thinning import curve
from eventbus._page.values import ALL_STEPS, RunValues
from eventbus._record.column_cache import ColumnCache

_ATTEMPTS_OPEN = 100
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
        self._cache = ColumnCache(_ATTEMPTS_OPEN)
        self._lock = threading.Lock()
        self._entries: list[Entry] | None = None
        self._by_key: dict[str, Entry] = {}
        self._overview = Overview()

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

    def _refresh(self) -> None:
        if (entries := self._listing.refresh()) is not self._entries:
            self._entries, self._by_key = entries, {key_of(each.run): each for each in entries}
            self._overview.update(entries)

    def _since(self, serial: int) -> dict[str, Any]:
        return self._overview.since(serial) | {"serial": self._overview.serial}

    def _page(self, request: Request) -> Response:
        self._refresh()
        return HTMLResponse(render_page(self._title, None, {"overview": self._since(0)}), headers=_HEADERS)

    def _changes(self, request: Request) -> Response:
        self._refresh()
        if (serial := int(request.query_params.get("since", 0))) == self._overview.serial:
            return Response(status_code=204, headers=_HEADERS)
        return JSONResponse(self._since(serial), headers=_HEADERS)

    def _part(self, request: Request) -> Response:
        entry = self._by_key.get(request.path_params["key"])
        found = entry and _part_of(
            entry, RunValues(entry.run, self._cache), request.path_params["part"], request.query_params
        )
        if found is None:
            return PlainTextResponse("There is no such run, or it has no such part.", 404, _HEADERS)
        return JSONResponse(found, headers=_HEADERS)


def _part_of(entry: Entry, values: RunValues, part: str, query: Mapping[str, str]) -> object:
    name = query.get("name", "")
    steps = float(query.get("first", ALL_STEPS[0])), float(query.get("last", ALL_STEPS[1]))
    match part:
        case "curves":
            return outline(entry, values)
        case "curve":
            return curve(values.points(name, steps), steps)
        case "superseded":
            return superseded_curves(values, name, steps)
        case "seconds":
            return curve(values.seconds(steps), steps)
        case "layers":
            return heat_maps(values, steps)
        case "details":
            return details.details(entry, values, max(1, int(query.get("most", details.LISTED_AT_FIRST))))
        case "slide" if (kind := query.get("kind", "")) in galleries.KINDS:
            kept = galleries.galleries(values, (kind,)).get((kind, name), {}).get(int(query.get("step", 0)))
            return kept and galleries.slide(values, kept)
        case "output":
            return details.output(entry)
        case "code":
            return details.code(entry)
    return None


def serve_forever(site: Site, listener: socket.socket) -> None:
    # No access log, since each address has the token in it.
    options = uvicorn.Config(site.app(), log_level="error", access_log=False, ws="none", timeout_graceful_shutdown=1)
    uvicorn.Server(options).run([listener])
