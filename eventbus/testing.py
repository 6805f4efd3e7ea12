"""Help for testing code that uses eventbus."""

from collections.abc import Sequence

from eventbus._bus.sink import Sink
from eventbus._state.snapshot import RunState
from eventbus.events import Event

__all__ = ["Recorder"]


class Recorder(Sink):
    """Keeps every event in `events`, and the newest state in `state`.

    Both are complete once the run has ended or the bus has been flushed.
    """

    overflow = "wait"

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.state: RunState | None = None

    def write(self, events: Sequence[Event], state: RunState) -> None:
        self.events.extend(events)
        self.state = state
