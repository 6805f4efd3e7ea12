"""Folds events into their attempt's state, and hands both to the workers in batches."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from eventbus import events as ev
from eventbus._bus.backlog import BATCH_BYTES
from eventbus._bus.handlers import Handlers
from eventbus._bus.outlets import Outlets
from eventbus._state.fold import RunFold, stand_in_start
from eventbus._state.rows import Block, Item
from eventbus._state.saved import Past
from eventbus._state.snapshot import RunState
from eventbus._support.warn import Guard, WarnOnce

_TICK_SECONDS = 1.0
_ENDED_KEPT = 16
_MOST_LIVE = 20_000
# A sink with `snapshot_seconds` sees the state after a result before any of these changes it.
_AFTER_RESULT = (ev.EvalEnd, ev.EpochStart)


class Monitor(Protocol):
    """Adds alerts and system figures to a run."""

    wants_each_result: bool

    def observe(self, items: Sequence[Item], state: Callable[[], RunState]) -> list[ev.Event]: ...
    def check_silence(self, now: float) -> list[ev.Event]: ...
    def rest(self) -> None: ...
    def close(self, end: ev.RunEnd) -> ev.RunEnd: ...


@dataclass(eq=False)
class Owner:
    """What a session hands over with its start. An attempt that has an owner takes nothing after its end."""

    is_shown: bool
    """False on other ranks, whose events reach handlers but no sink."""
    monitor: Monitor
    request_stop: Callable[[], str | None]
    data_wait_seconds: Callable[[], float | None] = lambda: None

    def with_waits(self, event: ev.Event) -> ev.Event:
        """System figures carry them too, for the account of a run that is still going or is killed."""
        if type(event) in (ev.SystemStats, ev.RunEnd) and (seconds := self.data_wait_seconds()) is not None:
            return event.model_copy(update={"data_wait_seconds": seconds})
        return event


@dataclass(eq=False)
class _Live:
    fold: RunFold
    owner: Owner | None
    heard_at: float
    published_at: float
    snapshot_time: float
    """The first event at or after this time ends a batch, for the sinks that have `snapshot_seconds`."""
    heard_this_round: bool = True


def _own(items: list[Item]) -> list[Item]:
    """Each rank's rules watch its own rows, so that an alert names the rank at fault."""
    return [item.own if type(item) is Block and item.own is not None else item for item in items]


