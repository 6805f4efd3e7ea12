"""Joins each run in a file to the runs that resume it, leaving out the steps that they repeat."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from eventbus import events as ev
from eventbus._recording.reading import read_chunks

_MEASUREMENTS = (ev.Step, ev.Log, ev.EvalEnd, ev.PredictEnd, ev.EpochEnd, ev.Sample)


@dataclass
class Attempt:
    history: "History"
    first: ev.Event
    last: ev.Event
    kept_until: float = math.inf

    @property
    def trains(self) -> bool:
        return _trains(self.first)


@dataclass(eq=False)
class History:
    name: str
    label: str
    """The name, with a number if an earlier history has it too."""
    attempts: list[Attempt] = field(default_factory=list)


class Recording:
    """Reads the file twice, since only a later run tells which of an earlier one's steps count."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        on_progress: Callable[[int], object] | None = None,
        on_event: Callable[[ev.Event], None] | None = None,
    ) -> None:
        self.histories: list[History] = []
        self._path, self._on_progress = path, on_progress
        self._attempts: list[Attempt] = []
        self._newest: dict[str, History] = {}
        self._names: Counter[str] = Counter()
        self._count = 0
        for attempt, event in _by_attempt(chain.from_iterable(read_chunks(path, on_progress)), self._begin):
            attempt.last = attempt.last if type(attempt.last) is ev.RunEnd else event
            self._count += 1
            if on_event is not None:
                on_event(event)

    def _begin(self, first: ev.Event) -> Attempt:
        name, trains = first.name if isinstance(first, ev.RunStart) else first.run, _trains(first)
        history = self._newest.get(name)
        if history is None or not (first.step or (trains and not any(each.last.step for each in history.attempts))):
            self._names[name] += 1
            number = self._names[name]
            history = self._newest[name] = History(name, name if number == 1 else f"{name} ({number})")
            self.histories.append(history)
        for earlier in history.attempts if trains else ():
            earlier.kept_until = min(earlier.kept_until, first.step)
        history.attempts.append(attempt := Attempt(history, first, first))
        self._attempts.append(attempt)
        return attempt

    def __iter__(self) -> Iterator[tuple[Attempt, ev.Event]]:
        events = chain.from_iterable(read_chunks(self._path, self._on_progress, quiet=True))
        attempts = iter(self._attempts)
        # The file may have grown in the meantime.
        for attempt, event in _by_attempt(islice(events, self._count), lambda _: next(attempts)):
            if event.step <= attempt.kept_until or type(event) not in _MEASUREMENTS:
                yield attempt, event


def _trains(first: ev.Event) -> bool:
    return not isinstance(first, ev.RunStart) or first.task == "train"


def _by_attempt(events: Iterator[ev.Event], begin: Callable[[ev.Event], Attempt]) -> Iterator[tuple[Attempt, ev.Event]]:
    current: dict[str, Attempt] = {}
    for event in events:
        attempt = current.get(event.run)
        if attempt is None or (type(event) is ev.RunStart and event != attempt.first):
            attempt = current[event.run] = begin(event)
        yield attempt, event
