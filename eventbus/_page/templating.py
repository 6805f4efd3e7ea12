"""The templates, and the scripts and style that the page carries inside it."""

import base64
import hashlib
import shlex
import time
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from eventbus._view import format as fmt
from eventbus._view import phrases, series

_SCRIPTS = (
    *(
        "data",
        "view",
        "theme",
        "format",
        "filter",
        "ranking",
        "columns",
        "table",
        "fitting",
        "axes",
        "drawing",
        "chart",
    ),
    *("stretches", "series", "curves", "scatter", "heat_map", "galleries", "details", "main"),
)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eventbus._page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(phrases=phrases, series_of=series.series_of)
    environment.filters.update(
        number=fmt.number,
        duration=fmt.duration,
        line=lambda text, length=1000: fmt.short(str(text), length),
        whole=lambda text: "\n".join(fmt.lines(text)),
        date=lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds)),
        shell=shlex.join,
    )
    return environment


def render_page(title: str, made_at: float | None, data: dict[str, Any]) -> str:
    """A page with no `made_at` is live. `data` is embedded by name, and each part is parsed when it is first needed."""
    scripts, hashes = _scripts()
    policy = f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data: blob:"
    return render(
        "page.html",
        title=title,
        made_at=made_at,
        data=data,
        policy=f"{policy}; connect-src 'self'" if made_at is None else policy,
        style=Markup(_static("page.css")),
        scripts=list(map(Markup, scripts)),
    )


@cache
def _scripts() -> tuple[list[str], str]:
    """With their hashes. The page's policy lets the browser run these two scripts and no other."""
    scripts = ["\n".join(_static(f"{name}.js") for name in _SCRIPTS), _bokeh()]
    digests = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts)
    return scripts, " ".join(f"'sha256-{digest}'" for digest in digests)


def _static(name: str) -> str:
    return (files("eventbus._page") / "static" / name).read_text("utf-8")


def _bokeh() -> str:
    """Read from the installed package, which would take a second to import."""
    spec = find_spec("bokeh")
    assert spec is not None
    assert spec.origin is not None
    folder = Path(spec.origin).parent / "server/static/js"
    source = "\n".join((folder / name).read_text("utf-8") for name in ("bokeh.min.js", "bokeh-api.min.js"))
    # An HTML parser would change these, and the script's hash with them.
    return source.replace("\0", "\\0").replace("</script", "<\\/script").replace("<!--", "<\\!--")
