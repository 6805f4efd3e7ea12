"""What a sink may ask of its bus."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from eventbus._record.files import locked
from eventbus._record.traces import Trace, find_earlier, silent_after_waiting, traces_of
from eventbus._state.attempts import Attempt, Key
from eventbus._state.snapshot import RunState


class SinkContext:
    """A sink's `bus_context`. Its methods may be called from any thread."""

    close_seconds: float
    """The time that all sinks together have to finish, once the bus is closing."""
    displays: int
    """How many of the bus's sinks have `replaces_progress_bar`."""
    is_replay: bool = False
    """The events come from `eventbus replay` or `watch`. No training waits, so a sink may take its time."""

    def __init__(
        self,
        close_seconds: float,
        displays: int,
        request_stop: Callable[[str], str | None],
        recorded: Mapping[Key, Attempt],
    ) -> None:
        """`recorded` has the attempts of the file being replayed, which have already been grouped into runs."""
        self.close_seconds, self.displays = close_seconds, displays
        self._request_stop, self._recorded = request_stop, recorded

    def request_stop(self, run: str) -> str | None:
        """Ask the attempt `state.run` to stop. Gives the reason if it cannot."""
        return self._request_stop(run)

    @contextlib.contextmanager
    def earlier_attempts(
        self, state: RunState, folder: Path, read_traces: Callable[[], Iterable[Trace]]
    ) -> Iterator[list[Trace]]:
        """For a sink that keeps each run in a place of its own: tells which place a new attempt belongs in.

            with self.bus_context.earlier_attempts(state, folder, read_traces) as earlier:
                place = earlier[-1].path if earlier else make_a_new_place()

        `read_traces` lists the attempts that the sink has kept in `folder`. The block gets those of this run, with
        the one that it continues last. No other job can enter its own block for the folder until this one ends. If
        an attempt that could be continued may still be alive, this first waits a few seconds for a sign from it.
        """
        attempt, recorded = Attempt.as_of(state), self._recorded
        silent = set() if attempt.key in recorded else silent_after_waiting(attempt, read_traces)
        with locked(folder / ".eventbus-lock"):
            if (known := recorded.get(attempt.key)) is None:
                yield find_earlier(attempt, read_traces, silent)
            elif before := {each.key for each in known.run.up_to(known)} - {attempt.key}:
                yield traces_of(before, read_traces())
            else:  # the run may have begun in another file
                yield find_earlier(attempt, read_traces, (), recorded) if attempt.may_continue else []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a sink that has been used can still be pickled
