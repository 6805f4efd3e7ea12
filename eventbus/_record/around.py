"""What a run recorded at one step and beside it. Where the file has marks, little else is read."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from eventbus import events as ev
from eventbus._record.cursor import Cursor
from eventbus._record.folds import Folds
from eventbus._record.marks import last_mark
from eventbus._state.attempts import Attempt, RunRecord
from eventbus._state.rows import Block, Item, event_of
from eventbus._view.series import series_of

_NEIGHBOURS = 2
_SECONDS_FOR_AN_ALERT = 10.0  # it is written a little after the step that it is about
_NOTED = (ev.Alert, ev.Message, ev.Checkpoint, ev.RunEnd)


@dataclass
class Logged:
    """At one step. A name that came again there has several values."""

    time: float
    values: dict[str, list[float]] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    """For the values that only some ranks reported."""


@dataclass
class Around:
    """One attempt's part. Beside the step itself it has the nearest that were logged."""

    attempt: Attempt
    step: int
    is_superseded: bool
    logged: dict[int, Logged] = field(default_factory=dict)
    events: list[ev.Event] = field(default_factory=list)

    def add(self, item: Item) -> None:
        if type(item) is Block:
            steps = item.places()[1]
            near = self._nearest({*steps, *self.logged})
            for layout, row, step in zip(item.layouts, item.data, steps, strict=True):
                if step in near:
                    self._add_values(event_of(layout, row), "")
        elif isinstance(item, ev.EvalEnd | ev.PredictEnd):
            self._add_values(item, f"{series_of(item.split)}/")
        elif isinstance(item, _NOTED):
            self.events.append(item)

    def _add_values(self, event: ev.Step | ev.Log | ev.EvalEnd | ev.PredictEnd, prefix: str) -> None:
        logged = self.logged.setdefault(event.step, Logged(event.time))
        for name, value in event.metrics.items():
            logged.values.setdefault(prefix + name, []).append(value)
        logged.ranks |= {prefix + name: count for name, count in (event.ranks or {}).items()}
        self.logged = {step: self.logged[step] for step in self._nearest(set(self.logged))}

    def _nearest(self, steps: set[int]) -> list[int]:
        before = sorted(step for step in steps if step < self.step)[-_NEIGHBOURS:]
        after = sorted(step for step in steps if step > self.step)[:_NEIGHBOURS]
        return [*before, *steps & {self.step}, *after]

    @property
    def complete_at(self) -> float:
        """The time after which only a late value can add anything."""
        after = [each.time for step, each in self.logged.items() if step > self.step]
        return max(after) + _SECONDS_FOR_AN_ALERT if len(after) == _NEIGHBOURS else math.inf


def around(run: RunRecord, step: int, folds: Folds) -> list[Around]:
    """Of each attempt that was at this step, a branch's ancestors included."""
    limits = [*run.ancestors(), *((each, each.limit) for each in run.attempts)]
    found = []
    for attempt, limit in limits:
        has_late_values = folds.figures_of(attempt).progress.has_late_values
        is_of_another_run = attempt.run is not run
        if step > attempt.step or (is_of_another_run and step > limit):
            continue
        if step >= attempt.start.step or has_late_values:
            found.append(_read(Around(attempt, step, step > limit), to_the_end=has_late_values))
    return [each for each in found if step in each.logged or step > each.attempt.start.step]


def values_at(run: RunRecord, step: int, folds: Folds, beside: tuple[str, float]) -> dict[str, float]:
    """Those of its training, since a later evaluation may be of other weights.

    `beside` is a name and a value. If the step was evaluated twice, it says which time is meant.
    """
    values: dict[str, list[float]] = {}
    for part in around(run, step, folds):
        if step in part.logged and not (part.is_superseded or part.attempt.only_looked):
            for name, more in part.logged[step].values.items():
                values.setdefault(name, []).extend(more)
    return chosen_beside(values, *beside)


def chosen_beside(values: Mapping[str, list[float]], metric: str, value: float) -> dict[str, float]:
    """One value for each name: that of the same evaluation as this value, and otherwise the last."""
    own = values.get(metric, [])
    at = own.index(value) if value in own else -1
    return {name: each[at if len(each) == len(own) else -1] for name, each in values.items()} | {metric: value}


def _read(found: Around, *, to_the_end: bool) -> Around:
    for items in _items_from_before(found.attempt, found.step):
        for item in items:
            found.add(item)
        if not to_the_end and items[-1].time > found.complete_at:
            break
    first, last = min([found.step, *found.logged]), max([found.step, *found.logged])
    found.events = [each for each in found.events if first <= each.step <= last]
    return found


def _items_from_before(attempt: Attempt, step: int) -> Iterator[list[Item]]:
    source, part = attempt.parts[0]
    mark = last_mark(source.path, step - 1) if len(attempt.parts) == 1 and source.has_writers_summary else None
    for _ in range(_NEIGHBOURS):  # each mark further back has at least one more step after it
        mark = mark and last_mark(source.path, mark.step - 1)
    if mark is None or mark.place > part.end:
        return Cursor().read(attempt)
    return Cursor.at(part, mark.place).read(attempt)
