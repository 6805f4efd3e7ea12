"""Writes names within MLflow's limits, so that different names stay different."""

import hashlib
import posixpath
import re
from functools import lru_cache

_LONGEST = 250
_NOT_IN_KEYS = re.compile(r"[^/\w.\- ]")  # a server on Windows takes no colon
_NOT_IN_IMAGE_KEYS = re.compile(r"[^/\w.\- ]", re.ASCII)


@lru_cache(maxsize=2**15)
def key_for(name: str) -> str:
    """A name that has to change gets a mark of its own: `acc@5` and `acc#5` must not share a curve."""
    return _fitted(name, _NOT_IN_KEYS, _LONGEST)


def image_key_for(name: str) -> str:
    """It becomes part of a file's name."""
    return _fitted(name, _NOT_IN_IMAGE_KEYS, 100)


def _fitted(name: str, forbidden: re.Pattern[str], longest: int) -> str:
    allowed = forbidden.sub("_", name.replace("@", "_at_"))
    # MLflow also refuses a name that could lead out of a folder.
    allowed = posixpath.normpath(allowed).lstrip("/").replace("..", "__") if allowed.strip("./") else "_"
    if allowed == name and len(name) <= longest:
        return name
    return f"{allowed[: longest - 7]}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"
