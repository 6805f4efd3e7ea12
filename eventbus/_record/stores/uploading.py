"""Keeps a store up to date with its local folder: also with what earlier jobs on this machine could not send."""

import contextlib
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from eventbus._record.folders import IMPORT_NOTE, is_folder_of_a_run
from eventbus._record.output_file import output_beside
from eventbus._record.stores.client import Store
from eventbus._record.stores.sending import AttemptSending, Sending

_SECONDS_UNTIL_SETTLED, _SECONDS_BETWEEN_SEARCHES = 120.0, 10.0
_SECONDS_KEPT = 7 * 86_400


class Uploading:
    def __init__(self, store: Store, root: Path) -> None:
        self._store, self._root = store, root
        self._active: dict[Path, Sending] = {}
        self._settled: dict[Path, float] = {}
        """With the time at which each was last written."""
        self._searched_at, self._root_changed_at = -math.inf, 0

    def send(self, now: float, *, is_last: bool = False) -> None:
        """What is due, or with `is_last` all. If the store fails, this raises OSError, and can be called again."""
        self._search(now, is_last=is_last)
        for path, sending in list(self._active.items()):
            try:
                sending.send(now, is_last=is_last)
                if now - (written_at := _written_at(path)) > _SECONDS_UNTIL_SETTLED and sending.is_settled():
                    self._settled[path] = written_at
                    del self._active[path]
            except TimeoutError:  # another companion is sending it
                if is_last:
                    raise
            except FileNotFoundError:  # it has moved
                del self._active[path]

    def _search(self, now: float, *, is_last: bool) -> None:
        """A new run shows at once in the root's time. So does a new attempt, since its job touches the root."""
        changed_at = self._root.stat().st_mtime_ns
        if (
            is_last
            or changed_at != self._root_changed_at
            or not 0 <= now - self._searched_at < _SECONDS_BETWEEN_SEARCHES
        ):
            # A folder is made a moment before its file.
            self._searched_at = now if changed_at == self._root_changed_at else now - _SECONDS_BETWEEN_SEARCHES + 1
            self._root_changed_at = changed_at
            for path in self._files():
                with contextlib.suppress(FileNotFoundError):
                    if path not in self._active and self._settled.get(path) != _written_at(path):
                        self._active[path] = self._sending(path)

    def _files(self, below: Path | None = None) -> Iterator[Path]:
        for folder, inner, names in os.walk(below or self._root):
            inner[:] = sorted(each for each in inner if not each.startswith("."))
            for name in sorted(names):
                if (name.startswith("attempt-") and name.endswith(".jsonl")) or name.startswith("events.out.tfevents."):
                    yield Path(folder, name)

    def _sending(self, path: Path) -> Sending:
        kind = AttemptSending if path.suffix == ".jsonl" else Sending
        return kind(self._store, self._root, path)

    def clear_old_folders(self, now: float) -> None:
        """Those that the store has all of, and that nothing has touched for a week."""
        for folder in filter(is_folder_of_a_run, list(self._root.iterdir())):
            if (folder / IMPORT_NOTE).exists():  # without it, the next import would add the run again
                continue
            with contextlib.suppress(OSError):
                sendings = list(map(self._sending, self._files(folder)))
                is_old = all(now - each.stat().st_ctime > _SECONDS_KEPT for each in (folder, *folder.iterdir()))
                if is_old and all(each.is_settled() for each in sendings):
                    shutil.rmtree(folder)
                    for each in sendings:
                        each.forget()


def _written_at(path: Path) -> float:
    """Under `eventbus run`, a job can go on printing long after its run has ended."""
    output = output_beside(path)
    return max(path.stat().st_mtime, output.stat().st_mtime if output.exists() else 0.0)
