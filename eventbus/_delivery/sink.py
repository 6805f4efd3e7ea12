"""What a sink is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from eventbus._state.snapshot import RunState
from eventbus.events import Event


class Sink(ABC):
    """A destination for events. Each has its own thread, so it may block or raise.

    class Printer(eventbus.Sink):
        min_interval = 5.0

        def write(self, events, state):
            print(state.step, dict(state.latest))
    """

    event_types: tuple[type[Event], ...] = (Event,)
    """The events that `write` gets. The state reflects all of them regardless."""

    min_interval: float = 0.0
    """Seconds between writes. A flush, a run's end or a full batch comes sooner."""

    overflow: Literal["drop", "wait"] = "drop"
    """On a full queue: shed per-step events, or hold training back while this sink makes progress."""

    # For a sink that narrates: get the state as it was at each result, and at each multiple of
    # this many seconds of run time, even when events arrive in bulk.
    _narration_seconds: float | None = None

    # Whether it shows progress on the user's screen, so that a framework's own display should step aside.
    _is_display: bool = False

    def open(self) -> None:  # noqa: B027
        """Get ready, on the thread that makes the bus. It comes again if another bus takes the sink."""

    def _prepare(self, run: str) -> None:  # noqa: B027
        """Called on the thread that starts a run."""

    @abstractmethod
    def write(self, events: Sequence[Event], state: RunState) -> None:
        """Take one run's next events, in order, and its state after them.

        `events` is empty when only the state moved. After an exception the sink is still called.
        """

    def close(self) -> None:  # noqa: B027
        """Finish, on the thread that called `write`. The bus waits only until its deadline."""
