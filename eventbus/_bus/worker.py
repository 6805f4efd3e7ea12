"""Runs one sink on a thread of its own, where it can hurt nothing else."""

import math
import threading
from collections.abc import Callable
from time import monotonic

from eventbus._bus import backlog
from eventbus._bus.backlog import BATCH_BYTES, MOST_UNMERGED, Backlog, Batch
from eventbus._bus.inbox import Drain
from eventbus._bus.sink import Sink
from eventbus._bus.writer import Writer
from eventbus._state.rows import Item, count_events
from eventbus._state.snapshot import RunState
from eventbus._support.threads import Latch, start_thread
from eventbus.events import EvalEnd, Priority

PATIENCE_SECONDS = 2.0
_RETRY_SECONDS = 0.5


class Worker:
    """Only the publisher's thread calls its methods, so training never takes our lock."""

    def __init__(self, sink: Sink, *, lossless: bool = False, retries: bool = True) -> None:
        """A `lossless` worker is fed from a record, with no training to protect, so it is always waited for."""
        self.sink, self.writer = sink, Writer(sink)
        self.done = Latch()
        if lossless:
            self._patience = math.inf
        elif sink.overflow == "wait":
            self._patience = PATIENCE_SECONDS
        else:
            self._patience = 0.0
        self._backlog = Backlog(merges=sink.snapshot_seconds is None)
        self._changed = threading.Condition()
        self._drains: list[tuple[int, Drain]] = []
        self._taken = self._in_flight = self._due_until = 0
        self._busy_since = math.inf
        self._retries_until = math.inf if retries else -math.inf
        self._is_stopping = self._is_retrying = False
        self._drains_before_try = 0
        self._last_write = -math.inf
        self._last_state: RunState | None = None
        self.thread = start_thread(self.writer.name, self._run)

    def put(self, items: list[Item], state: RunState, is_hurried: Callable[[], bool]) -> None:
        """Queue items for the sink.

        While `is_hurried()`, a deadline is running. A full queue then grows instead of blocking, so that the other
        sinks still get the run's end.
        """
        is_state_wanted = self._wants_state(items, state)
        items, self._last_state = self.writer.wanted_among(items), state
        if not items and not is_state_wanted:
            return
        with self._changed:
            was_idle = not self._backlog.batches
            self._backlog.put(items, state)
            if state.end is not None or (self.sink.is_durable and self._is_urgent(items, state)):
                self._due_until = self._taken + len(self._backlog.batches)
            if was_idle or self._seconds_until_due() <= 0:
                self._changed.notify_all()
            while self._is_full() and self._is_progressing() and not is_hurried():
                self._changed.wait(0.05)
            shed = self._shed() if self._is_full() and not self._is_progressing() else None
        if shed:
            self.writer.note_shed(shed)

    def _wants_state(self, items: list[Item], state: RunState) -> bool:
        """A sink that has asked for snapshots is not woken for the states between them."""
        every, last = self.sink.snapshot_seconds, self._last_state
        if not every or last is None or state.end is not None or EvalEnd in map(type, items):
            return True
        return (state.run, state.signal, state.time // every) != (last.run, last.signal, last.time // every)

    @staticmethod
    def _is_urgent(items: list[Item], state: RunState) -> bool:
        return state.signal is not None or any(item.__traits__.priority >= Priority.RESULT for item in items)

    @property
    def is_stuck(self) -> bool:
        return self._is_retrying or monotonic() - self._busy_since > PATIENCE_SECONDS

    def _is_full(self) -> bool:
        batches = len(self._backlog.batches)
        if self._patience == math.inf and batches >= MOST_UNMERGED:  # a replay can wait, and keep every state
            return True
        return self._backlog.size > backlog.CAPACITY_BYTES and batches > 1

    def _is_progressing(self) -> bool:
        if self._patience == math.inf:
            return True
        return self._patience > 0 and not self._is_retrying and monotonic() - self._busy_since < self._patience

    def _shed(self) -> dict[str, int]:
        shed = self._backlog.shed()
        last = self._taken + len(self._backlog.batches)
        self._drains = [(min(position, last), drain) for position, drain in self._drains]
        self._due_until = min(self._due_until, last)
        return shed

    def drain(self) -> Drain:
        """A latch that opens once everything put so far has been written."""
        drain = Drain()
        with self._changed:
            self._due_until = self._taken + len(self._backlog.batches)
            self._drains.append((self._due_until, drain))
            self._changed.notify_all()
        return drain

    def stop(self, deadline: float) -> None:
        with self._changed:
            # Stop retrying early enough to leave time for a last note of what is missing.
            self._retries_until = min(self._retries_until, deadline - (deadline - monotonic()) / 4)
            self._is_stopping = True
            self._changed.notify_all()

    def undelivered(self) -> int:
        with self._changed:
            return self._in_flight + sum(count_events(batch.items) for batch in self._backlog.batches)

    def _run(self) -> None:
        while (batch := self._next_batch()) is not None:
            self.writer.write(batch.items, batch.state, self._wait_to_retry)
        self.writer.guarded(self.sink.close)
        self.done.open()

    def _wait_to_retry(self) -> bool:
        with self._changed:
            # Each flush triggers one retry. If that fails too, the flush fails at once instead of waiting for its
            # timeout.
            for _, drain in self._drains[: self._drains_before_try]:
                drain.is_written = False
                drain.open()
            del self._drains[: self._drains_before_try]
            if monotonic() >= self._retries_until:
                return False
            if self._is_retrying:
                self._changed.wait_for(lambda: self._drains, min(_RETRY_SECONDS, self._retries_until - monotonic()))
            self._is_retrying, self._drains_before_try = True, len(self._drains)
            return True

    def _next_batch(self) -> Batch | None:
        with self._changed:
            self._busy_since, self._in_flight, self._is_retrying, self._drains_before_try = math.inf, 0, False, 0
            while True:
                while self._drains and self._drains[0][0] <= self._taken:
                    self._drains.pop(0)[1].open()
                if (delay := self._seconds_until_due()) <= 0:
                    break
                if self._is_stopping:
                    return None
                # The timer is a little late, so that writes fall into step with the rounds, which bring a fresh state.
                self._changed.wait(min(delay + min(self.sink.min_interval, 1.0) / 4, 3600))
            # What has gathered in one interval is written in one go, in as many calls as it takes.
            if self._due_until <= self._taken:
                self._due_until = self._taken + len(self._backlog.batches)
            batch = self._backlog.take()
            self._taken += 1
            self._last_write = self._busy_since = monotonic()
            self._in_flight = count_events(batch.items)
            self._changed.notify_all()
            return batch

    def _seconds_until_due(self) -> float:
        if not self._backlog.batches:
            return math.inf
        is_first = self._last_write == -math.inf
        if is_first or self._is_stopping or self._due_until > self._taken or self._backlog.size >= BATCH_BYTES:
            return 0.0
        return self._last_write + self.sink.min_interval - monotonic()
