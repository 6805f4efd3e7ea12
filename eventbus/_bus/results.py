"""Makes one result of an evaluation whose scalars are reported one by one."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._state.rows import Block, Item

_SECONDS_FOR_THE_NEXT_PART = 0.1  # short, since a kill loses what is held


def result_part(**fields: Any) -> ev.EvalEnd:
    """Queue this in place of `EvalEnd`, if more of the same evaluation may follow."""
    return ev.EvalEnd(**fields)


class _Gathered(NamedTuple):
    first: ev.EvalEnd
    metrics: dict[str, float]


class Results:
    """Passes items on in order, except that logged values overtake a result that is not yet whole."""

    def __init__(self, publish: Callable[[Item], None]) -> None:
        self._publish = publish
        self._gathered: dict[tuple[str, str], _Gathered] = {}
        self._last_part_at = 0.0

    def add(self, item: Item) -> None:
        if self._gathered and (type(item) is not Block or item.has_steps):
            self.release(item.run)
        self._publish(item)

    def add_part(self, part: ev.EvalEnd) -> None:
        key = part.run, part.split
        found = self._gathered.get(key)
        if found is not None and (found.first.step != part.step or not found.metrics.keys().isdisjoint(part.metrics)):
            self.release(part.run)
        self._gathered.setdefault(key, _Gathered(part, {})).metrics.update(part.metrics)
        self._last_part_at = monotonic()

    def release(self, run: str | None = None) -> None:
        for key in [each for each in self._gathered if run in (None, each[0])]:
            first, metrics = self._gathered.pop(key)
            self._publish(ev.EvalEnd(**{**dict(first), "metrics": metrics}))

    @property
    def due_at(self) -> float:
        return self._last_part_at + _SECONDS_FOR_THE_NEXT_PART if self._gathered else math.inf
