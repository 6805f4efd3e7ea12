"""Delivers events to subscribed functions, one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from blinker import Signal

from eventbus._bus.sink import Sink
from eventbus._state.rows import Rows, unpacked
from eventbus._state.snapshot import RunState
from eventbus._support.text import error_text
from eventbus._support.warn import WarnOnce
from eventbus.events import Event, Log, Step

Handler = Callable[[Any], object]


class _OrderedSet(dict[Any, None]):
    def add(self, item: Any) -> None:
        self[item] = None

    def discard(self, item: Any) -> None:
        self.pop(item, None)


class _OrderedSignal(Signal):
    """Calls its receivers in the order in which they were connected."""

    set_class = _OrderedSet  # type: ignore[assignment]


@dataclass(eq=False)
class _Subscription:
    """A receiver that never raises, since that would make blinker skip the rest."""

    handler: Handler
    event_types: tuple[type[Event], ...]
    on_error: Callable[[Handler, BaseException], None]

    def __call__(self, event: Event) -> None:
        try:
            if issubclass(type(event), self.event_types):
                self.handler(event)
        except BaseException as error:
            self.on_error(self.handler, error)


class Handlers(Sink):
    """A sink that sends each event on a blinker signal."""

    takes_rows = True

    def __init__(self) -> None:
        self.first_error: BaseException | None = None
        self._signal = _OrderedSignal()
        self._warn = WarnOnce()

    def connect(self, handler: Handler, event_types: tuple[type[Event], ...]) -> None:
        subscription = self._subscription_of(handler) or _Subscription(handler, (), self._note_error)
        subscription.event_types += event_types or (Event,)
        self._signal.connect(subscription, weak=False)

    def disconnect(self, handler: Handler) -> None:
        if (subscription := self._subscription_of(handler)) is not None:
            self._signal.disconnect(subscription)

    def _subscriptions(self) -> list[Any]:
        return list(self._signal.receivers.values())

    def _subscription_of(self, handler: Handler) -> _Subscription | None:
        """By equality, since a bound method such as `events.append` is a new object each time."""
        return next((each for each in self._subscriptions() if each.handler == handler), None)

    def write(self, events: Sequence[Any], state: RunState) -> None:
        wanted = tuple(kind for each in self._subscriptions() for kind in each.event_types)
        if not issubclass(Step, wanted) and not issubclass(Log, wanted):  # making rows into events is costly
            events = [each for each in events if not isinstance(each, Rows)]
        for event in unpacked(events):
            self._signal.send(event)

    def _note_error(self, handler: Handler, error: BaseException) -> None:
        self.first_error = self.first_error or error
        name = getattr(handler, "__qualname__", type(handler).__name__)
        self._warn(id(handler), f"handler {name} raised {error_text(error)}")
