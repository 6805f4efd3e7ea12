"""Sends runs to an experiment tracker. Each tracker brings a `TrackerSink` and a `TrackerClient`."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from eventbus import RunState, SinkContext
from eventbus import events as ev
from eventbus._view import phrases
from eventbus._view.paths import DEFAULT_FOLDER
from eventbus.extending import Rows
from eventbus.sinks._placing import may_still_change_run, start_of
from eventbus.sinks._remote.courier import HelperCourier
from eventbus.sinks._remote.failures import Refused, TryLater, Unusable
from eventbus.sinks._remote.helper import Helper, is_trained_here
from eventbus.sinks._remote.ledger import Entry
from eventbus.sinks._remote.outbox import Job, Outbox
from eventbus.sinks._remote.points import KINDS, MOST_BYTES, Point, Points
from eventbus.sinks._remote.sink import RemoteSink

LEDGERS = DEFAULT_FOLDER / ".trackers"
_SECONDS_BETWEEN_BATCHES = 2.0


class About(NamedTuple):
    """Which attempt a call is for. Every call has it, so that a new helper process can carry on."""

    key: str
    """The same for all the attempts of one run."""
    attempt: str
    start: ev.RunStart
    """Without the configuration."""
    joined: Any
    """The user's own run on the tracker, if this goes there. It is theirs to end."""
    is_trained_here: bool


class TrackerSink(RemoteSink):
    event_types = KINDS
    min_interval = 1.0
    wants_history = takes_rows = True


class TrackerClient(ABC):
    """Talks to one tracker, usually in a helper process. `failures` lists what to raise."""

    @abstractmethod
    def open(self, about: About) -> int:
        """Find or make the run. Returns the last `delivered` of this attempt that the tracker has."""

    @abstractmethod
    def configure(self, about: About, config: dict[str, Any]) -> None: ...

    @abstractmethod
    def annotate(self, about: About, notes: dict[str, str]) -> None: ...

    @abstractmethod
    def log(self, about: About, points: list[Point], delivered: int) -> None: ...

    @abstractmethod
    def end(self, about: About, status: ev.Status, time: float) -> None:
        """Points may still follow, since the end goes first."""

    @abstractmethod
    def close(self, about: About, status: ev.Status) -> None: ...

    @abstractmethod
    def leave(self, was_killed: bool) -> None:
        """The helper's last call. `was_killed` is about the process that started it."""


class _Attempt(Outbox):
    def __init__(self, state: RunState, joined: Any) -> None:
        super().__init__(state)
        self.joined = joined
        self.points = Points()
        self.entry: Entry | None = None
        self.told_config: object = None
        self.told_alert: ev.Alert | None = None
        self.finished: set[Job] = set()

    def add(self, events: Sequence[ev.Event | Rows], state: RunState) -> None:
        self.state = state
        self.points.add(events)
        if self.entry is not None:
            self.entry.update(state)

    def gaps(self) -> dict[Job, float | None]:
        state, has_ended = self.state, self.state.end is not None
        if Job.OPENING not in self.finished:
            return {Job.OPENING: None if may_still_change_run(state) else 0}
        is_all_told = has_ended and not self.points and Job.END in self.finished
        return {
            Job.ALERTS: _SECONDS_BETWEEN_BATCHES if state.alerts and state.alerts[-1] is not self.told_alert else None,
            Job.END: 0 if has_ended and Job.END not in self.finished else None,
            Job.LIVE: _SECONDS_BETWEEN_BATCHES if state.config is not self.told_config else None,
            Job.POINTS: (0 if self.points.has_a_whole_batch else _SECONDS_BETWEEN_BATCHES) if self.points else None,
            Job.CLOSING: 0 if is_all_told and Job.CLOSING not in self.finished else None,
        }

    def mark_done(self, job: Job, now: float) -> None:
        self.finished.add(job)
        if job is not Job.OPENING:  # so that the configuration follows at once
            super().mark_done(job, now)

    def is_owed(self) -> bool:
        return bool(self.points) or (self.state.end is not None and Job.CLOSING not in self.finished)

    def is_full(self) -> bool:
        return self.points.size > MOST_BYTES // 8

    def is_worth_waiting_for(self) -> bool:
        return self.is_owed()


