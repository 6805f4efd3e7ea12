"""One event file's attempts, kept up to date with as little reading as that takes."""

import copy
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from eventbus._browse.cache import Cache
from eventbus._browse.digest import Digest
from eventbus._browse.figures import Figures
from eventbus._browse.reading import Reading
from eventbus._state.attempts import Attempt, Key

_SECONDS_BETWEEN_SAVES = 60.0


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int


class Listed(NamedTuple):
    stamp: Stamp
    attempts: list[tuple[Attempt, Figures]]


class Source:
    def __init__(self, path: Path, cache: Cache, on_progress: Callable[[int], object]) -> None:
        self.path = path
        self._cache, self._on_progress = cache, on_progress
        self._listed: Listed | None = (cache.load(path, 1) or [None])[0]
        self._reading: Reading | None = None
        """Held only if the file is growing or shared by several runs, or if the cache cannot take it."""
        self._saved_at: float | None = None

    @property
    def attempts(self) -> list[tuple[Attempt, Figures]]:
        return self._listed.attempts if self._listed else []

    @property
    def is_open(self) -> bool:
        return not self.attempts or any(attempt.status is None for attempt, _ in self.attempts)

    def refresh(self) -> bool:
        """Returns whether the file has changed. Raises OSError or ValueError if it cannot be read."""
        status = os.stat(self.path)
        stamp = Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        before = self._listed and self._listed.stamp
        if stamp == before:
            return False
        # Only a file that has grown can be read on. One of the same size has been edited.
        reading = self._known() if before and stamp.size > before.size else None
        self._listed = self._reading = None
        reading = reading or Reading(self.path, {})
        reading.read_on(self._on_progress, stamp.size)
        self._keep(reading, stamp)
        return True

    def change_limits(self, limits: Mapping[Key, float]) -> None:
        reading = self._whole()
        reading.change_limits(limits, self._on_progress)
        assert self._listed is not None
        self._saved_at = None
        self._keep(reading, self._listed.stamp)

    def digests(self, keys: Collection[Key]) -> dict[Key, Digest]:
        reading = self._whole()
        if len(self.attempts) > len(keys):  # the file's other runs are likely to be asked for next
            self._reading = reading
        return reading.digests(keys)

    def _known(self) -> Reading | None:
        if self._reading is not None:
            return self._reading
        listed, reading = self._cache.load(self.path, 2) or (None, None)
        return reading if listed and self._listed and _state_of(listed) == _state_of(self._listed) else None

    def _whole(self) -> Reading:
        if (reading := self._known()) is None:  # the entry has been deleted, or another command has moved it on
            assert self._listed is not None
            reading = Reading(self.path, _state_of(self._listed)[1], quiet=True)
            reading.read_on(self._on_progress, self._listed.stamp.size)
            self._saved_at = None
            self._keep(reading, self._listed.stamp)
        return reading

    def _keep(self, reading: Reading, stamp: Stamp) -> None:
        # Copies, since sorting attempts into runs ties each to its run, which must not get into the cache.
        self._listed = Listed(stamp, [(copy.copy(attempt), each) for attempt, each in reading.figures().items()])
        is_first, is_saved = self._saved_at is None, False
        if self._saved_at is None or not self.is_open or monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            is_saved, self._saved_at = self._cache.save(self.path, self._listed, reading), monotonic()
        self._reading = None if is_saved and (is_first or not self.is_open) else reading


def _state_of(listed: Listed) -> tuple[Stamp, dict[Key, float]]:
    return listed.stamp, {attempt.key: figures.limit for attempt, figures in listed.attempts}
