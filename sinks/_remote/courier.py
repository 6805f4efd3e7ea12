"""Delivers outboxes on a thread of its own, through rate limits and outages."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Generic, TypeVar

from eventbus import RunState
from eventbus import events as ev
from eventbus._view.format import error_text
from eventbus.extending import WarnOnce, start_thread, warn
from eventbus.sinks._remote.failures import Outage, Refused, TryLater, Unusable
from eventbus.sinks._remote.helper import Helper
from eventbus.sinks._remote.outbox import URGENT, Job, Outbox

_MOST_RUNS = 100
_MOST_QUICK_TRIES = 60
_REPLAY_PATIENCE_SECONDS = 20.0
_Box = TypeVar("_Box", bound=Outbox)


class Courier(ABC, Generic[_Box]):
    """A subclass says how to make one delivery. This decides which comes next, and when to try again."""

    def __init__(self, service: str, sink: str, shortest_pause: float) -> None:
        """`service` is its name in warnings, and `sink` in `--sinks`. A retry waits `shortest_pause` or more."""
        self.lock = threading.Condition()
        self.service = service
        self.advice = f"`eventbus replay FILE --sinks {sink}` fills any gap from the jsonl sink's file"
        self.warn_once = WarnOnce()
        self.trouble: str | None = None
        """Why deliveries fail at present. The user has been warned of it."""
        self.has_dropped = False
        """Whether anything was given up because too much was waiting."""
        self.is_closed = False
        self._shortest_pause = shortest_pause
        self._outboxes: dict[object, _Box] = {}
        self._failures = 0
        self._retry_at = self._trouble_since = -math.inf
        self._thread = start_thread(sink, self._serve)

    @abstractmethod
    def new_outbox(self, state: RunState) -> _Box: ...

    @abstractmethod
    def deliver(self, job: Job, outbox: _Box) -> None:
        """Make one try, on the courier's thread and without its lock. `failures` lists what to raise."""

    def interrupt(self) -> None:
        """Called on another thread at the close, when a delivery may be under way."""

    def disconnect(self) -> None:
        """The last call on the courier's thread."""

    def add(self, events: Sequence[Any], state: RunState) -> None:
        with self.lock:
            if self.is_closed:
                return
            if (key := _key_of(state)) not in self._outboxes:
                self._outboxes[key] = self.new_outbox(state)
                if len(self._outboxes) > _MOST_RUNS:
                    self.warn_once("full", f"{self.service} is too far behind, and will miss runs; {self.advice}")
                    del self._outboxes[next(iter(self._outboxes))]
                    self.has_dropped = True
            self._outboxes[key].add(events, state)
            if state.end is not None or any(type(event) is ev.Alert for event in events):
                self._retry_at = min(self._retry_at, monotonic() + self._shortest_pause)
            self.lock.notify_all()

    def outboxes(self) -> list[_Box]:
        """Those with something left to send, or whose run goes on, from the oldest."""
        with self.lock:
            return list(self._outboxes.values())

    def urgent(self) -> list[_Box]:
        """Those that have an alert or an end to send now."""
        with self.lock:
            return [outbox for time, job, outbox in self._jobs() if job in URGENT and time <= monotonic()]

    def wait_for(self, is_wanted: Callable[[_Box], bool], deadline: float) -> None:
        """Wait until these outboxes have nothing more that could be sent before the deadline."""
        with self.lock:
            self.lock.wait_for(
                lambda: not any(time < deadline and is_wanted(outbox) for time, _, outbox in self._jobs()),
                deadline - monotonic(),
            )

    def catch_up(self, state: RunState) -> None:
        """For a replay: wait until the run has room or is all delivered, unless an outage has lasted too long."""

        def is_behind() -> bool:
            outbox = self._outboxes.get(_key_of(state))
            soon = monotonic() + _REPLAY_PATIENCE_SECONDS
            is_due = outbox is not None and any(time <= soon for time in outbox.due_times().values())
            return outbox is not None and is_due and (state.end is not None or outbox.is_full())

        with self.lock:
            while is_behind() and (
                self.trouble is None or monotonic() - self._trouble_since < _REPLAY_PATIENCE_SECONDS
            ):
                self.lock.wait(1.0)

    def close(self, deadline: float) -> list[str]:
        """Returns the names of the runs that are not all delivered."""
        with self.lock:
            self.is_closed = True
            self.lock.notify_all()
        self.interrupt()
        self._thread.join(min(0.5, max(0.0, deadline - monotonic())))
        return [outbox.state.name for outbox in self.outboxes() if outbox.is_owed()]

    def _serve(self) -> None:
        try:
            while (turn := self._next_turn()) is not None:
                self._try(*turn)
        finally:
            self.disconnect()

    def _next_turn(self) -> tuple[Job, _Box] | None:
        with self.lock:
            while not self.is_closed:
                self.lock.notify_all()
                now, jobs = monotonic(), self._jobs()
                if now >= self._retry_at and (due := [(job, outbox) for time, job, outbox in jobs if time <= now]):
                    return min(due, key=lambda turn: turn[0])
                next_time = min((time for time, _, _ in jobs), default=math.inf)
                self.lock.wait(min(max(next_time, self._retry_at) - now, 3600))
            return None

    def _jobs(self) -> list[tuple[float, Job, _Box]]:
        jobs = []
        for key, outbox in tuple(self._outboxes.items()):
            times = outbox.due_times()
            jobs += [(time, job, outbox) for job, time in times.items()]
            if not times and outbox.state.end is not None and not outbox.is_owed():
                del self._outboxes[key]
        return jobs

    def _try(self, job: Job, outbox: _Box) -> None:
        had_ended = outbox.state.end is not None
        try:
            self.deliver(job, outbox)
        except TryLater as limit:
            outbox.hold(job, monotonic() + limit.seconds, had_ended=had_ended)
            return
        except Unusable as error:
            self._give_up(str(error))
            return
        except Refused as error:
            self.warn_once("refused", f"{self.service} refused something, which is dropped: {error}")
        except Exception as error:
            self._note_outage(str(error) if isinstance(error, Outage) else error_text(error))
            return
        self._failures, self.trouble = 0, None
        outbox.mark_done(job, monotonic())

    def _note_outage(self, cause: str) -> None:
        if self.is_closed:
            return
        if self.trouble is None:
            self._trouble_since = monotonic()
            warn(f"{self.service} cannot be reached; training goes on, we keep trying, and {self.advice}: {cause}")
        self._failures, self.trouble = self._failures + 1, cause
        is_ending = self._failures < _MOST_QUICK_TRIES and any(outbox.state.end for outbox in self.outboxes())
        self._retry_at = monotonic() + self._shortest_pause * min(2 ** min(self._failures, 6), 2 if is_ending else 60)

    def _give_up(self, cause: str) -> None:
        # A service may ban an address that keeps sending refused requests, and a cluster may share one.
        warn(f"{self.service} is off for good, and training goes on without it: {cause}")
        with self.lock:
            self.is_closed, self.trouble = True, cause
            self._outboxes.clear()
            self.lock.notify_all()


class HelperCourier(Courier[_Box]):
    """Delivers through a helper process, and ends that when it closes."""

    def __init__(self, service: str, sink: str, helper: Helper, shortest_pause: float) -> None:
        self._helper = helper
        super().__init__(service, sink, shortest_pause)

    def interrupt(self) -> None:
        self._helper.dismiss()

    def disconnect(self) -> None:
        self._helper.wait()


def _key_of(state: RunState) -> object:
    """An attempt that was taken for dead, and speaks again, has its old id and a new start."""
    return state.run, state.start and state.start.time
