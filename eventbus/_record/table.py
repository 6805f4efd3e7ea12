"""The metrics in event files, as a table with one row a step."""

import heapq
import os
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._record.catalog import Catalog
from eventbus._record.cursor import Cursor
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.rows import Block
from eventbus._state.runs import labels_of
from eventbus._view.series import series_of

Row = dict[str, Any]


def read_metrics(
    path: str | os.PathLike[str], *more: str | os.PathLike[str], superseded: bool = False
) -> list[dict[str, Any]]:
    """One row a step, with `run`, `step`, `epoch`, `time` and the metrics logged at it.

        pandas.DataFrame(eventbus.read_metrics("runs"))

    Each path is an event file, a folder of them, or a run's name or id. An evaluation's metrics are `split/name`.
    A value that only some ranks reported has their number in `ranks/<name>`.
    A name that comes again at one step gets another row. Steps that a resumed run repeated appear once, with the new
    values. `superseded` adds the earlier ones, and the columns `attempt` and `superseded`.
    """
    catalog = Catalog([path, *more])
    catalog.refresh()
    return list(MetricTable(catalog.runs, superseded=superseded))


class _Entry(NamedTuple):
    step: int
    epoch: int | None
    time: float
    cells: dict[str, float]


class MetricTable:
    """Reads the runs twice: for the columns and for what was added to earlier steps, and then for the rows."""

    def __init__(self, runs: list[RunRecord], *, superseded: bool = False, reserved: Sequence[str] = ()) -> None:
        """`reserved` names the columns that the caller will add."""
        self._reserved = reserved
        self.labels = labels_of(runs)
        self._has_superseded = superseded
        self._place = ["run", "step", "epoch", "time"]
        if superseded:
            self._place += ["attempt", "superseded"]
        self.columns: Row = dict.fromkeys(self._place)
        self._late: dict[Attempt, list[_Entry]] = {}
        for attempt in (attempt for run in runs for attempt in run.attempts):
            for entry, is_late in self._entries(attempt):
                self.columns.update(entry.cells)
                if is_late:
                    self._late.setdefault(attempt, []).append(entry)

    def __iter__(self) -> Iterator[Row]:
        for run in self.labels:
            yield from self.rows_of(run)

    def rows_of(self, run: RunRecord) -> Iterator[Row]:
        row: Row | None = None
        for number, attempt in enumerate(run.attempts, 1):
            on_time = (entry for entry, is_late in self._entries(attempt) if not is_late)
            late = sorted(self._late.get(attempt, ()), key=attrgetter("step"))
            for entry in heapq.merge(on_time, late, key=attrgetter("step")) if late else on_time:
                is_same_place = row is not None and row["step"] == entry.step
                if row is not None and is_same_place and self._has_superseded:
                    is_same_place = row["attempt"] == number
                if row is None or not is_same_place or not row.keys().isdisjoint(entry.cells):
                    if row is not None:
                        yield row
                    place = self.labels[run], entry.step, entry.epoch, entry.time, number, entry.step > attempt.limit
                    row = dict(zip(self._place, place, strict=False))
                row.update(entry.cells)
        if row is not None:
            yield row

    def _entries(self, attempt: Attempt) -> Iterator[tuple[_Entry, bool]]:
        """Each with whether it adds to a step that the attempt had passed."""
        reached = 0
        for entry in self._all_entries(attempt):
            if self._has_superseded or entry.step <= attempt.limit:
                yield entry, entry.step < reached
                reached = max(reached, entry.step)

    def _all_entries(self, attempt: Attempt) -> Iterator[_Entry]:
        for item in Cursor().items(attempt):
            if type(item) is Block:
                names = {layout: self._column_names(layout.names) for layout in item.distinct}
                for layout, data in zip(item.layouts, item.data, strict=True):
                    time, step, *values = layout.unpack(data)
                    if values or layout.kind is ev.Step:
                        cells = dict(zip(names[layout], values, strict=True))
                        for name, count in layout.ranks:
                            if name in layout.names:
                                cells[f"ranks/{names[layout][layout.names.index(name)]}"] = count
                        yield _Entry(step, layout.epoch, time, cells)
            elif (type(item) is ev.EvalEnd or type(item) is ev.PredictEnd) and item.metrics:
                cells = {f"{series_of(item.split)}/{name}": value for name, value in item.metrics.items()}
                for name, count in (item.ranks or {}).items():
                    cells[f"ranks/{series_of(item.split)}/{name}"] = count
                yield _Entry(item.step, item.epoch, item.time, cells)

    def _column_names(self, names: tuple[str, ...]) -> list[str]:
        """A metric that is named like a column of the place, such as `time`, becomes `train/time`."""
        columns = []
        for name in names:
            column = name
            while column in self._place or column in self._reserved or (column != name and column in names):
                column = f"train/{column}"
            columns.append(column)
        return columns
