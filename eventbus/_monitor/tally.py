"""Says which values of different ranks belong together, and makes one value of them."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import mul
from typing import NamedTuple

from eventbus._state.names import LAYERS
from eventbus._state.rows import WEIGHT_OF

CUT_SHORT = WEIGHT_OF
"""The one name in the result of a pass that an exception ended."""
PASS_END = WEIGHT_OF * 2
"""Names `Places.end_of_pass` in a rank's row. Like a weight, it is no metric."""
RULES = {"sum": -1.0, "min": -2.0, "max": -3.0, "whole": -4.0}
"""These stand in for the weight of a value that is not to be averaged. A whole one is the job's already."""

Names = tuple[str, ...]


class Place(NamedTuple):
    """The values at one place are merged, name by name."""

    reached: int
    """The steps that the rank had made. `record` can add to an earlier one."""
    kind: str
    split: str
    step: int
    repeat: int


class Places:
    """Gives one rank's values their places. A name that comes again at a step meets the other ranks' second."""

    def __init__(self, step: int) -> None:
        self.reached = step
        self.stepped_at: float | None = None
        self._repeats: Counter[tuple[str, str, int, str]] = Counter()

    def end_of_pass(self, time: float, seconds: float) -> float:
        """In seconds since the last step, which the ranks made together, as their clocks may differ."""
        return seconds if self.stepped_at is None else time - self.stepped_at

    def of(self, kind: str, split: str, step: int, names: Iterable[str]) -> Place:
        if kind == "step":
            self.reached = step
            self._repeats.clear()
            return Place(step, kind, split, step, 0)
        keys = [(kind, split, step, name) for name in names]
        repeat = max((self._repeats[key] for key in keys), default=0)
        for key in keys:
            self._repeats[key] = repeat + 1
        return Place(self.reached, kind, split, step, repeat)


@lru_cache(maxsize=32)
def metrics_among(names: Names) -> Names:
    return tuple(name for name in names if not name.startswith(WEIGHT_OF))


def is_shared(name: str) -> bool:
    """A layer's norm is the same on all ranks, or its name says whose part it is."""
    return not name.startswith(LAYERS)


class Tally:
    """What the other ranks have at one place. Rows stay packed, so that builtins do the work for a thousand ranks."""

    def __init__(self) -> None:
        self.rows: dict[Names, list[bytes]] = {}
        """By their names: each rank's float64 values."""
        self.is_closed = False
        self._taken: set[str] = set()

    def ranks_with(self, names: Collection[str]) -> int:
        return sum(len(rows) for theirs, rows in self.rows.items() if all(name in theirs for name in names))

    def last_end_of_pass(self) -> float:
        timed = ((names.index(PASS_END), rows) for names, rows in self.rows.items() if PASS_END in names)
        return max((array("d", row)[at] for at, rows in timed for row in rows), default=-math.inf)

    def untaken(self) -> list[str]:
        if self.is_closed:
            return []
        names = dict.fromkeys(name for each in self.rows for name in metrics_among(each))
        return [name for name in names if name not in self._taken]

    def merge(self, own: Mapping[str, float], *, takes_all: bool) -> dict[str, tuple[float, int | None]]:
        """The value of each of rank 0's names, or of every name, and its number of ranks. That is None if whole."""
        parts = {name: [_own_part(own, name)] for name in metrics_among(tuple(own))}
        if takes_all:
            parts |= {name: [] for name in self.untaken() if name not in parts}
        for names, rows in self.rows.items():
            cells, index = array("d", b"".join(rows)), {n: at for at, n in enumerate(names)}
            for name in parts.keys() & index.keys():
                at = index.get(WEIGHT_OF + name)
                weights = None if at is None else cells[at :: len(names)]
                parts[name].append(_Part(cells[index[name] :: len(names)], weights))
        self._taken.update(parts)
        self.is_closed = takes_all
        return {name: _merged(name, each) for name, each in parts.items()}


class _Part(NamedTuple):
    """One metric's values on some ranks."""

    values: "array[float]"
    weights: "array[float] | None"
    """None if each counts once."""


def _own_part(own: Mapping[str, float], name: str) -> _Part:
    weight = own.get(WEIGHT_OF + name)
    return _Part(array("d", [own[name]]), None if weight is None else array("d", [weight]))


def _merged(name: str, parts: Sequence[_Part]) -> tuple[float, int | None]:
    values, weights = array("d"), array("d")
    is_weighted = any(part.weights for part in parts)
    for part in parts:
        values += part.values
        if is_weighted:
            weights += part.weights or array("d", [1.0]) * len(part.values)
    rule = weights[0] if weights else 1.0
    if rule == RULES["whole"] or not is_shared(name):
        return values[0], None
    return _one_value(values, weights, rule), len(values)


def _one_value(values: Sequence[float], weights: Sequence[float], rule: float) -> float:
    if rule == RULES["sum"]:
        return sum(values)
    if values[0] == values[-1] and values.count(values[0]) == len(values):  # a mean would round it
        return values[0]
    if rule in (RULES["min"], RULES["max"]):
        if any(map(math.isnan, values)):
            return math.nan
        return min(values) if rule == RULES["min"] else max(values)
    are_alike = not weights or weights.count(rule) == len(weights)
    if are_alike or not 0 < (total := sum(weights)) < math.inf:
        return sum(values) / len(values)
    return sum(map(mul, values, weights)) / total
