"""Runs one sink on a thread of its own, where it can hurt nothing else."""

import math
import threading
from collections.abc import Callable
from time import monotonic

from eventbus._delivery.backlog import BATCH_SIZE, CAPACITY, MOST_UNMERGED, Backlog, Batch
from eventbus._delivery.sink import Sink
from eventbus._state.snapshot import RunState
from eventbus._support.threads import start_thread
from eventbus._support.warn import WarnOnce, describe
from eventbus.events import Event, Message

PATIENCE_SECONDS = 2.0


class Worker:
    """Only the dispatcher calls `put`, `when_drained` and `stop`, so training never takes our lock."""

    def __init__(self, sink: Sink, *, lossless: bool = False) -> None:
        self.sink = sink
        self.name = type(sink).__name__
        self.first_error: BaseException | None = None
        self.done = threading.Event()
        self.shed = 0
        self.failed = 0
        self.in_flight = 0
        self.busy_since = math.inf
        self._patience = math.inf if lossless else PATIENCE_SECONDS if sink.overflow == "wait" else 0.0
        self._wanted = tuple(sink.event_types)
        self._backlog = Backlog(merges=sink._narration_seconds is None)
        self._changed = threading.Condition()
        self._drain_waiters: list[tuple[int, threading.Event]] = []
        self._taken = self._burst = 0
        self._stopping = False
        self._last_write = -math.inf
        self._shed_told = 0
        self._warn = WarnOnce()
        start_thread(self.name, self._run)

    def put(self, events: list[Event], state: RunState) -> None:
        if Event not in self._wanted:
            kinds = {kind for kind in set(map(type, events)) if issubclass(kind, self._wanted)}
            events = [event for event in events if type(event) in kinds] if kinds else []
        with self._changed:
            was_idle = not self._backlog.batches
            self._backlog.put(events, state)
            if was_idle or state.end is not None or self._backlog.size >= BATCH_SIZE:
                self._changed.notify_all()
            while self._is_full() and self._is_progressing():
                self._changed.wait(0.05)
            if self._is_full():
                self._shed()

    def _is_full(self) -> bool:
        batches = len(self._backlog.batches)
        if self._patience == math.inf and batches >= MOST_UNMERGED:  # a replay can wait, and keep every state
            return True
        return self._backlog.size > CAPACITY and batches > 1

    def _is_progressing(self) -> bool:
        return self._patience > 0 and monotonic() - self.busy_since < self._patience

    def _shed(self) -> None:
        self.shed += self._backlog.shed()
        last = self._taken + len(self._backlog.batches)
        self._drain_waiters = [(min(position, last), drained) for position, drained in self._drain_waiters]
        self._warn("shed", f"{self.name} cannot keep up, so it will miss events, per-step ones first")

    def when_drained(self) -> threading.Event:
        """An event that is set once everything put so far has been written."""
        drained = threading.Event()
        with self._changed:
            self._drain_waiters.append((self._taken + len(self._backlog.batches), drained))
            self._changed.notify_all()
        return drained

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def undelivered(self) -> int:
        return self.in_flight + sum(len(batch.events) for batch in tuple(self._backlog.batches))

    def _run(self) -> None:
        while (batch := self._next_batch()) is not None:
            self._write(batch)
        self.guarded(self.sink.close)
        self.done.set()

    def _next_batch(self) -> Batch | None:
        with self._changed:
            self.busy_since, self.in_flight = math.inf, 0
            while True:
                while self._drain_waiters and self._drain_waiters[0][0] <= self._taken:
                    self._drain_waiters.pop(0)[1].set()
                delay = self._seconds_until_due()
                if delay is not None and delay <= 0:
                    break
                if delay is None and self._stopping:
                    return None
                self._changed.wait(None if delay is None else min(delay, 3600))
            batch = self._backlog.take()
            self._taken += 1
            self._last_write = self.busy_since = monotonic()
            # What has gathered in one interval is written in one go, in as many calls as it takes.
            self._burst = self._burst - 1 if self._burst else len(self._backlog.batches)
            self.in_flight = len(batch.events)
            self._changed.notify_all()
            return batch

    def _seconds_until_due(self) -> float | None:
        batches = self._backlog.batches
        if not batches:
            return None
        full = self._backlog.size >= BATCH_SIZE
        first = self._last_write == -math.inf
        if (
            first
            or full
            or self._burst
            or self._stopping
            or self._drain_waiters
            or any(batch.state.end for batch in batches)
        ):
            return 0.0
        return self._last_write + self.sink.min_interval - monotonic()

    def _write(self, batch: Batch) -> None:
        events, state = batch.events, batch.state
        untold = self.shed - self._shed_told
        if untold and events and issubclass(Message, self._wanted):
            # The sink's own record says that it has a gap.
            self._shed_told += untold
            text = f"{untold:,} events were dropped because this sink could not keep up"
            place = events[0].model_dump(include={"run", "time", "step", "epoch", "rank"})
            events.insert(int(events[0].kind == "run_start"), Message(**place, level="warning", text=text))
        if not self.guarded(lambda: self.sink.write(events, state)):
            self.failed += len(events)

    def guarded(self, call: Callable[[], None]) -> bool:
        try:
            call()
        except BaseException as error:  # a sink's SystemExit must not end its thread either
            self.first_error = self.first_error or error
            self._warn("failed", f"{self.name} misses events for as long as it fails: {describe(error)}")
            return False
        return True
