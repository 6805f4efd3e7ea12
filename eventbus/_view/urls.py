"""Places that are given as a URL, such as s3://bucket/runs."""

import hashlib
import os
import re
from functools import cache
from pathlib import Path
from typing import TypeAlias

from eventbus._support.optional import is_installed, require

Place: TypeAlias = Path | str
"""A text is a URL, which `Path` would change."""

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+::)*[A-Za-z][A-Za-z0-9+.-]+://")
_MANGLED_URL = re.compile(r"(s3a?|gs|gcs|az|abfss?):/(?=[^/])")
_LOGIN = re.compile(r"://([^/@:]*:(?!\d+/).*|[^/?]*)@")  # a password may hold any character, but a port is none
_LIBRARIES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}


def url_in(target: str | os.PathLike[str]) -> str | None:
    """`Path("s3://bucket")` has lost a slash, and still means the bucket."""
    text = os.fspath(target)
    if _MANGLED_URL.match(text):
        text = text.replace(":/", "://", 1)
    return text.rstrip("/") if _URL.match(text) and text.partition("://")[2].strip("/") else None


def place_of(target: str | os.PathLike[str]) -> Place:
    return url_in(target) or Path(target)


def shown_url(url: str) -> str:
    """Without a password or a signature."""
    return _LOGIN.sub("://", url).partition("?")[0]


def require_library(url: str) -> None:
    """Raise an ImportError that says what to install, without importing anything."""
    scheme = url.partition(":")[0]
    if scheme in ("s3", "s3a"):
        require("an s3:// URL", "s3", "s3fs")
    elif not is_installed(library := _LIBRARIES.get(scheme, "fsspec")):
        raise ImportError(f"a {scheme}:// URL needs {library}. Install it with: pip install {library}")


def staging_folder(url: str) -> Path:
    """Where all jobs on this machine write what goes to a URL, so that one can send what another has left."""
    from platformdirs import user_data_path

    name = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
    try:
        (folder := user_data_path("eventbus") / "stores" / name).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except (OSError, RuntimeError):  # the second if the user has no home, as in many containers
        pass
    (folder := _temporary_folder() / name).mkdir(exist_ok=True)
    return folder


@cache
def _temporary_folder() -> Path:
    from tempfile import gettempdir, mkdtemp

    user = os.getuid() if hasattr(os, "getuid") else 0
    (folder := Path(gettempdir(), f"eventbus-stores-{user}")).mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != user:  # its owner could read our runs, and have us upload theirs
        return Path(mkdtemp(prefix=f"{folder.name}-"))
    return folder
