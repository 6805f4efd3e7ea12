"""The part of a remote sink that faces the bus."""

from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any

from eventbus import RunState, Sink
from eventbus import events as ev
from eventbus.extending import warn
from eventbus.sinks._remote.courier import Courier

# Shares of the bus's `close_seconds`. Together they stay inside it.
_SHARE_AT_A_RUNS_END, _SHARE_AT_THE_CLOSE, _SHARE_TO_DISCONNECT = 0.2, 0.6, 0.05


class RemoteSink(Sink):
    """Hands events to couriers, so that `write` waits for a service only at a run's end, or in a replay."""

    @abstractmethod
    def make_couriers(self) -> Sequence[Courier[Any]]: ...

    def open(self) -> None:
        self.check_environment()
        self._ends: deque[ev.RunEnd] = deque(maxlen=100)
        self._couriers = self.make_couriers()

    def write(self, events: Sequence[Any], state: RunState) -> None:
        if state.end is not None and state.end in self._ends:  # events that follow a run's end
            return
        for courier in self._couriers:
            courier.add(events, state)
        deadline = monotonic() + self.bus_context.close_seconds * _SHARE_AT_A_RUNS_END
        for courier in self._couriers:
            if self.bus_context.is_replay:
                courier.catch_up(state)
            elif state.end is not None:  # on a shared bus, the courier carries on afterwards
                courier.wait_for(lambda outbox: outbox.state is state, deadline)
        if state.end is not None:
            self._ends.append(state.end)

    def close(self) -> None:
        deadline = monotonic() + self.bus_context.close_seconds * _SHARE_AT_THE_CLOSE
        for courier in self._couriers:
            courier.wait_for(lambda outbox: outbox.is_worth_waiting_for(), deadline)
        deadline += self.bus_context.close_seconds * _SHARE_TO_DISCONNECT
        for courier, missed in [(each, each.close(deadline)) for each in self._couriers]:
            if self.bus_context.is_replay and (missed or courier.trouble or courier.has_dropped):
                raise ConnectionError(
                    f"{courier.service} did not get everything: {courier.trouble or 'it is too slow'}"
                )
            if missed and courier.trouble is None:
                warn(f"{courier.service} did not get all of {', '.join(missed)} in time; {courier.advice}")
