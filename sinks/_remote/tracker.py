"""Sends runs to an experiment tracker. Each tracker brings a `TrackerSink` and a `RemoteRun`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus._view import phrases
from eventbus._view.series import Tags
from eventbus.sinks._remote.places import counter_of, mark_of
from eventbus.sinks._remote.points import KINDS, Point, Spacing, in_batches, point_of
from eventbus.sinks._remote.service import Service

_NEWEST = "newest_attempt"
_LONGEST_NOTE = 5000


class RemoteRun(ABC):
    """A run on a tracker. Any call may be repeated after a failure, and `failures` lists what to raise."""

    @abstractmethod
    def read_notes(self, *names: str) -> dict[str, str]:
        """Those of these notes that it has now."""

    @abstractmethod
    def write_notes(self, notes: Mapping[str, str]) -> None: ...

    @abstractmethod
    def configure(self, config: dict[str, Any]) -> None: ...

    @abstractmethod
    def log(self, points: list[Point]) -> None: ...

    def begin(self) -> None:  # noqa: B027
        """Show it as running. This and `end` are called only for the attempt that sets the status."""

    def end(self, status: str, time: float) -> None:  # noqa: B027
        """Called after the note `status` has been written."""

    def close(self) -> None:  # noqa: B027
        """The last call."""


class TrackerSink(Sink):
    """`write` returns once the tracker has what it was given. During an outage the rest waits in the record."""

    event_types = KINDS
    min_interval = 2.0
    is_remote = wants_history = True
    service_name = ""
    orders_by_time = False
    """Whether the tracker merges equal points, and knows a step's last value only by its millisecond."""

    @abstractmethod
    def find_run(self, state: RunState) -> RemoteRun:
        """Find or make the attempt's run. Raise `Unusable` if that cannot be done."""

    def open(self) -> None:
        patience = self.bus_context.patience_seconds
        self._service = Service(self.service_name, patience, shortest_pause=0.25, longest_pause=15.0)
        self._attempts: dict[tuple[str, float], _Attempt] = {}

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if (key := (state.run, state.start.time)) not in self._attempts:
            self._attempts[key] = _Attempt(self._service, self.find_run, Spacing() if self.orders_by_time else None)
        self._attempts[key].write(events, state)

    def close(self) -> None:
        if self.bus_context.is_replay:
            self._service.raise_if_off()


class _Attempt:
    def __init__(self, service: Service, find_run: Callable[[RunState], RemoteRun], spacing: Spacing | None) -> None:
        self._insist, self._find_run, self._spacing = service.insist, find_run, spacing
        self._run: RemoteRun | None = None
        self._tags = Tags()
        self._waiting: list[Point] = []
        self._seen = self._delivered = 0
        self._told_config: Mapping[str, Any] = {}
        self._told_alert: ev.Alert | None = None
        self._is_newest = self._has_ended = False

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        if self._has_ended and not events:
            return
        new = [point_of(event, self._tags) for event in events]
        self._waiting += new if self._spacing is None else map(self._spacing.apply, new)
        if state.start.awaits_step and state.end is None:  # its first step will say which run it belongs to
            return
        points, self._waiting = self._waiting, []
        if (run := self._run or self._open(state)) is None:
            return
        if state.config != self._told_config:
            self._insist(partial(run.configure, dict(state.config)))
            self._told_config = state.config
        if self._is_newest and state.alerts and state.alerts[-1] != self._told_alert:
            self._told_alert = alert = state.alerts[-1]
            self._note(run, last_alert=f"{phrases.source(alert, alert.rule)} at step {alert.step}: {alert.text}")
        self._send(run, points, state)
        if state.end is not None:
            self._end(run, state)

    def _open(self, state: RunState) -> RemoteRun | None:
        run = self._run = self._insist(partial(self._find_run, state))
        if run is None:
            return None
        notes = self._insist(partial(run.read_notes, counter_of(state), _NEWEST)) or {}
        self._delivered = int(notes.get(counter_of(state), 0))
        self._is_newest = _sets_status(state, notes)
        self._note(run, **_opening_notes(state))
        if self._is_newest:
            self._note(run, status="running", **{_NEWEST: repr(state.start.time)})
            self._insist(run.begin)
        return run

    def _send(self, run: RemoteRun, points: list[Point], state: RunState) -> None:
        """The tracker keeps the count with the run, so that a replay or a new companion sends only the rest."""
        known = min(len(points), max(0, self._delivered - self._seen))
        self._seen += known
        for batch in in_batches(points[known:]):
            self._insist(partial(run.log, batch))
            self._seen += len(batch)
            self._note(run, **{counter_of(state): str(self._seen)})

    def _end(self, run: RemoteRun, state: RunState) -> None:
        # The notes are read again, since a requeued job may have begun while this one's points were on their way.
        if _sets_status(state, self._insist(partial(run.read_notes, _NEWEST)) or {}):
            self._note(run, **_closing_notes(state))
            self._insist(partial(run.end, state.run_status, state.time))
        self._insist(run.close)
        # Only the count is needed from here on. After a full disk, points can follow the end.
        self._run, self._has_ended, self._told_config = None, True, {}

    def _note(self, run: RemoteRun, **notes: str) -> None:
        self._insist(partial(run.write_notes, {name: text[-_LONGEST_NOTE:] for name, text in notes.items()}))


def _sets_status(state: RunState, notes: Mapping[str, str]) -> bool:
    """The run's status is that of its newest attempt at training. An evaluation sets it only on a run of its own."""
    began = state.start.time
    newest = float(notes.get(_NEWEST, began))
    return newest == began or (state.trains and newest < began)


def _opening_notes(state: RunState) -> dict[str, str]:
    start, notes = state.start, {mark_of(state): "true"}
    if start.parent is not None and state.run == state.first_attempt:
        notes.update(parent=start.parent, parent_step=str(start.step))
    return notes


def _closing_notes(state: RunState) -> dict[str, str]:
    notes: dict[str, str] = {"status": state.run_status}
    if state.status == state.run_status:
        error = state.end and state.end.error
        notes["error"] = (error.traceback or phrases.error_line(error)) if error else ""
    if state.best is not None:
        notes["best"] = phrases.best(state.best, state)
    return notes
