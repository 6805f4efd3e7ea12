"""The user's cache folder, which is kept within an age and a size."""

import contextlib
import os
import time
from functools import cache
from pathlib import Path

from platformdirs import user_cache_dir

MOST_BYTES = 2 * 2**30
_SECONDS_KEPT = 30 * 86_400
_stored_bytes = 0
"""Since the last pruning."""


def cache_path() -> str:
    """It may not be there yet."""
    return user_cache_dir("eventbus")


def cache_folder() -> Path:
    folder = Path(cache_path())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _prune_once(folder)
    return folder


def note_stored(size: int) -> None:
    global _stored_bytes
    _stored_bytes += size
    if _stored_bytes > MOST_BYTES / 16:
        _stored_bytes = 0
        _prune(Path(cache_path()))


def _prune(folder: Path) -> None:
    """What was used longest ago goes first."""
    with contextlib.suppress(OSError):
        used = {entry: max(entry.stat().st_atime, entry.stat().st_mtime) for entry in os.scandir(folder)}
        total = 0
        for entry in sorted(used, key=used.__getitem__, reverse=True):
            total += entry.stat().st_size
            if total > MOST_BYTES or time.time() - used[entry] > _SECONDS_KEPT:
                os.unlink(entry)


_prune_once = cache(_prune)
