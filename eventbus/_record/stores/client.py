"""Reads and writes the objects below a URL. Its errors are plain, and have no credential in them."""

import contextlib
import errno
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from eventbus._support.secrets import excerpt
from eventbus._support.text import error_text
from eventbus._view.urls import require_library, shown_url

MOST_AT_ONCE = 64
_T = TypeVar("_T")
_REQUEST = re.compile(r"\?[^\s\"]*")
_TIMES = ("LastModified", "mtime", "updated", "last_modified", "created")


class Listed(NamedTuple):
    version: str
    time: float | None
    size: int


class Refused(OSError):
    """Trying again will not help until somebody has changed something."""


class Store:
    def __init__(self, url: str) -> None:
        require_library(url)
        import fsspec

        self.url, self.shown = url, shown_url(url)
        options: dict[str, Any] = {"use_listings_cache": False}
        if url.startswith(("s3://", "s3a://")):  # botocore keeps 10 connections, and tries for minutes
            usual = {"max_pool_connections": MOST_AT_ONCE, "retries": {"max_attempts": 1}, "connect_timeout": 5}
            options["config_kwargs"] = usual | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        with self._plain_errors():
            self._files, root = fsspec.url_to_fs(url, **options)
        self._root = root.rstrip("/")

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except Refused:
            raise
        except FileNotFoundError:
            raise Refused(errno.ENOENT, "there is no such bucket or folder", self.shown) from None
        except PermissionError as error:
            raise Refused(errno.EACCES, f"access is denied ({_cause(error)})", self.shown) from None
        except Exception as error:
            if isinstance(error, ImportError | ValueError) or "Credentials" in type(error).__name__:
                raise Refused(errno.EINVAL, _cause(error), self.shown) from None
            cause = excerpt(_REQUEST.sub("", error_text(error)), 200)
            raise OSError(errno.EIO, f"it cannot be reached ({cause})", self.shown) from None

    def listed(self, folder: str) -> dict[str, Listed]:
        """The objects in a folder and below it, by their names from there."""
        prefix = f"{self._root}/{folder}/"
        with self._plain_errors():
            found = self._files.find(prefix.removesuffix("/"), detail=True)
        return {name.removeprefix(prefix): _listed(info) for name, info in found.items()}

    def check_exists(self) -> None:
        """A folder is made by the first job that writes to it, but a bucket has to be there."""
        if self._files.async_impl:
            with self._plain_errors():
                self._files.info(self._root.partition("/")[0])

    def get(self, name: str) -> bytes | None:
        with self._plain_errors(), contextlib.suppress(FileNotFoundError):
            data: bytes = self._files.cat_file(f"{self._root}/{name}", start=0)
            return data
        return None

    def get_all(self, names: Sequence[str]) -> list[bytes | None]:
        return self._for_all(self.get, names)

    def _for_all(self, request: Callable[[str], _T], names: Sequence[str]) -> list[_T]:
        if len(names) < 2 or not self._files.async_impl:
            return list(map(request, names))
        with ThreadPoolExecutor(MOST_AT_ONCE, "eventbus-store") as pool:
            return list(pool.map(request, names))

    def put(self, name: str, data: bytes) -> None:
        path = f"{self._root}/{name}"
        with self._plain_errors():
            if self._files.async_impl:
                self._files.pipe_file(path, data)
                return
            # On a real file system, a reader could see half of a file.
            self._files.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._files.pipe_file(f"{path}.draft", data)
            self._files.mv(f"{path}.draft", path)

    def delete(self, names: Sequence[str]) -> None:
        self._for_all(self._delete, names)

    def _delete(self, name: str) -> None:
        with self._plain_errors(), contextlib.suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")


def _cause(error: Exception) -> str:
    return excerpt(str(error), 200)


def _listed(info: dict[str, Any]) -> Listed:
    """Each store has its own names for an object's time."""
    when = next(filter(None, map(info.get, _TIMES)), None)
    time = when.timestamp() if isinstance(when, datetime) else when if isinstance(when, int | float) else None
    return Listed(repr((info.get("ETag") or info.get("etag"), str(when), info["size"])), time, info["size"])
