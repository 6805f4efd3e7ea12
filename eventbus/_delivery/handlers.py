"""Delivers events to subscribed functions, one at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from blinker import Signal

from eventbus._delivery.sink import Sink
from eventbus._state.snapshot import RunState
from eventbus._support.warn import WarnOnce, describe
from eventbus.events import Event

Handler = Callable[[Any], object]


class Handlers(Sink):
    def __init__(self) -> None:
        self.first_error: BaseException | None = None
        self._signal = Signal()
        self._subscriptions: list[tuple[Handler, tuple[type[Event], ...], Handler]] = []
        self._warn = WarnOnce()

    def connect(self, handler: Handler, event_types: tuple[type[Event], ...]) -> None:
        earlier = [kind for known, kinds, _ in self._subscriptions if known == handler for kind in kinds]
        kinds = (*earlier, *(event_types or (Event,)))

        # blinker stops at the first receiver that raises, so each gets a guard.
        def receiver(event: Event) -> None:
            try:
                if isinstance(event, kinds):
                    handler(event)
            except BaseException as error:
                self.first_error = self.first_error or error
                name = getattr(handler, "__qualname__", type(handler).__name__)
                self._warn(id(handler), f"handler {name} raised {describe(error)}")

        self.disconnect(handler)
        self._signal.connect(receiver, weak=False)
        self._subscriptions.append((handler, kinds, receiver))

    def disconnect(self, handler: Handler) -> None:
        for subscription in [entry for entry in self._subscriptions if entry[0] == handler]:
            self._subscriptions.remove(subscription)
            self._signal.disconnect(subscription[2])

    def write(self, events: Sequence[Event], state: RunState) -> None:
        for event in events:
            self._signal.send(event)
