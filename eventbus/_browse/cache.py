"""Keeps what has been read of each event file in the user's own cache folder.

Nothing is written beside the runs, so their folder may be read-only or shared. An entry that is missing, damaged, of
another version or somebody else's counts as absent.
"""

import contextlib
import hashlib
import os
import pickle
import struct
import time
import zlib
from pathlib import Path
from typing import Any

from eventbus import __version__

_VERSION = f"{__version__}-4"  # raise the last number when a pickled class changes
_HEAD = struct.Struct("<QI")
_KEPT_SECONDS = 30 * 86_400


class Cache:
    """An entry has a short part, which every listing loads, and a long one."""

    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._folder = os.path.join(home, "eventbus")
        self._is_pruned = False

    def _path(self, file: Path) -> str:
        name = hashlib.sha256(os.fsencode(f"{_VERSION} {os.path.abspath(file)}")).hexdigest()[:32]
        return os.path.join(self._folder, name)

    def load(self, file: Path, parts: int) -> list[Any] | None:
        """Load the first `parts` parts of a file's entry, or None if there is no valid entry."""
        try:
            with open(self._path(file), "rb") as stream:
                status = os.fstat(stream.fileno())
                # A pickle can run code, so nobody else may have had a hand in it.
                if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                    return None
                loaded = []
                for _ in range(parts):
                    length, checksum = _HEAD.unpack(stream.read(_HEAD.size))
                    if length > status.st_size or zlib.crc32(data := stream.read(length)) != checksum:
                        return None
                    loaded.append(pickle.loads(data))
                return loaded
        except Exception:
            return None

    def save(self, file: Path, *parts: object) -> bool:
        """Returns whether it worked."""
        draft = f"{self._path(file)}.{os.urandom(4).hex()}"
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600), "wb") as stream:
                for data in map(pickle.dumps, parts):
                    stream.write(_HEAD.pack(len(data), zlib.crc32(data)) + data)
            os.replace(draft, self._path(file))
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            return False
        self._prune()
        return True

    def _prune(self) -> None:
        if not self._is_pruned:
            self._is_pruned = True
            with contextlib.suppress(OSError):
                for entry in os.scandir(self._folder):
                    if time.time() - max(entry.stat().st_atime, entry.stat().st_mtime) > _KEPT_SECONDS:
                        os.unlink(entry)
