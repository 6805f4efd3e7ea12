"""The runs of a catalog, each summed up."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eventbus._browse.checkpoints import Save, last_saves, saves_of
from eventbus._browse.comparing import Comparison
from eventbus._browse.entry import Entry, version_of
from eventbus._browse.judging import Choice
from eventbus._record.catalog import Catalog, file_of
from eventbus._record.folds import Folds
from eventbus._state.attempts import RunRecord
from eventbus._state.figures import MOST_NAMES
from eventbus._support.warn import WarnOnce
from eventbus._view.paths import default_folder


def read_runs(*paths: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """One flat dict for each run in these event files and folders, with the best run first.

        pandas.DataFrame(eventbus.read_runs("runs"))

    With no paths it reads EVENTBUS_DIR, or else `runs/`. Each dict has `id`, `name`, `status`, `step`, `seconds`,
    `best`, `best_step` and `best_checkpoint`, the settings as `config/<key>`, and `last/`, `min/` and `max/<metric>`.
    A file that cannot be read is skipped with a warning, unless it is the only one asked for.
    """
    return [entry.row for entry in Comparison(Listing(paths).refresh()).runs]


class Listing:
    """Not safe on several threads at once."""

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        on_progress: Callable[[int], object] = lambda count: None,
        clock: Callable[[], float] = time.time,
        *,
        choice: Choice | None = None,
        may_be_absent: bool = False,
    ) -> None:
        self.catalog = Catalog(paths or [default_folder()], on_progress, clock, may_be_absent=may_be_absent)
        self._choice = choice
        self._folds, self._warn = Folds(), WarnOnce()
        self._entries: list[Entry] = []
        self._is_stale = False

    def refresh(self) -> list[Entry]:
        """In the order of their starts. It is the same list as last time if nothing has changed."""
        self._is_stale |= self.catalog.refresh()
        now = self.catalog.clock()
        if self.catalog.is_cut_off:
            raise OSError("The store does not answer, so the runs may have changed.")
        if self._is_stale or not all(each.is_still_true(now) for each in self._entries if each.main.status is None):
            self._is_stale = False
            self._sum_up()
            # One that has only just ended looks dead, if its file was read before that.
            if any(each.status == "dead" for each in self._entries) and self.catalog.refresh():
                self._sum_up()
        return self._entries

    def _sum_up(self) -> None:
        now, before = self.catalog.clock(), {each.version: each for each in self._entries}
        self._entries = []
        for run in self.catalog.runs:
            try:
                entry = before.get(version_of(run))
                if entry is None or not entry.is_still_true(now):
                    entry = self._entry_of(run, now)
                entry.run = run
                self._entries.append(entry)
            except (OSError, ValueError) as error:
                self.catalog.finder.skip(file_of(run.main), error)
        saves = [save for entry in self._entries for save in entry.saves]
        saved_last = last_saves([*saves, *self._saves_of_others(saves)])
        for entry in self._entries:
            entry.learn_of_saves(saved_last)
        self._folds.keep_in_cache()

    def _saves_of_others(self, saves: list[Save]) -> Iterator[Save]:
        """The runs that were not asked for may have saved over the checkpoints of those that were."""
        since, listed = min((each.at.time for each in saves), default=math.inf), set(self.catalog.runs)
        for run in self.catalog.known.all:
            if run not in listed and run.chain and run.chain[-1].time > since:
                with contextlib.suppress(OSError, ValueError):
                    yield from saves_of(run, self._folds.figures_of(run.chain[-1]).scores.figures.checkpoints)

    def _entry_of(self, run: RunRecord, now: float) -> Entry:
        entry = Entry(run, self._folds, now, self._choice)
        if entry.may_lack_metrics:
            text = f"the list keeps at most {MOST_NAMES:,} metrics of {run.name}; `eventbus export` has them all"
            self._warn(run.name, text)
        return entry
