"""One run's recorded values as arrays, for any range of steps."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eventbus._record.column_cache import ColumnCache
from eventbus._record.columns import FIRST_VALUE, METRICS, STEP, TIME, Columns, Shape, Table
from eventbus._state.attempts import Attempt, RunRecord

Array: TypeAlias = NDArray[Any]
Steps: TypeAlias = tuple[float, float]
"""The first and the last of a range."""
ALL_STEPS: Steps = (0, math.inf)


class Piece(NamedTuple):
    """A range of one attempt's steps."""

    attempt: Attempt
    first: float
    last: float


class Points(NamedTuple):
    """In the order of the steps."""

    steps: Array
    values: Array


def cells(columns: Columns, table: Table, column: int) -> Array:
    return np.frombuffer(columns.read(table, column), np.int64 if column == STEP else np.float64)


def matrix(columns: Columns, shape: Shape, table: Table) -> Array:
    """A row for each name."""
    return np.frombuffer(columns.read(table, FIRST_VALUE, len(shape.names))).reshape(-1, table.rows)


def joined(parts: Sequence[Points]) -> Points:
    if not parts:
        return Points(np.empty(0, np.int64), np.empty(0))
    steps, values = (np.concatenate(each) for each in zip(*parts, strict=True))
    if (steps[1:] >= steps[:-1]).all():
        return Points(steps, values)
    order = np.argsort(steps, kind="stable")
    return Points(steps[order], values[order])


class RunValues:
    def __init__(self, run: RunRecord, cache: ColumnCache) -> None:
        self.run, self.columns_of = run, cache.of
        # A later evaluation stays off the curves, since it may be of other weights.
        self.trained = [each for each in run.attempts if not each.only_looked]
        self.drawn = [Piece(attempt, 0, step) for attempt, step in run.ancestors()]
        self.drawn += [Piece(each, 0, each.limit) for each in self.trained if each.limit >= 0]
        self.superseded = [Piece(each, each.limit + 1, math.inf) for each in self.trained if each.limit < each.step]

    def tables(self, piece: Piece, *kinds: str) -> Iterator[tuple[Columns, Shape, Table]]:
        columns = self.columns_of(piece.attempt)
        for shape, table in columns.tables(*kinds):
            if table.first_step <= piece.last and table.last_step >= piece.first:
                yield columns, shape, table

    @cached_property
    def names(self) -> dict[str, bool]:
        """Its metrics, each with whether the steps log it."""
        shapes = {shape: None for piece in self.drawn + self.superseded for _, shape, _ in self.tables(piece, *METRICS)}
        return {name: shape.kind == "steps" for shape in shapes for name in shape.names}

    def points(self, name: str, steps: Steps = ALL_STEPS, pieces: Sequence[Piece] | None = None) -> Points:
        """They may begin before the range and end after it. If there are points beyond it, they do."""
        parts = []
        for piece in self.drawn if pieces is None else pieces:
            found = [each for each in self.tables(piece, *METRICS) if name in each[1].names]
            for columns, shape, table in _near(found, steps):
                column = FIRST_VALUE + shape.names.index(name)
                parts.append(_within(piece, cells(columns, table, STEP), cells(columns, table, column)))
        return joined(parts)

    def at_step(self, step: int) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {}
        for piece in (each for each in self.drawn if step <= each.last):
            for columns, shape, table in self.tables(Piece(piece.attempt, step, step), *METRICS):
                rows = matrix(columns, shape, table)[:, cells(columns, table, STEP) == step].tolist()
                for name, values in zip(shape.names, rows, strict=True):
                    if values:
                        found.setdefault(name, []).extend(values)
        return found

    def seconds(self, steps: Steps = ALL_STEPS) -> Points:
        """Of training at each step, without the waits between attempts. A branch goes on from its parent's."""
        parts, inherited = [], 0.0
        for piece, following in zip(self.drawn, [*self.drawn[1:], None], strict=False):
            offset = inherited + piece.attempt.seconds_before - piece.attempt.start.time
            found = self._times(piece, steps)
            parts.append(Points(found.steps, found.values + offset))
            if following is not None and following.attempt.run is not piece.attempt.run:
                at_the_fork = self._times(piece, (piece.last, piece.last)).values
                inherited = offset + (at_the_fork[-1] if len(at_the_fork) else piece.attempt.start.time)
        found = joined(parts)
        is_first = np.diff(found.steps, prepend=-1) > 0
        return Points(found.steps[is_first], found.values[is_first])

    def _times(self, piece: Piece, steps: Steps) -> Points:
        tables = _near([each for each in self.tables(piece, *METRICS) if not each[1].is_late], steps)
        return joined([_within(piece, cells(of, table, STEP), cells(of, table, TIME)) for of, _, table in tables])

    def epochs(self) -> Points:
        """How many epochs were complete, at each step where that is known."""
        found: dict[float, float] = {}
        for piece in self.drawn:
            for columns, shape, table in self.tables(piece, "epochs"):
                is_kept = cells(columns, table, STEP) <= piece.last
                found.update(matrix(columns, shape, table)[:, is_kept].T.tolist())
        steps = sorted(found)
        return Points(np.array(steps), np.array([found[step] for step in steps]))

    def by_time(self, kind: str) -> Iterator[tuple[Attempt, Shape, Array, Array]]:
        """Tables of system figures, with the seconds of training at each row. Superseded time was spent too."""
        for attempt in self.trained:
            for columns, shape, table in self.tables(Piece(attempt, *ALL_STEPS), kind):
                seconds = np.maximum(0, cells(columns, table, TIME) - attempt.start.time) + attempt.seconds_before
                yield attempt, shape, seconds, matrix(columns, shape, table)


def _within(piece: Piece, steps: Array, values: Array) -> Points:
    if piece.first <= 0 and piece.last == math.inf:
        return Points(steps, values)
    is_kept = (steps >= piece.first) & (steps <= piece.last)
    return Points(steps[is_kept], values[is_kept])


def _near(tables: list[tuple[Columns, Shape, Table]], steps: Steps) -> list[tuple[Columns, Shape, Table]]:
    first = max((table.last_step for _, _, table in tables if table.last_step < steps[0]), default=steps[0])
    last = min((table.first_step for _, _, table in tables if table.first_step > steps[1]), default=steps[1])
    return [each for each in tables if each[2].last_step >= first and each[2].first_step <= last]