class TrackerCourier(HelperCourier[_Attempt]):
    def __init__(self, service: str, sink: str, context: SinkContext, helper: Helper) -> None:
        self.joined: dict[str, Any] = {}
        """By attempt, for those that go to a run of the user's own."""
        self._context, self._ledger = context, (LEDGERS / sink).absolute()
        super().__init__(service, sink, helper, shortest_pause=0.5)

    def new_outbox(self, state: RunState) -> _Attempt:
        return _Attempt(state, self.joined.pop(state.run, None))

    def caller(self, joined: Any) -> Callable[..., Any]:
        """What calls the client's methods by name."""
        return self._helper.call

    def deliver(self, job: Job, outbox: _Attempt) -> None:
        if outbox.entry is None:
            self._wait_for_earlier_attempts(outbox)
            entry = Entry(self._ledger, outbox.state, self._context)
            with self.lock:
                outbox.entry = entry
                entry.update(outbox.state)
        state, entry, call = outbox.state, outbox.entry, self.caller(outbox.joined)
        start = start_of(state).model_copy(update={"config": {}})
        about = About(entry.key, entry.attempt, start, outbox.joined, state.trains and is_trained_here(state))
        # A later evaluation must not make a run that died look finished.
        status = (None if state.trains else entry.status_so_far) or (state.end.status if state.end else "unknown")
        match job:
            case Job.OPENING:
                try:
                    outbox.points.delivered = call("open", about)
                except Refused as error:
                    raise Unusable(str(error)) from None
            case Job.LIVE:
                with _once(lambda: setattr(outbox, "told_config", state.config)):
                    call("configure", about, dict(state.config))
            case Job.ALERTS:
                alert = state.alerts[-1]
                with _once(lambda: setattr(outbox, "told_alert", alert)):
                    call("annotate", about, _notes(alert))
            case Job.END:
                call("end", about, status, state.time)
                if state.trains or entry.status_so_far is None:
                    call("annotate", about, _closing_notes(state))
            case Job.POINTS:
                self._send_points(call, about, outbox)
            case Job.CLOSING:
                call("close", about, status)

    def _wait_for_earlier_attempts(self, outbox: _Attempt) -> None:
        """Wait until earlier attempts are delivered. Their ends would otherwise mark the resumed run as ended."""
        outboxes = self.outboxes()
        earlier = outboxes[: outboxes.index(outbox)] if outbox in outboxes else []
        if any(each.state.name == outbox.state.name and each.state.end and each.is_owed() for each in earlier):
            raise TryLater(0.2)

    def _send_points(self, call: Callable[..., Any], about: About, outbox: _Attempt) -> None:
        with self.lock:
            batch, delivered = outbox.points.next_batch()
            dropped, outbox.points.dropped = outbox.points.dropped, 0
        self.has_dropped |= dropped > 0
        if dropped and self.trouble is None:  # otherwise the outage's warning has said it
            self.warn_once("dropped", f"{self.service} cannot keep up, so it will miss points; {self.advice}")
        with _once(lambda: outbox.points.forget(len(batch), delivered)):
            call("log", about, batch, delivered)


@contextlib.contextmanager
def _once(forget: Callable[[], None]) -> Iterator[None]:
    """Calls `forget` after a block that need not be tried again, because it worked or was refused."""
    try:
        yield
    except Refused:
        forget()
        raise
    forget()


def _notes(alert: ev.Alert) -> dict[str, str]:
    return {"last_alert": f"{phrases.source(alert, alert.rule)} at step {alert.step}: {alert.text}"}


def _closing_notes(state: RunState) -> dict[str, str]:
    error = state.end and state.end.error
    notes = {"status": state.status, "error": (error.traceback or f"{error.type}: {error.message}") if error else ""}
    return {**notes, "best": phrases.best(state.best, state)} if state.best else notes
