"""The runs in some files and folders, as they start, grow and die."""

import heapq
import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from eventbus._browse.cache import Cache
from eventbus._browse.comparing import Comparison
from eventbus._browse.digest import Digest
from eventbus._browse.figures import Figures
from eventbus._browse.source import Source
from eventbus._browse.summary import Summary
from eventbus._record.finding import Finder
from eventbus._state.attempts import Attempt, Key
from eventbus._state.runs import Runs
from eventbus._support.warn import WarnOnce
from eventbus._view.paths import DEFAULT_FOLDER

_SECONDS_BETWEEN_FULL_LOOKS = 3.0


def read_runs(*paths: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """One flat dict for each run in these event files and folders, with the best run first. `runs/` by default.

        pandas.DataFrame(eventbus.read_runs("runs"))

    Each has `id`, `name`, `status`, `step`, `seconds`, `best`, `best_step` and `best_checkpoint`, its settings as
    `config/<key>`, and `last/`, `min/` and `max/<metric>`. A file that cannot be read is skipped with a warning,
    unless it is the only one asked for.
    """
    return [summary.row for summary in Comparison(Catalog(paths).refresh()).runs]


class Catalog:
    """Not safe on several threads at once."""

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        on_progress: Callable[[int], object] = lambda count: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.finder = Finder(paths or [DEFAULT_FOLDER])
        self._on_progress, self._clock = on_progress, clock
        self._cache = Cache()
        self._sources: dict[Path, Source] = {}
        self._owners: dict[Attempt, tuple[Source, Figures]] = {}
        self._summaries: list[Summary] = []
        self._unended: list[Summary] = []
        self._open: list[Source] = []
        self._looked_at = -math.inf
        self._warn_of_guess = WarnOnce()

    def refresh(self) -> list[Summary]:
        """In the order of their starts. It is the same list as last time if nothing has changed."""
        now = self._clock()
        is_full_look = not 0 <= now - self._looked_at < _SECONDS_BETWEEN_FULL_LOOKS
        has_changed = self._find_files() if is_full_look or self.finder.may_have_changed() else False
        # A requeue can add to a file that had ended, but a thousand of those are too many to look at each time.
        has_changed |= self._read(list(self._sources.values()) if is_full_look or has_changed else self._open)
        if is_full_look:
            self._looked_at = now
        if has_changed or not all(each.is_still_true_of(each.run, now) for each in self._unended):
            self._summarise()
            # One that has only just ended looks dead, if its file was read before that.
            if self._read([self._owners[each.main][0] for each in self._unended if each.status == "dead"]):
                self._summarise()
        return self._summaries

    def digests(self, summary: Summary) -> dict[Attempt, Digest]:
        keys = {each.key for each in summary.run.attempts}
        sources = {self._owners[each][0] for each in summary.run.attempts}
        by_source = {source: source.digests(keys) for source in sources}
        found = {each: by_source[self._owners[each][0]].get(each.key) for each in summary.run.attempts}
        return {attempt: digest for attempt, digest in found.items() if digest is not None}

    def _find_files(self) -> bool:
        known, files = self._sources, self.finder.files()
        self._sources = {path: known.get(path) or Source(path, self._cache, self._on_progress) for path in files}
        return known.keys() != self._sources.keys()

    def _read(self, sources: list[Source]) -> bool:
        has_changed = False
        for source in sources:
            had_attempts = bool(source.attempts)
            try:
                has_changed |= source.refresh()
            except (OSError, ValueError) as error:
                self.finder.skip(source.path, error)
                has_changed |= had_attempts
        return has_changed

    def _summarise(self) -> None:
        runs = self._sort_into_runs()
        changes = self._limits_to_change()
        for source, limits in changes.items():
            try:
                source.change_limits(limits)
            except (OSError, ValueError) as error:
                self.finder.skip(source.path, error)
        runs, now = self._sort_into_runs() if changes else runs, self._clock()
        figures = {attempt: each for attempt, (_, each) in self._owners.items()}
        before = {(each.run.id, each.main): each for each in self._summaries}
        kept = {run: before.get((run.id, run.main)) for run in runs.all}
        self._summaries = [
            old if old and old.is_still_true_of(run, now) else Summary(run, figures, now) for run, old in kept.items()
        ]
        self._unended = [each for each in self._summaries if each.main.status is None]
        self._open = [source for source in self._sources.values() if source.is_open]

    def _sort_into_runs(self) -> Runs:
        listed = [[(*each, source) for each in source.attempts] for source in self._sources.values()]
        copies: dict[Key, tuple[Attempt, Figures, Source]] = {}
        for attempt, figures, source in heapq.merge(*listed, key=lambda each: each[0].start.time):
            attempt.source = str(source.path)
            # Of two copies of one attempt, as in a backup, the one that got further counts.
            if attempt.key not in copies or attempt.time > copies[attempt.key][0].time:
                copies[attempt.key] = attempt, figures, source
        self._owners = {attempt: (source, figures) for attempt, figures, source in copies.values()}
        runs = Runs(self._warn_of_guess)
        for attempt in self._owners:
            runs.add(attempt)
        return runs

    def _limits_to_change(self) -> dict[Source, dict[Key, float]]:
        """Only a later attempt tells which of an earlier one's steps count, and it may be in another file."""
        changes: dict[Source, dict[Key, float]] = {}
        for attempt, (source, figures) in self._owners.items():
            limit = attempt.run.kept_until(attempt)
            if min(limit, attempt.step) != min(figures.limit, attempt.step):
                changes.setdefault(source, {})[attempt.key] = limit
        return changes
