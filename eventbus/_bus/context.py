"""What a sink may ask of its bus."""

import math
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from typing import Any


def _cannot_stop(run: str) -> str | None:
    return "It cannot be stopped from here."


@dataclass(eq=False)
class SinkContext:
    """A sink's `bus_context`. It may be used on any thread."""

    close_seconds: float = 10.0
    """The time that all sinks together have to finish, once the bus is closing."""
    displays: int = 1
    """How many of the bus's sinks have `replaces_progress_bar`."""
    _stop: Callable[[str], str | None] = _cannot_stop
    is_replay: bool = False
    """The events come from `eventbus replay` or `watch`. No training waits, so a sink may take its time."""
    patience_seconds: float = math.inf
    """For a remote sink: how long an outage may last before it should give up, by raising."""
    prepared: MutableMapping[str, Any] = field(default_factory=dict)
    """For a remote sink: what its `prepare_run` returned in the job, by attempt."""
    memory: MutableMapping[str, Any] = field(default_factory=dict)
    """For a remote sink: JSON data that is still there after the companion has been started again."""

    def request_stop(self, run: str) -> str | None:
        """Ask the attempt `state.run` to stop. Gives the reason if it cannot. Several ranks may take seconds."""
        return self._stop(run)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a sink that has been used can still be pickled
