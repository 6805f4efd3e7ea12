"""The runs in some files and folders, as they start, grow, move and die. Every reader begins here."""

import errno
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from eventbus._record.cache import cache_path
from eventbus._record.finding import Finder, may_name_a_run
from eventbus._record.folders import folders_with_ids
from eventbus._record.labels import refresh_labels
from eventbus._record.naming import ids_of, later_with_id, runs_named
from eventbus._record.source import Source
from eventbus._record.summaries import Part
from eventbus._state.attempts import Attempt, Key, RunRecord
from eventbus._state.runs import Runs
from eventbus._support.warn import WarnOnce
from eventbus._view.paths import default_folder, spare_folder
from eventbus._view.urls import place_of, shown_url

if TYPE_CHECKING:
    from eventbus._record.stores.index import StoredRecord

_SECONDS_BETWEEN_FULL_LOOKS = 3.0


class Catalog:
    """Not safe on several threads at once. An attempt stays the same object for as long as a file has it."""

    def __init__(
        self,
        places: "Iterable[str | os.PathLike[str] | StoredRecord]",
        on_progress: Callable[[int], object] = lambda count: None,
        clock: Callable[[], float] = time.time,
        *,
        may_be_absent: bool = False,
        warn: Callable[[object, str], None] | None = None,
    ) -> None:
        """A place is a file, a folder, a URL, or the name or id of a run in the default folder."""
        places, default = list(places), default_folder()
        given = [place_of(each) for each in places if isinstance(each, str | os.PathLike)]
        self.paths = [each for each in given if isinstance(each, Path)]
        self.clock = clock
        self.known = Runs(())
        """All that the files hold, which can be more than was asked for."""
        self.runs: list[RunRecord] = []
        self._names = [str(path) for path in self.paths if may_name_a_run(path) or _is_known_id(path)]
        if not may_be_absent and isinstance(default, Path) and not default.is_dir():
            self._names = []
        self._warn, self._on_progress, self._may_be_absent = warn or WarnOnce(), on_progress, may_be_absent
        searched = [each for each in given if may_be_absent or str(each) not in self._names]
        if self._names:
            searched.append(default)
        if isinstance(default, Path) and default in searched and (spare := spare_folder(default.absolute())).is_dir():
            searched.append(spare)  # where jobs here went while the default folder could not be written
        self.finder = Finder([each for each in searched if isinstance(each, Path)], self._warn)
        self._urls = [each for each in given if isinstance(each, str)]
        self._stores = [each for each in places if not isinstance(each, str | os.PathLike)]
        self._stores += map(self._store_at, dict.fromkeys(each for each in searched if isinstance(each, str)))
        self._silent_stores: set[StoredRecord] = set()
        self.cut_off_at = -math.inf
        """When a store last failed to answer."""
        self._sources: dict[str, Source] = {}
        self._cache = cache_path()  # too slow to look up for each of thousands of files
        self._attempts: dict[Key, Attempt] = {}
        self._shape: list[object] = []
        self._looked_at = -math.inf
        if not (may_be_absent or self._stores) and not any(map(os.path.lexists, self.finder.paths)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.paths[0]))

    def _store_at(self, url: str) -> "StoredRecord":
        from eventbus._record.stores.index import StoredRecord

        return StoredRecord(url, self._warn, self._on_progress)

    def _look_in_stores(self, now: float, *, is_urgent: bool) -> bool:
        """Returns whether it has looked. An outage is an error only if there is nothing to go on with."""
        has_looked = False
        for record in self._stores:
            try:
                if record.refresh(now, is_urgent=is_urgent):
                    has_looked = True
                    self._silent_stores.discard(record)
            except OSError as error:
                if not record.has_answered:
                    raise
                self._warn(record, f"{record.store.shown} cannot be read just now: {error.strerror}")
                self._silent_stores.add(record)
                self.cut_off_at = now
        return has_looked

    @property
    def is_cut_off(self) -> bool:
        """Whether a store has stopped answering, so that its runs' silence proves nothing."""
        return bool(self._silent_stores)

    def _all_sources(self) -> dict[str, Source]:
        found = {path: self._sources.get(path) or self._new_source(path) for path in self.finder.files()}
        return found | {each.path: each for record in self._stores for each in record.sources.values()}

    def add(self, paths: Sequence[Path]) -> None:
        if paths:
            self.finder.paths = list(dict.fromkeys([*self.finder.paths, *paths]))
            self._looked_at = -math.inf

    def refresh(self, *, fully: bool = False) -> bool:
        """Returns whether anything has changed. A thousand runs that have ended are too many to look at each time."""
        now = self.clock()
        fully = self._look_in_stores(now, is_urgent=fully) or fully
        fully = fully or not 0 <= now - self._looked_at < _SECONDS_BETWEEN_FULL_LOOKS or self.finder.may_have_changed()
        has_changed = is_rotated = False
        if fully:
            self._looked_at, before = now, self._sources
            self._sources = self._all_sources()
            has_changed = before.keys() != self._sources.keys()
        for source in list(self._sources.values()):
            if fully or source.is_open:
                first = source.parts[:1]
                has_changed |= self._read(source, now)
                is_rotated |= bool(first) and source.parts[:1] != first
        if is_rotated:  # what came before is now in another file, and no cursor may read on without that
            self._sources = self._all_sources()
            for source in list(self._sources.values()):
                self._read(source, now)
        known = self.known
        if has_changed:
            self._join_parts()
        if fully or self.known is not known:
            has_changed |= refresh_labels(self.known.all, self._warn)
        if self._names:
            self._choose()
        return has_changed

    def _new_source(self, path: str) -> Source:
        return Source(path, self._cache, self._warn, self._on_progress)

    def _read(self, source: Source, now: float) -> bool:
        try:
            return source.refresh(now)
        except FileNotFoundError as error:
            if not source.parts and (not self._may_be_absent or os.path.islink(source.path)):
                self.finder.skip(source.path, error)
            del self._sources[source.path]
            self._looked_at = -math.inf if source.parts else self._looked_at  # it may have been moved
        except OSError as error:
            if not (self._may_be_absent and source.parts):
                self.finder.skip(source.path, error)
                return False
            # A network file system may come back, and its silence is not the run's.
            self._warn(source.path, f"{source.path} cannot be read just now: {error.strerror}")
            source.grew_at = dict.fromkeys(source.parts, now)
        except ValueError as error:
            self.finder.skip(source.path, error)
        return True

    def _join_parts(self) -> None:
        found = [(source, part) for source in self._sources.values() for part in source.parts]
        by_key: dict[Key, list[tuple[Source, Part]]] = {}
        newest: dict[str, Key] = {}
        for source, part in sorted(found, key=lambda each: (each[1].start.time, not each[1].has_start)):
            if part.has_start or part.start.run not in newest:
                newest[part.start.run] = part.key
            # A part with no start was cut off from the attempt of its id that began before it.
            by_key.setdefault(newest[part.start.run], []).append((source, part))
        self._attempts = {key: _joined(self._attempts.get(key), parts) for key, parts in by_key.items()}
        shape = [(each, id(each.start), each.has_steps, each.status) for each in self._attempts.values()]
        if shape != self._shape:
            self._shape, self.known = list(shape), Runs(self._attempts.values())
            self.runs = self.known.all
        else:
            for run in self.known.all:
                run.settle()

    def _choose(self) -> None:
        chosen: set[RunRecord] = set()
        for name in self._names:
            if not (named := runs_named(name, self.known.all)) and not self._may_be_absent:
                folder = shown_url(str(default_folder()))
                raise ValueError(f"{name}: No such file or directory, and no run in {folder} is called that")
            if later := [run for run in later_with_id(name, self.known.all) if run not in named]:
                self._warn(name, f"{name} is the first run with that id; the later ones are {ids_of(later)}")
            chosen.update(named)
        places = [*self.paths, *map(Path, map(shown_url, self._urls))]
        self.runs = [run for run in self.known.all if run in chosen or _lies_in(run, places)]

    @property
    def is_waiting(self) -> bool:
        """Whether a place that was asked for is not there yet."""
        missing = [str(path) for path in self.paths if not path.exists()]
        return any(each not in self._names or not runs_named(each, self.known.all) for each in missing)

    def sources(self) -> list[Source]:
        return list(self._sources.values())

    def files(self) -> list[Path]:
        return list(map(Path, self._sources))


