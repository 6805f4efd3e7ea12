"""Folds events into their run's state, and hands both to the workers in batches."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from eventbus import events as ev
from eventbus._delivery.backlog import BATCH_SIZE
from eventbus._delivery.worker import Worker
from eventbus._state.fold import RunFold
from eventbus._state.snapshot import RunState
from eventbus._support.warn import Guard

_TICK_SECONDS = 1.0
_SHORTEST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 0.1, 0.5
_ENDED_RUNS_KEPT = 16
_MOST_LIVE_RUNS = 256
# A narrating sink sees the state after a result before any of these changes it.
_AFTER_RESULT = (ev.Step, ev.EvalEnd, ev.EpochStart)


class Monitor(Protocol):
    """Adds alerts and system figures to a run."""

    wants_each_result: bool

    def observe(self, events: Sequence[ev.Event], state: Callable[[], RunState]) -> list[ev.Event]: ...
    def check_silence(self, now: float) -> list[ev.Event]: ...
    def close(self, end: ev.RunEnd) -> ev.RunEnd: ...


@dataclass
class _Run:
    fold: RunFold
    monitor: Monitor | None
    heard_at: float
    published_at: float
    heard_this_round: bool = True
    was_muted: bool = False


class Publisher:
    """Runs on the dispatcher's thread."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.sink_workers: tuple[Worker, ...] = ()
        self.handler_worker: Worker | None = None
        self.unshown_runs: set[str] = set()
        """Runs of other ranks, which reach handlers but no sink."""
        self.muted: set[Worker] = set()
        self.monitors: dict[str, Monitor] = {}
        """For runs whose start is on its way."""
        self._clock = clock
        self._live: dict[str, _Run] = {}
        self._ended: dict[str, _Run] = {}
        self._current: _Run | None = None
        self._batch: list[ev.Event] = []
        self._cut_time = math.inf
        self._holds_result = False
        self._guard = Guard("alerts")

    @property
    def workers(self) -> tuple[Worker, ...]:
        return (*self.sink_workers, self.handler_worker) if self.handler_worker else self.sink_workers

    def round_seconds(self) -> float:
        """As long as the most eager sink allows: waking a thread costs far more than an event does."""
        eager = min((worker.sink.min_interval for worker in self.workers), default=math.inf)
        return min(max(eager, _SHORTEST_ROUND_SECONDS), _LONGEST_ROUND_SECONDS)

    def add(self, event: ev.Event) -> None:
        kind, run = type(event), self._current
        if run is None or event.run != run.fold.run or kind is ev.RunStart:
            run = self._turn_to(event)
        elif self._holds_result and kind in _AFTER_RESULT:
            self._publish()
        if run.monitor is not None and type(event) is ev.RunEnd:
            event = self._close_monitor(run, run.monitor, event)
        if not self._batch:
            self._cut_time = self._next_cut(event.time)
        self._batch.append(run.fold.apply(event))
        if kind is ev.RunEnd:
            self._publish()
            self._retire(run)
        elif event.time >= self._cut_time or len(self._batch) >= BATCH_SIZE:
            self._publish()
        elif kind is ev.EvalEnd:
            self._holds_result = self._cut_time < math.inf or bool(run.monitor and run.monitor.wants_each_result)

    def _close_monitor(self, run: _Run, monitor: Monitor, end: ev.RunEnd) -> ev.RunEnd:
        run.monitor = None
        with self._guard:
            self._batch += map(run.fold.apply, monitor.observe(self._batch, run.fold.snapshot))
        with self._guard:
            end = monitor.close(end)
            self._batch += map(run.fold.apply, monitor.observe([], run.fold.snapshot))
        return end

    def _next_cut(self, time: float) -> float:
        cut = math.inf
        for worker in self.sink_workers:
            if every := worker.sink._narration_seconds:
                cut = min(cut, (time // every + 1) * every)
        return cut

    def _turn_to(self, event: ev.Event) -> _Run:
        self._publish()
        run = self._live.get(event.run) or self._ended.get(event.run)
        if run is None or isinstance(event, ev.RunStart):
            run = _Run(RunFold(event), self.monitors.pop(event.run, None), self._clock(), self._clock())
            if isinstance(event, ev.RunStart):
                self._succeed(event, run.fold)
            self._live[event.run] = run
            if len(self._live) > _MOST_LIVE_RUNS:
                self._abandon(next(iter(self._live)))
        self._current = run
        return run

    def _succeed(self, start: ev.RunStart, fold: RunFold) -> None:
        """A run that starts above step 0 continues the previous one of its name."""
        folds = [run.fold for run in (*self._ended.values(), *self._live.values())]
        earlier = [other for other in folds if other.name == start.name and other.trains]
        if earlier and start.step > 0 and start.task == "train":
            fold.earlier = max(earlier, key=lambda other: other.first_time).scores

    def _abandon(self, run: str) -> None:
        if (monitor := self._live.pop(run).monitor) is not None:
            monitor.close(ev.RunEnd(status="unknown"))

    def _retire(self, run: _Run) -> None:
        self._live.pop(run.fold.run, None)
        self._ended[run.fold.run] = run
        if len(self._ended) > _ENDED_RUNS_KEPT:
            oldest = next(iter(self._ended))
            del self._ended[oldest]
            self.unshown_runs.discard(oldest)

    def _publish(self) -> None:
        if self._batch and self._current is not None:
            events, self._batch, self._holds_result = self._batch, [], False
            self._current.heard_at, self._current.heard_this_round = self._clock(), True
            self._send(self._current, events + self._findings(self._current, events), self._current.heard_at)

    def _findings(self, run: _Run, events: list[ev.Event], silent_until: float | None = None) -> list[ev.Event]:
        if run.monitor is not None:
            with self._guard:
                found = run.monitor.observe(events, run.fold.snapshot)
                found += [] if silent_until is None else run.monitor.check_silence(silent_until)
                return list(map(run.fold.apply, found))
        return []

    def _send(self, run: _Run, events: list[ev.Event], now: float) -> None:
        run.published_at = now
        lost = {worker.name: count for worker in self.workers if (count := worker.shed + worker.failed)}
        state = run.fold.snapshot(max(0.0, now - run.heard_at), lost)
        # Sinks that missed a run's beginning are told its start.
        start: list[ev.Event] = [state.start] if state.start and run.was_muted and not self.muted else []
        run.was_muted = bool(self.muted)
        for worker in self.workers:
            if worker not in self.muted and (run.fold.run not in self.unshown_runs or worker is self.handler_worker):
                worker.put(start + events if start and worker.sink.overflow != "wait" else events, state)

    def end_round(self, is_caught_up: Callable[[], bool]) -> None:
        """Publish what has gathered, and let time pass for runs that are silent."""
        now = self._clock()
        silent_until = now if is_caught_up() else None
        self._publish()
        for run in self._live.values():
            if found := self._findings(run, [], silent_until):
                run.heard_at = now
                self._send(run, found, now)
            # A run that was just heard may have more in the inbox, which a tick would overtake.
            if not run.heard_this_round and now - run.published_at >= _TICK_SECONDS:
                self._send(run, [], now)
            run.heard_this_round = False

    def drain(self, *, close: bool) -> list[threading.Event]:
        if not close:
            return [worker.when_drained() for worker in self.workers]
        for run in tuple(self._live):
            self._abandon(run)
        for worker in self.workers:
            worker.stop()
        return [worker.done for worker in self.workers]
