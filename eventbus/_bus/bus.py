"""The bus: events go in on any thread, and come out on each sink's own."""

import time
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

from eventbus._bus.channel import Channel
from eventbus._bus.handlers import Handler, Handlers
from eventbus._bus.registry import Sinks, check_event_types, make_sinks
from eventbus._bus.worker import Worker
from eventbus._record.opening import Opened
from eventbus._support.rank import find_ranks
from eventbus._support.warn import WarnOnce
from eventbus.events import Event, Priority, RunStart

if TYPE_CHECKING:
    from typing_extensions import Self

_H = TypeVar("_H", bound=Handler)

channels: "weakref.WeakKeyDictionary[Bus, Channel]" = weakref.WeakKeyDictionary()
"""The channel of each bus. Sessions look it up here, so that it is not part of the public `Bus`."""


class Bus:
    """Carries events to sinks and handlers, in order, without letting them slow the sender.

        with eventbus.Bus(["terminal", "jsonl:run.jsonl"]) as bus:
            bus.emit(events.Step(step=1, metrics={"loss": 0.5}))

    Sinks open only on global rank 0. `strict` makes `flush` and `close` raise what a sink or
    handler raised, and `clock` gives Unix time; both are for tests.
    """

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
        is_first_rank = find_ranks(rank).rank == 0
        self._channel = channels[self] = Channel(
            make_sinks(sinks), strict=strict, close_seconds=close_seconds, clock=clock
        )
        self._handlers: Handlers | None = None
        self._warn = WarnOnce()
        try:
            if is_first_rank:
                self._channel.open_sinks()
        except BaseException:
            self._channel.close()
            raise

    def emit(self, event: Event) -> None:
        """Queue an event. This waits only while a "wait" sink is far behind and still working."""
        if Event not in type(event).__mro__:
            raise TypeError(f"emit takes an event from eventbus.events, not {type(event).__name__}")
        channel = self._channel
        if not channel.is_open:
            if not channel.is_forked:
                self._warn("closed", "the bus is closed, so later events are ignored")
        elif type(event) is RunStart:
            channel.begin(Opened(event))
        else:
            channel.put(Event, event, event.__queued_bytes__())
            channel.has_news |= event.__traits__.priority > Priority.ROUTINE
            if event.__traits__.priority >= Priority.RESULT:
                channel.wake()

    def on(self, *event_types: type[Event]) -> Callable[[_H], _H]:
        """Decorate a function to have it called with these events, or with all if none is named.

        Handlers run in the order in which they were added, on a worker thread, some time after the event.
        They must not touch the model.
        """
        if len(event_types) == 1 and callable(event_types[0]) and not isinstance(event_types[0], type):
            raise TypeError("write @bus.on() or @bus.on(Step), with parentheses")
        check_event_types(event_types)

        def subscribe(handler: _H) -> _H:
            if self._handlers is None:
                self._handlers = Handlers()
                if self._channel.is_open:
                    self._channel.add_workers([Worker(self._handlers)])
            self._handlers.connect(handler, event_types)
            return handler

        return subscribe

    def off(self, handler: Handler) -> None:
        """Unsubscribe a function. Call `flush` first if it should see the events still queued."""
        if self._handlers is not None:
            self._handlers.disconnect(handler)

    def flush(self, timeout: float | None = 10.0) -> bool:
        """Wait until every sink has written all events so far. False if one could not, or `timeout` seconds passed."""
        is_written = self._channel.flush(timeout)
        self._channel.raise_if_strict()
        return is_written

    def close(self) -> None:
        """Deliver what is queued and close the sinks, all within `close_seconds`. Safe to repeat."""
        self._channel.close()
        self._channel.raise_if_strict()

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        else:  # a strict bus must never replace the user's exception
            self._channel.close()
