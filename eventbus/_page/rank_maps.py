"""System figures of several ranks, as heat maps over ranks and time."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

from eventbus._page.packing import packed
from eventbus._state.rank_figures import LOW_IS_WORSE, ranks_in_a_row

_MOST_COLUMNS = 128


class RankMap:
    """One figure of one attempt. Samples that share a column leave their worst value in it."""

    def __init__(self, name: str, world_size: int) -> None:
        self.world_size = world_size
        self.columns: list[tuple[float, Sequence[float]]] = []
        """The second at which each ends, and a value for each row of ranks."""
        self._worst = min if name in LOW_IS_WORSE else max
        self._samples, self._width = 0, 1

    def add(self, seconds: float, values: Sequence[float]) -> None:
        if len(values) != math.ceil(self.world_size / ranks_in_a_row(self.world_size)):
            return
        if self._samples % self._width:
            values = self._joined(self.columns.pop()[1], values)
        elif len(self.columns) == _MOST_COLUMNS:
            pairs = zip(self.columns[::2], self.columns[1::2], strict=True)
            self.columns = [(later[0], self._joined(earlier[1], later[1])) for earlier, later in pairs]
            self._width *= 2
        self.columns.append((seconds, array("d", values)))
        self._samples += 1

    def _joined(self, earlier: Sequence[float], later: Sequence[float]) -> Sequence[float]:
        pairs = zip(earlier, later, strict=True)
        return array("d", (self._worst(filter(math.isfinite, pair), default=math.nan) for pair in pairs))


def rank_map(name: str, attempts: Sequence[tuple[float, RankMap]]) -> dict[str, Any]:
    """Each attempt comes with the seconds before it. Those with another number of ranks than the last are left out."""
    world_size = attempts[-1][1].world_size
    columns = [
        (before + seconds, values)
        for before, each in attempts
        if each.world_size == world_size
        for seconds, values in each.columns
    ]
    size = ranks_in_a_row(world_size)
    rows = [(first, min(first + size, world_size) - 1) for first in range(0, world_size, size)]
    return {
        "name": f"{name} by rank",
        "names": [f"rank {first}" if first == last else f"ranks {first}-{last}" for first, last in rows],
        "steps": packed((seconds for seconds, _ in columns), is_exact=True),
        "cells": packed(values[row] for row in range(len(rows)) for _, values in columns),
    }