def quiet_catalog(places: Iterable[str | os.PathLike[str]]) -> Catalog:
    """A first look at places that nobody has asked about. What is wrong with their files is for readers to hear."""
    catalog = Catalog(places, may_be_absent=True, warn=lambda key, text: None)
    catalog.refresh()
    return catalog


def _joined(attempt: Attempt | None, parts: list[tuple[Source, Part]]) -> Attempt:
    starts = [part.start for _, part in parts if part.has_start] or [parts[0][1].start]
    start = next((each for each in starts if not each.awaits_step), starts[0])
    attempt = attempt or Attempt(start, start.step, start.time)
    # Another host's clock may be ahead, and a copy's time is the copying's, so a sign of life needs both.
    attempt.heard_at = max(
        max(min(part.time, source.written_at), source.grew_at.get(part, 0)) for source, part in parts
    )
    outlines = sorted((part for _, part in parts), key=lambda part: (part.status is not None, part.time))
    last = outlines[-1]
    attempt.start, attempt.time, attempt.status, attempt.epoch = start, last.time, last.status, last.epoch
    attempt.step = max(start.step, *(part.step for part in outlines))
    attempt.first_step = min((part.first_step for part in outlines if part.first_step is not None), default=None)
    attempt.signalled = next((part.signalled for part in reversed(outlines) if part.signalled), None)
    attempt.parts = parts if len(parts) == 1 else _without_copies(parts)
    return attempt


def _without_copies(parts: list[tuple[Source, Part]]) -> list[tuple[Source, Part]]:
    """In order, and without those that another has all of. Of two that are the same, the one with a summary stays."""
    ordered = sorted(parts, key=lambda each: (each[1].last, each[1].fold is not None), reverse=True)
    ordered.sort(key=lambda each: each[1].first or (each[1].last.remark_time,))
    kept, reach = ordered[:1], ordered[0][1].last
    for source, part in ordered[1:]:
        if part.last.is_beyond(reach):
            kept.append((source, part))
            reach = reach.joined(part.last)
    return kept


def _is_known_id(path: Path) -> bool:
    """For an id that looks like a file's name."""
    if path.is_absolute() or os.path.lexists(path) or not isinstance(default := default_folder(), Path):
        return False
    return bool(folders_with_ids(default, [str(path)]))


def _lies_in(run: RunRecord, paths: Sequence[Path]) -> bool:
    files = (Path(source.path) for attempt in run.attempts for source, _ in attempt.parts)
    return any(file.is_relative_to(path) for file in files for path in paths)


def file_of(attempt: Attempt) -> Path:
    return Path(attempt.source.path)
