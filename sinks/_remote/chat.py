"""The part of a chat's sink that faces the bus."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus.sinks._remote.courier import Courier

_MOST_ENDS_WAITING = 20


class ChatSink(Sink):
    """Hands events to couriers, so that an alert can overtake what a slow service has yet to take."""

    is_remote = True

    @abstractmethod
    def make_couriers(self) -> Sequence[Courier[Any]]: ...

    def open(self) -> None:
        self.check_environment()
        self._couriers = self.make_couriers()

    def write(self, events: Sequence[ev.Event], state: RunState) -> None:
        for courier in self._couriers:
            courier.add(events, state)
            if self.bus_context.patience_seconds < math.inf:  # a replay reads runs far faster than a chat takes them
                courier.wait_for_ended(_MOST_ENDS_WAITING)

    def close(self) -> None:
        for courier in self._couriers:
            courier.close()
        if self.bus_context.is_replay:
            for courier in self._couriers:
                courier.service.raise_if_off()
