"""The metrics in event files, as a table with one row a step."""

import heapq
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby, repeat, takewhile
from operator import itemgetter
from typing import Any, TypeAlias

from eventbus._record.catalog import Catalog
from eventbus._record.column_cache import ColumnCache
from eventbus._record.columns import EPOCH, FIRST_VALUE, METRICS, NO_EPOCH, ORDER, STEP, TIME, Columns, Shape, Table
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.runs import distinct_names
from eventbus._support.text import suggest
from eventbus._view.ranking import matches

Row = dict[str, Any]
_Entry: TypeAlias = tuple[int, int, int, float, Row]
"""Its step, its place in the attempt's order, its epoch, its time and its cells."""


def read_metrics(
    path: str | os.PathLike[str],
    *more: str | os.PathLike[str],
    superseded: bool = False,
    metrics: str | Iterable[str] | None = None,
) -> list[dict[str, Any]]:
    """One row a step, with `run`, `step`, `epoch`, `time` and the metrics logged at it.

        pandas.DataFrame(eventbus.read_metrics("runs", metrics=["loss", "val/*"]))

    Each path is an event file, a folder of them, or a run's name or id. An evaluation's metrics are `split/name`.
    `metrics` keeps only those names or patterns, and the steps that have one.
    A value that only some ranks reported has their number in `ranks/<name>`.
    A name that comes again at one step gets another row. Steps that a resumed run repeated appear once, with the new
    values. `superseded` adds the earlier ones, and the columns `attempt` and `superseded`.
    """
    catalog = Catalog([path, *more])
    catalog.refresh()
    return list(MetricTable(catalog.runs, superseded=superseded, metrics=metrics))


class MetricTable:
    def __init__(
        self,
        runs: list[RunRecord],
        *,
        superseded: bool = False,
        metrics: str | Iterable[str] | None = None,
        reserved: Sequence[str] = (),
    ) -> None:
        """`reserved` names the columns that the caller will add."""
        self.labels = distinct_names(runs)
        self._has_superseded, self._reserved = superseded, reserved
        if isinstance(metrics, str):
            metrics = [metrics]
        self._patterns = None if metrics is None else list(metrics)
        self.place = ["run", "step", "epoch", "time"]
        if superseded:
            self.place += ["attempt", "superseded"]
        self._cache = ColumnCache()
        self._chosen: dict[Shape, dict[str, int]] = {}
        if self._patterns is not None:
            self._check(self._patterns)

    def _check(self, patterns: list[str]) -> None:
        """A misspelt name would otherwise give an empty table, and no hint."""
        logged = {name: None for shape in self._shapes for name in (*self._column_names(shape), *shape.names)}
        for pattern in patterns:
            if logged and not any(matches(name, pattern) for name in logged):
                raise ValueError(f"no run has logged a metric named {pattern!r}.{suggest(pattern, logged)}")

    @cached_property
    def _shapes(self) -> list[Shape]:
        attempts = (attempt for run in self.labels for attempt in run.attempts)
        return list({shape: None for each in attempts for shape, _ in self._tables(each, self._cache.of(each))})

    @cached_property
    def _logged(self) -> set[str]:
        return {name for shape in self._shapes for name in shape.names}

    @cached_property
    def columns(self) -> list[str]:
        names = (name for shape in self._shapes for name in (*self._chosen_of(shape), *self._ranks_of(shape)))
        return list(dict.fromkeys(chain(self.place, names)))

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(map(self._rows_of, self.labels))

    def _rows_of(self, run: RunRecord) -> Iterator[Row]:
        label, row = self.labels[run], Row(step=None)
        for number, attempt in enumerate(run.attempts, 1):
            for step, _, epoch, time, cells in self._entries(attempt):
                is_another_attempts = self._has_superseded and row.get("attempt") != number
                if row["step"] != step or is_another_attempts or not row.keys().isdisjoint(cells):
                    if row["step"] is not None:
                        yield row
                    row = {"run": label, "step": step, "epoch": None if epoch == NO_EPOCH else epoch, "time": time}
                    if self._has_superseded:
                        row["attempt"], row["superseded"] = number, step > attempt.limit
                row.update(cells)
        if row["step"] is not None:
            yield row

    def _tables(self, attempt: Attempt, columns: Columns) -> list[tuple[Shape, Table]]:
        return [
            each for each in columns.tables(*METRICS) if self._has_superseded or each[1].first_step <= attempt.limit
        ]

    def _entries(self, attempt: Attempt) -> Iterator[_Entry]:
        """By step. What was added to a step later comes after the rest of that step."""
        columns = self._cache.of(attempt)
        tables = [each for each in self._tables(attempt, columns) if self._patterns is None or self._chosen_of(each[0])]
        batches = groupby((each for each in tables if not each[0].is_late), lambda each: each[1].batch)
        entries: Iterator[_Entry] = chain.from_iterable(
            heapq.merge(*(self._entries_of(columns, *each) for each in batch)) for _, batch in batches
        )
        if late := sorted(chain.from_iterable(self._entries_of(columns, *each) for each in tables if each[0].is_late)):
            entries = heapq.merge(entries, late, key=itemgetter(0))
        if self._has_superseded or attempt.limit >= columns.index.reached:
            return entries
        return takewhile(lambda entry: entry[0] <= attempt.limit, entries)

    def _entries_of(self, columns: Columns, shape: Shape, table: Table) -> Iterator[_Entry]:
        chosen, ranks = self._chosen_of(shape), self._ranks_of(shape)
        values: list[Iterable[Any]] = [columns.cells(table, FIRST_VALUE + at) for at in chosen.values()]
        values += [repeat(count, table.rows) for count in ranks.values()]
        rows = zip(*values, strict=True) if values else repeat((), table.rows)
        cells = map(dict, map(zip, repeat([*chosen, *ranks]), rows))
        steps, orders, epochs, times = (columns.cells(table, each) for each in (STEP, ORDER, EPOCH, TIME))
        return zip(steps, orders, epochs, times, cells, strict=True)

    def _chosen_of(self, shape: Shape) -> dict[str, int]:
        """The columns that were asked for, each with its place among the shape's names."""
        if shape not in self._chosen:
            self._chosen[shape] = {
                name: at
                for at, name in enumerate(self._column_names(shape))
                if self._patterns is None
                or any(matches(name, each) or shape.names[at] == each for each in self._patterns)
            }
        return self._chosen[shape]

    def _ranks_of(self, shape: Shape) -> dict[str, int]:
        if not shape.ranks:
            return {}
        counts, chosen = dict(shape.ranks), self._chosen_of(shape)
        return {f"ranks/{name}": counts[shape.names[at]] for name, at in chosen.items() if shape.names[at] in counts}

    def _column_names(self, shape: Shape) -> list[str]:
        """A metric that is named like a column of the place, such as `time`, becomes `train/time`."""
        columns = []
        for name in shape.names:
            column = name
            while column in self.place or column in self._reserved or (column != name and column in self._logged):
                column = f"train/{column}"
            columns.append(column)
        return columns
