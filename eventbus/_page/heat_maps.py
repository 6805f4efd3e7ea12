"""Metrics that come by the hundred, as heat maps over layers and steps."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from eventbus._page.packing import packed
from eventbus._page.values import ALL_STEPS, Array, RunValues, Steps, cells, matrix
from eventbus._record.columns import METRICS, STEP, Columns, Shape, Table
from eventbus._state.names import LAYERS, bulk_among, pattern_of
from eventbus._view import format as fmt

MOST_COLUMNS = 128


def heat_maps(values: RunValues, steps: Steps = ALL_STEPS) -> list[dict[str, Any]]:
    """One for each set of names that are alike. A cell has the value of its stretch that is furthest from 0."""
    bulk = bulk_among(tuple(values.names))
    alike: dict[str, list[str]] = {}
    for name in filter(bulk.__contains__, values.names):
        pattern = next((f"{prefix}*" for prefix in LAYERS if name.startswith(prefix)), pattern_of(name))
        alike.setdefault(pattern, []).append(name)
    return [{"name": pattern, "names": names, **_Map(values, names, steps).drawn()} for pattern, names in alike.items()]


def _columns_for(steps: Array) -> tuple[Array, Array, Array, int]:
    """Each column's first and last step, the places between columns, and the most steps in one.

    No column is narrow, or a spike among steps that were logged densely would get less than a pixel.
    """
    if not len(steps):
        return steps, steps, steps, 1
    width, gaps = math.ceil((steps[-1] - steps[0] + 1) / MOST_COLUMNS), np.diff(steps)
    if (gaps >= width).all():
        return steps, steps, np.append(steps[0] - (gaps[0] if len(gaps) else 1), steps) + 0.5, 1
    stretches, starts, counts = np.unique((steps - steps[0]) // width, return_index=True, return_counts=True)
    edges = steps[0] + np.append(0, stretches + 1) * width - 0.5
    return steps[starts], steps[starts + counts - 1], edges, int(counts.max())


class _Map:
    def __init__(self, values: RunValues, names: list[str], steps: Steps) -> None:
        self._values, self._rows, self._range = values, {name: row for row, name in enumerate(names)}, steps
        self._places: dict[Shape, tuple[list[int], list[int]]] = {}

    def _tables(self) -> Iterator[tuple[Columns, Shape, Table, Array, Array]]:
        """Each with the places of its rows that are in the range, and their steps."""
        for piece in self._values.drawn:
            wanted = piece._replace(first=self._range[0], last=min(piece.last, self._range[1]))
            for columns, shape, table in self._values.tables(wanted, *METRICS):
                if shape not in self._places:
                    found = [at for at, name in enumerate(shape.names) if name in self._rows]
                    self._places[shape] = found, [self._rows[shape.names[at]] for at in found]
                if self._places[shape][0]:
                    steps = cells(columns, table, STEP)
                    kept = np.flatnonzero((steps >= wanted.first) & (steps <= wanted.last))
                    kept = kept[np.argsort(steps[kept], kind="stable")]
                    if len(kept):
                        yield columns, shape, table, kept, steps[kept]

    def drawn(self) -> dict[str, Any]:
        steps = np.unique(np.concatenate([np.empty(0, np.int64), *(each[-1] for each in self._tables())]))
        firsts, lasts, edges, size = _columns_for(steps)
        low = np.full((len(self._rows), len(firsts)), np.nan)
        high, first_odd = low.copy(), dict[tuple[int, int], tuple[int, float]]()
        for columns, shape, table, kept, at in self._tables():
            own_rows, rows = self._places[shape]
            values = matrix(columns, shape, table)[own_rows][:, kept]
            in_column = np.searchsorted(firsts, at, "right") - 1
            touched, starts = np.unique(in_column, return_index=True)
            is_odd, place = ~np.isfinite(values), np.ix_(np.array(rows), touched)
            finite = np.where(is_odd, np.nan, values)
            low[place] = np.fmin(low[place], np.fmin.reduceat(finite, starts, axis=1))
            high[place] = np.fmax(high[place], np.fmax.reduceat(finite, starts, axis=1))
            for row, stretch in np.argwhere(np.logical_or.reduceat(is_odd, starts, axis=1)):
                first = starts[stretch] + np.argmax(is_odd[row, starts[stretch] :])
                first_odd.setdefault((rows[row], touched[stretch]), (at[first].item(), values[row, first]))
        return {
            "firsts": packed(firsts, is_exact=True),
            "steps": packed(lasts, is_exact=True),
            "edges": packed(edges, is_exact=True),
            "size": size,
            "cells": packed(np.where(np.abs(low) > np.abs(high), low, high)),
            # A row that stays NaN is blank, so only the step at which that began gets a cross.
            "nonfinite": [
                [int(row), step, fmt.number(value)]
                for (row, column), (step, value) in first_odd.items()
                if (row, column - 1) not in first_odd or not np.isnan(high[row, column])
            ],
        }
