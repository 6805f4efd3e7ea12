"""What one attempt has yet to tell a chat, and when. Every alert is kept, and only the newest results."""

import enum
import math
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from eventbus import RunState
from eventbus import events as ev

Result = ev.EvalEnd | ev.PredictEnd | ev.Log | ev.Sample


class Job(enum.IntEnum):
    """A kind of delivery. Of those that are due for an attempt, the first in this order goes first."""

    OPENING = enum.auto()
    ALERTS = enum.auto()
    END = enum.auto()
    LIVE = enum.auto()
    RESULTS = enum.auto()
    REACTIONS = enum.auto()
    CLOSING = enum.auto()


URGENT = (Job.ALERTS, Job.END)


class Newest(NamedTuple):
    event: Result
    merged: int
    """How many results it stands for."""


def is_news(state: RunState) -> bool:
    """Of an evaluation or prediction on its own, only a bad end is worth disturbing anyone."""
    return state.trains or state.status != "finished"


class Outbox(ABC):
    """Hold the courier's lock while using one."""

    def __init__(self, state: RunState, told: dict[str, Any], *, wants_results: bool) -> None:
        """`told` is empty, or the `told` of an earlier outbox of this attempt."""
        self.state = state
        self.told = {"alerts": 0, "alert_time": 0.0, "results": {}, "end": False, **told}
        """What the chat has got, as JSON data. Its values are replaced and never changed, so a shallow copy is safe."""
        self.alerts: deque[ev.Alert] = deque()
        self.results: dict[str, Newest] = {}
        self.is_closing = False
        """The attempt has ended, or the sink is closing. What is left then goes without gaps."""
        self.failures: Counter[Job] = Counter()
        self.repeated_alerts: int = self.told["alerts"]
        """How many alerts come a second time, because a new companion reads the attempt from its start."""
        self._earlier = dict(self.told)
        self._wants_results = wants_results
        self._done_at = dict.fromkeys(Job, -math.inf)
        self._held_until: dict[tuple[Job, bool], float] = {}

    @abstractmethod
    def gaps(self) -> dict[Job, float]:
        """The jobs that have something to send, with the seconds that each leaves between two of its turns."""

    def add(self, events: Sequence[ev.Event], state: RunState) -> None:
        self.state = state
        self.is_closing |= state.end is not None
        for event in events:
            if isinstance(event, ev.Alert):
                # The count is not enough: an alert that a full disk kept out of the record does not come again.
                if self.repeated_alerts and event.time <= self._earlier["alert_time"]:
                    self.repeated_alerts -= 1
                else:
                    self.alerts.append(event)
            elif isinstance(event, ev.EvalEnd | ev.PredictEnd) and event.metrics and self._wants_results:
                self.keep(event.split, event, counts=True)

    def keep(self, title: str, event: Result, *, counts: bool) -> None:
        if [event.step, event.time] > self._earlier["results"].get(title, []):
            earlier = self.results.get(title)
            self.results[title] = Newest(event, 1 + (earlier.merged if earlier and counts else 0))

    def forget_alerts(self, count: int) -> None:
        times = [self.alerts.popleft().time for _ in range(count)]
        self.told.update(alerts=self.told["alerts"] + count, alert_time=max([self.told["alert_time"], *times]))

    def forget_results(self, told: Sequence[tuple[str, Newest]]) -> None:
        for title, result in told:
            if self.results[title] is result:
                del self.results[title]
        places = {title: [event.step, event.time] for title, (event, _) in told}
        self.told["results"] = {**self.told["results"], **places}

    def due_times(self) -> dict[Job, float]:
        """When each job should next run, on the monotonic clock."""
        return {
            job: max(
                self._done_at[job] + (0 if self.is_closing else gap),
                self._held_until.get((job, self.is_closing), -math.inf),
            )
            for job, gap in self.gaps().items()
        }

    def mark_done(self, job: Job, now: float) -> None:
        self._done_at[Job.LIVE if job is Job.OPENING else job] = now
        del self.failures[job]

    def hold(self, job: Job, until: float, *, was_closing: bool) -> None:
        """A hold on a try that began before the run's end lapses with that end, so that each job gets a try at once."""
        self._held_until[job, was_closing] = until
