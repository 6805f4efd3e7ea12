"""`eventbus report` and `eventbus serve`."""

import contextlib
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from eventbus._browse.listing import Listing
from eventbus._cli.files import no_events, progress, replacing
from eventbus._support.optional import require
from eventbus._view.format import one_line
from eventbus._view.urls import Place, shown_url

_USUAL_PORT = 8765


def report(paths: Sequence[Place], output: Path, *, with_output: bool = False, with_code: bool = False) -> int:
    require("the report", "export", "bokeh", "jinja2", "numpy")
    from eventbus._page.saved import saved_page

    listing = _read(paths)
    if not listing.refresh():
        raise no_events(paths)
    with replacing(output, listing.catalog.files()) as draft:
        page = saved_page(listing, _title(paths), with_output=with_output, with_code=with_code)
        draft.write_text(page, encoding="utf-8", newline="")
    return 0


def serve(paths: Sequence[Place], port: int | None) -> int:
    require("serving the page", "serve", "bokeh", "jinja2", "numpy", "starlette", "uvicorn")
    from eventbus._page.server import Site, serve_forever

    listing = _read(paths, may_be_absent=True)
    site = Site(listing, _title(paths))
    if listing.catalog.is_waiting:
        print(f"eventbus: waiting for {one_line(_title(paths))}, which is not there yet", file=sys.stderr)
    with _listener(port) as listener:
        port = listener.getsockname()[1]
        print(f"http://127.0.0.1:{port}/?token={site.token}")
        print(f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} {socket.gethostname()}", flush=True)
        serve_forever(site, listener)
    return 0


def _read(paths: Sequence[Place], *, may_be_absent: bool = False) -> Listing:
    with progress("reading", paths) as on_progress:
        listing = Listing(paths, on_progress, may_be_absent=may_be_absent)
        listing.refresh()
    return listing


def _title(paths: Sequence[Place]) -> str:
    return ", ".join(shown_url(str(each)) for each in paths) if len(paths) <= 3 else f"{len(paths):,} files"


def _listener(port: int | None) -> socket.socket:
    """On a shared machine the usual port is often somebody else's."""
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", _USUAL_PORT))
    return socket.create_server(("127.0.0.1", port or 0))
