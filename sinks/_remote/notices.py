"""What one attempt has yet to tell a person. Only the newest results are kept, and a flood of alerts is cut."""

from collections.abc import Sequence
from typing import NamedTuple

from eventbus import RunState
from eventbus import events as ev
from eventbus.sinks._remote.outbox import URGENT, Outbox

FIRST_ALERTS = 10
"""The most alerts in one message. That many of the oldest are never dropped, as they may be on their way."""
_MOST_ALERTS, _MOST_RESULTS = 30, 30

Result = ev.EvalEnd | ev.PredictEnd | ev.Log | ev.Sample


class Newest(NamedTuple):
    event: Result
    merged: int
    """How many results it stands for."""


def is_news(state: RunState) -> bool:
    """Of an evaluation or prediction on its own, only a bad end is worth disturbing anyone."""
    return state.trains or state.status != "finished"


class Notices(Outbox):
    def __init__(self, state: RunState, *, wants_results: bool) -> None:
        super().__init__(state)
        self.alerts: list[ev.Alert] = []
        self.dropped_alerts = 0
        self.results: dict[str, Newest] = {}
        self.end_is_told = False
        self._wants_results = wants_results

    def add(self, events: Sequence[ev.Event], state: RunState) -> None:
        self.state = state
        for event in events:
            if isinstance(event, ev.Alert):
                self.alerts.append(event)
            elif isinstance(event, ev.EvalEnd | ev.PredictEnd) and event.metrics and self._wants_results:
                self.keep(event.split, event, counts=True)
        # The first alerts name the cause, and the last ones the present.
        excess = max(0, len(self.alerts) - _MOST_ALERTS)
        del self.alerts[FIRST_ALERTS : FIRST_ALERTS + excess]
        self.dropped_alerts += excess

    def keep(self, title: str, event: Result, *, counts: bool) -> None:
        earlier = self.results.get(title)
        if earlier is not None or len(self.results) < _MOST_RESULTS:
            self.results[title] = Newest(event, 1 + (earlier.merged if earlier and counts else 0))

    def forget_results(self, told: Sequence[tuple[str, Newest]]) -> None:
        self.results = {title: each for title, each in self.results.items() if (title, each) not in told}

    def is_owed(self) -> bool:
        return not self.due_times().keys().isdisjoint(URGENT)

    def is_worth_waiting_for(self) -> bool:
        return bool(self.alerts) or (self.state.end is not None and is_news(self.state))