class Publisher:
    """Used on one thread: the dispatcher's, or that of a command that plays a file."""

    def __init__(self, outlets: Outlets, clock: Callable[[], float]) -> None:
        self._outlets, self._clock = outlets, clock
        self._live: dict[str, _Live] = {}
        self._ended: dict[str, _Live] = {}
        self._current: _Live | None = None
        self._batch: list[Item] = []
        self._batch_bytes = 0
        self._holds_result = False
        self._guard, self._warn = Guard("alerts"), WarnOnce()

    def begin(self, fold: RunFold, owner: Owner | None = None, *, has_start: bool = True) -> None:
        """Without `has_start`, the fold's start is made up, and no sink gets it as an event."""
        self.publish()
        start, now = fold.start, self._clock()
        live = _Live(fold, owner, now, now, self._outlets.next_snapshot_time(start.time))
        self._current = self._live[start.run] = live
        self._ended.pop(start.run, None)
        if has_start:
            self._batch.append(start)
        if len(self._live) > _MOST_LIVE:
            self._abandon(next(iter(self._live)))

    def revise(self, start: ev.RunStart, past: Past | None) -> None:
        if (live := self._live.get(start.run)) is not None:
            self.publish()
            live.fold.revise(start, past)

    def add(self, item: Item) -> None:
        live = self._live.get(item.run) or self._ended.get(item.run)
        if type(item) is ev.RunStart:
            self.begin(RunFold(item))
        elif live is None:
            self.begin(RunFold(stand_in_start(item)), has_start=False)
            self.add(item)
        elif live.owner is not None and live.fold.end is not None:
            if type(item) is not ev.RunEnd:
                self._warn(item.run, "the run has ended, so later calls on it are ignored")
        else:
            is_step = type(item) is Block and item.has_steps
            if live is not self._current or (self._holds_result and (is_step or type(item) in _AFTER_RESULT)):
                self.publish()
            self._current = live
            self._add_to(live, item)

    def _add_to(self, live: _Live, item: Item) -> None:
        while type(item) is Block and item.time >= live.snapshot_time:
            cut = bisect_left(item.places()[0], live.snapshot_time) + 1
            if cut >= len(item):
                break
            self._append(live, item.part(0, cut))
            item = item.part(cut)
        if type(item) is ev.RunEnd:
            self._end(live, item)
        else:
            self._append(live, item)

    def _append(self, live: _Live, item: Item) -> None:
        self._batch.append(live.fold.apply(item))
        self._batch_bytes += item.__queued_bytes__()
        is_due, live.snapshot_time = item.time >= live.snapshot_time, self._outlets.next_snapshot_time(item.time)
        if is_due or self._batch_bytes >= BATCH_BYTES:
            self.publish()
        elif type(item) is ev.EvalEnd:
            self._holds_result = live.snapshot_time < math.inf or bool(
                live.owner and live.owner.monitor.wants_each_result
            )

    def _end(self, live: _Live, end: ev.RunEnd) -> None:
        if live.owner is not None:
            monitor = live.owner.monitor
            if end.step > live.fold.progress.step:  # a signal came between counting a step and queueing it
                end = end.model_copy(update={"step": live.fold.progress.step})
            with self._guard:
                self._batch += map(live.fold.apply, monitor.observe(_own(self._batch), live.fold.snapshot))
            with self._guard:
                end = monitor.close(end)
                self._batch += map(live.fold.apply, monitor.observe([], live.fold.snapshot))
        self._append(live, end if live.owner is None else live.owner.with_waits(end))
        self.publish()
        self._ended[end.run] = self._live.pop(end.run, live)
        if len(self._ended) > _ENDED_KEPT:
            del self._ended[next(iter(self._ended))]

    def _abandon(self, run: str) -> None:
        if (owner := self._live.pop(run).owner) is not None:
            owner.monitor.close(ev.RunEnd(status="unknown"))

    def abandon_all(self) -> None:
        for run in tuple(self._live):
            self._abandon(run)

    def request_stop(self, run: str) -> str | None:
        """Ask a run to stop, from any thread. Returns the reason if it cannot."""
        live = self._live.get(run)
        return "It cannot be stopped from here." if live is None or live.owner is None else live.owner.request_stop()

    def note_signal(self, run: str, name: str) -> None:
        if (live := self._live.get(run)) is not None:
            self.publish()
            live.fold.signal = name
            self._send(live, [], self._clock())

    def rest(self, run: str) -> None:
        """Pause stall alerts for a run whose thread is doing other things, such as between notebook cells."""
        if (live := self._live.get(run)) is not None and live.owner is not None:
            self.publish()
            live.owner.monitor.rest()

    def publish(self) -> None:
        """Send the gathered items and the new state to the workers."""
        if self._batch and (live := self._current) is not None:
            items, self._batch, self._batch_bytes, self._holds_result = self._batch, [], 0, False
            live.heard_at, live.heard_this_round = self._clock(), True
            self._send(live, items + self._findings(live, items), live.heard_at)

    def _findings(self, live: _Live, items: list[Item], silent_until: float | None = None) -> list[Item]:
        if live.owner is not None and live.fold.end is None:
            with self._guard:
                found = live.owner.monitor.observe(_own(items), live.fold.snapshot)
                if silent_until is not None:
                    found += live.owner.monitor.check_silence(silent_until)
                return list(map(live.fold.apply, map(live.owner.with_waits, found)))
        return []

    def _send(self, live: _Live, items: list[Item], now: float) -> None:
        live.published_at = now
        state = live.fold.snapshot(max(0.0, now - live.heard_at), self._outlets.lost())
        if live.owner is not None and not live.owner.is_shown:
            self._outlets.send(items, state, lambda sink: isinstance(sink, Handlers))
        else:
            self._outlets.send(items, state, lambda sink: True)

    def end_round(self, is_caught_up: Callable[[], bool] = lambda: True, *, is_held_up: bool = False) -> None:
        """Publish what has gathered, and let time pass for runs that are silent.

        A run whose values are held up for other ranks' is not silent, but its sinks must still hear from it.
        """
        now, lets_time_pass = self._clock(), is_caught_up()
        silent_until = now if lets_time_pass and not is_held_up else None
        self.publish()
        for live in self._live.values():
            if found := self._findings(live, [], silent_until):
                live.heard_at = now
                self._send(live, found, now)
            # A run that has just reported may have more events in the inbox, which an update of its state would
            # overtake.
            if lets_time_pass and not live.heard_this_round and not 0 <= now - live.published_at < _TICK_SECONDS:
                self._send(live, [], now)
            live.heard_this_round = False
