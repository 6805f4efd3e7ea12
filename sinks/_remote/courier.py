"""Delivers outboxes to a chat on a thread of its own, through rate limits and outages."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import MutableMapping, Sequence
from time import monotonic
from typing import Any, Generic

from eventbus import RunState
from eventbus import events as ev
from eventbus.extending import start_thread
from eventbus.sinks._remote.agenda import Agenda, Box
from eventbus.sinks._remote.failures import Refused, TryLater
from eventbus.sinks._remote.outbox import Job
from eventbus.sinks._remote.service import Service


class Courier(ABC, Generic[Box]):
    """A subclass says how to make one delivery. This decides when, and remembers what has been told."""

    def __init__(self, service: Service, memory: MutableMapping[str, Any], label: str) -> None:
        """`label` tells apart the couriers that share `memory`."""
        self.lock = threading.Condition()
        self.service = service
        self.agenda: Agenda[Box] = Agenda()
        self._memory, self._label = memory, label
        self._outboxes: dict[str, Box] = {}
        self._closing: set[Box] = set()
        self._finished: set[str] = set()
        self._on_its_way: Box | None = None
        self._retry_at = -math.inf
        self._is_closed = False
        self._thread = start_thread(label, self._serve)

    @abstractmethod
    def new_outbox(self, state: RunState, told: dict[str, Any]) -> Box: ...

    @abstractmethod
    def deliver(self, job: Job, outbox: Box) -> None:
        """Make one try, on the courier's thread and without its lock. `failures` lists what to raise."""

    def disconnect(self) -> None:
        """The last call on the courier's thread."""

    def add(self, events: Sequence[ev.Event], state: RunState) -> None:
        key, has_alert = self._key_of(state), any(type(event) is ev.Alert for event in events)
        with self.lock:
            # Of what follows a run's last message, only an alert is worth another.
            if self.service.why_off is not None or (key in self._finished and not has_alert):
                return
            if key not in self._outboxes:
                self._outboxes[key] = self.new_outbox(state, self._memory.get(key, {}))
            outbox = self._outboxes[key]
            if key in self._finished:
                outbox.repeated_alerts = 0
            outbox.add(events, state)
            if has_alert or state.end is not None:
                self._retry_at = min(self._retry_at, monotonic() + self.service.shortest_pause)
            self._review(outbox)

    def wait_for_ended(self, most: int) -> None:
        """Wait until no more than this many attempts that have ended are still undelivered."""
        with self.lock:
            self.lock.wait_for(lambda: len(self._closing) <= most or self.service.why_off is not None)

    def close(self) -> None:
        """Waits until all is delivered, or the service is off."""
        with self.lock:
            for outbox in list(self._outboxes.values()):
                outbox.is_closing = True
                self._review(outbox)
            self.wait_for_ended(0)
            self._is_closed = True
            self.lock.notify_all()
        self._thread.join()

    def _key_of(self, state: RunState) -> str:
        """An attempt that was taken for dead, and speaks again, has its old id and a new start."""
        return f"{self._label} {state.run} {state.start.time}"

    def _review(self, outbox: Box) -> None:
        self.agenda.review(outbox, monotonic())
        if outbox.is_closing and (outbox.gaps() or outbox is self._on_its_way):
            self._closing.add(outbox)
        elif outbox.is_closing:
            self._closing.discard(outbox)
            self._finished.add(key := self._key_of(outbox.state))
            del self._outboxes[key]
        self.lock.notify_all()

    def _serve(self) -> None:
        while (turn := self._next_turn()) is not None:
            self._try(*turn)
            outbox = turn[1]
            with self.lock:
                if self._memory.get(key := self._key_of(outbox.state)) != outbox.told:
                    self._memory[key] = dict(outbox.told)
                self._on_its_way = None
                self._review(outbox)
        self.disconnect()

    def _next_turn(self) -> tuple[Job, Box] | None:
        with self.lock:
            while not self._is_closed and self.service.why_off is None:
                now = monotonic()
                if now < self._retry_at:
                    self.lock.wait(self._retry_at - now)
                elif (turn := self.agenda.take(now)) is not None:
                    self._on_its_way = turn[1]
                    return turn
                else:
                    self.lock.wait(min(self.agenda.next_time - now, 3600))
            return None

    def _try(self, job: Job, outbox: Box) -> None:
        was_closing, service = outbox.is_closing, self.service
        try:
            self.deliver(job, outbox)
        except TryLater as limit:
            if was_closing and limit.seconds > service.patience:
                service.turn_off(f"it asks us to wait for {limit.seconds:.0f} s")
            outbox.hold(job, monotonic() + limit.seconds, was_closing=was_closing)
        except Refused as error:
            service.note_refusal(error)
            outbox.mark_done(job, monotonic())
        except Exception as error:
            service.note_failure(error)
            # A job has a count of its own, so that a message that always fails does not keep the others waiting.
            outbox.failures[job] += 1
            now = monotonic()
            outbox.hold(job, now + service.pause_after(outbox.failures[job]), was_closing=was_closing)
            has_ended_meanwhile = outbox.is_closing and not was_closing
            self._retry_at = now + service.pause_after(0 if has_ended_meanwhile else service.failures)
        else:
            service.failures = 0
            outbox.mark_done(job, monotonic())
