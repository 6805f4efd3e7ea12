"""Delivers events to subscribed functions, one at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from blinker import Signal

from eventbus._bus.sink import Sink
from eventbus._state.rows import Rows
from eventbus._state.snapshot import RunState
from eventbus._support.text import error_text
from eventbus._support.warn import WarnOnce
from eventbus.events import Event, Log, Step

Handler = Callable[[Any], object]


class Handlers(Sink):
    """A sink that calls the subscribed functions.

    Each is connected to a blinker signal, with the event classes that it wants as the senders.
    """

    takes_rows = True

    def __init__(self) -> None:
        self.first_error: BaseException | None = None
        self._signal = Signal()
        self._warn = WarnOnce()

    def connect(self, handler: Handler, event_types: tuple[type[Event], ...]) -> None:
        for kind in event_types or (Event,):
            self._signal.connect(self._as_connected(handler), sender=kind, weak=False)

    def disconnect(self, handler: Handler) -> None:
        self._signal.disconnect(self._as_connected(handler))

    def _as_connected(self, handler: Handler) -> Handler:
        """The connected handler that equals `handler`, or else `handler` itself.

        blinker compares by identity, and a bound method such as `events.append` is a new object each time.
        """
        return next((each for each in self._in_order() if each == handler), handler)

    def _in_order(self) -> list[Any]:
        return list(self._signal.receivers.values())

    def _handlers_of(self, kind: type[Event]) -> list[Handler]:
        wanting = {id(handler) for base in kind.__mro__ for handler in self._signal.receivers_for(base)}
        return [handler for handler in self._in_order() if id(handler) in wanting]

    def write(self, events: Sequence[Event | Rows], state: RunState) -> None:
        for item in events:
            if not isinstance(item, Rows):
                self._send(item)
            elif self._handlers_of(Step) or self._handlers_of(Log):
                for event in item.events():
                    self._send(event)

    def _send(self, event: Event) -> None:
        # Not `Signal.send`, which calls in no fixed order and stops at the first that raises.
        for handler in self._handlers_of(type(event)):
            try:
                handler(event)
            except BaseException as error:
                self.first_error = self.first_error or error
                name = getattr(handler, "__qualname__", type(handler).__name__)
                self._warn(id(handler), f"handler {name} raised {error_text(error)}")
