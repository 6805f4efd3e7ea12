"""The bus: events go in on any thread, and come out on each sink's own."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

from eventbus._delivery.builtin import BuiltinSink, BusLink
from eventbus._delivery.dispatcher import Dispatcher
from eventbus._delivery.handlers import Handler, Handlers
from eventbus._delivery.inbox import Barrier, Inbox
from eventbus._delivery.publisher import Publisher
from eventbus._delivery.registry import Sinks, check_event_types, make_sinks
from eventbus._delivery.worker import Worker
from eventbus._run import exits
from eventbus._support.rank import find_place
from eventbus._support.threads import on_own_thread
from eventbus._support.warn import WarnOnce, describe, warn
from eventbus.events import Event, RunStart

if TYPE_CHECKING:
    from typing_extensions import Self

_H = TypeVar("_H", bound=Handler)


class Bus:
    """Carries events to sinks and handlers, in order, without letting them slow the sender.

        with eventbus.Bus(["terminal", "jsonl:run.jsonl"]) as bus:
            bus.emit(events.Step(step=1, metrics={"loss": 0.5}))

    Sinks open only on global rank 0. `strict` makes `flush` and `close` raise what a sink or
    handler raised, and `clock` gives Unix time; both are for tests.
    """

    _lossless = False

    def __init__(
        self,
        sinks: Sinks = None,
        *,
        strict: bool = False,
        rank: int | None = None,
        close_seconds: float = 10.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not close_seconds > 0:
            raise ValueError(f"close_seconds must be above 0, not {close_seconds!r}")
        place = find_place(rank)
        self._sinks = self._unopened = make_sinks(sinks)
        self._strict = strict
        self._close_seconds = close_seconds
        self._clock = clock
        self._inbox = Inbox()
        self._publisher = Publisher(clock)
        self._handlers = Handlers()
        self._closing = threading.Lock()
        self._closed = threading.Event()
        self._forked = False
        self._warn = WarnOnce()
        self._stoppers: dict[str, Callable[[], str | None]] = {}
        if place.rank == 0:
            self._open_sinks()
        self._dispatcher = Dispatcher(self._inbox, self._publisher)
        exits.buses.append(self)

    def _open_sinks(self) -> None:
        unopened, self._unopened = self._unopened, []
        link = BusLink(self._close_seconds, sum(sink._is_display for sink in unopened), self._request_stop)
        for sink in unopened:
            if isinstance(sink, BuiltinSink):
                sink._connect(link)
            try:
                sink.open()
            except Exception as error:
                if self._strict or isinstance(error, ImportError):
                    self._publisher.drain(close=True)
                    raise
                warn(f"{type(sink).__name__} could not open, and training goes on without it: {describe(error)}")
            else:
                self._publisher.sink_workers += (Worker(sink, lossless=self._lossless),)

    def _files_for(self, name: str) -> set[Path]:
        paths = (sink._file_for(name) for sink in self._sinks if isinstance(sink, BuiltinSink))
        return {path.absolute() for path in paths if path is not None}

    def _request_stop(self, run: str) -> str | None:
        stop = self._stoppers.get(run)
        return "It cannot be stopped from here." if stop is None else stop()

    def _prepare(self, run: str) -> None:
        for worker in self._publisher.sink_workers if run not in self._publisher.unshown_runs else ():
            worker.guarded(partial(worker.sink._prepare, run))

    def emit(self, event: Event) -> None:
        """Queue an event. This waits only while a "wait" sink is far behind and still working."""
        if Event not in type(event).__mro__:
            raise TypeError(f"emit takes an event from eventbus.events, not {type(event).__name__}")
        if self._inbox.is_open:
            if type(event) is RunStart:
                self._prepare(event.run)
                self._inbox.put_now(event)
            else:
                self._inbox.put(event)
        elif not self._forked:
            self._warn("closed", "the bus is closed, so later events are ignored")

    def on(self, *event_types: type[Event]) -> Callable[[_H], _H]:
        """Decorate a function to have it called with these events, or with all if none is named.

        Handlers run on a worker thread, some time after the event. They must not touch the model.
        """
        if len(event_types) == 1 and callable(event_types[0]) and not isinstance(event_types[0], type):
            raise TypeError("write @bus.on() or @bus.on(Step), with parentheses")
        check_event_types(event_types)

        def subscribe(handler: _H) -> _H:
            self._handlers.connect(handler, event_types)
            if self._publisher.handler_worker is None and self._inbox.is_open:
                self._publisher.handler_worker = Worker(self._handlers, lossless=self._lossless)
            return handler

        return subscribe

    def off(self, handler: Handler) -> None:
        """Unsubscribe a function. Call `flush` first if it should see the events still queued."""
        self._handlers.disconnect(handler)

    def flush(self, timeout: float | None = 10.0) -> bool:
        """Wait until every sink has written all events so far. False if `timeout` seconds passed first."""
        if not self._inbox.is_open:
            return True
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        barrier = Barrier(closes=False)
        self._inbox.put_now(barrier)
        drained = _wait(barrier.reached, deadline) and all(_wait(each, deadline) for each in barrier.drained)
        self._raise_if_strict()
        return drained

    def _expect_end(self) -> None:
        """Keep half of the deadline for the sinks, in case the device never delivers."""
        self._dispatcher.give_up_at = time.monotonic() + self._close_seconds / 2

    def close(self) -> None:
        """Deliver what is queued and close the sinks, all within `close_seconds`. Safe to repeat."""
        if self._forked:
            return
        deadline = time.monotonic() + self._close_seconds
        if not self._closing.acquire(blocking=False):
            _wait(self._closed, deadline)
            return
        try:
            self._shut_down(deadline)
        finally:
            self._closed.set()
            exits.buses.remove(self)
        self._raise_if_strict()

    def _shut_down(self, deadline: float) -> None:
        self._inbox.is_open = False
        self._expect_end()
        barrier = Barrier(closes=True)
        self._inbox.put_now(barrier)
        _wait(barrier.reached, deadline)
        for worker in sorted(self._publisher.workers, key=lambda worker: worker.sink.overflow != "wait"):
            if worker is self._publisher.handler_worker and on_own_thread():
                continue  # a handler may be the caller
            finished = _wait(worker.done, deadline)
            missed = worker.shed + (0 if finished else worker.undelivered())
            if not finished:
                warn(f"{worker.name} did not finish within {self._close_seconds:g} s, and missed {missed:,} events")
            elif missed:
                warn(f"{worker.name} missed {missed:,} events because it could not keep up")
        if self._dispatcher.unread_values:
            warn(f"{self._dispatcher.unread_values:,} values never arrived from their device")

    def _raise_if_strict(self) -> None:
        if self._strict:
            sources: list[Dispatcher | Handlers | Worker] = [self._dispatcher, self._handlers, *self._publisher.workers]
            for source in sources:
                error, source.first_error = source.first_error, None
                if error is not None:
                    raise error

    def _abandon(self) -> None:
        """In a forked child, which has none of our threads, ignore everything from now on."""
        self._forked = True
        self._inbox.is_open = False

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._strict = self._strict and error is None  # never replace the user's exception
        self.close()


def _wait(event: threading.Event, deadline: float) -> bool:
    return event.wait(None if deadline == math.inf else max(0.0, deadline - time.monotonic()))
