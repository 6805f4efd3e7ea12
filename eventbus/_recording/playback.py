"""Sends recorded events through sinks, and ends the runs that could not end themselves."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from eventbus import events as ev
from eventbus._bus import Bus
from eventbus._registry import Sinks

_BRACKETS = {ev.RunStart, ev.RunEnd}


class Playback(Bus):
    """A bus on which every sink is waited for, and whose sinks' errors are raised."""

    _lossless = True

    def __init__(self, sinks: Sinks, source: Path, clock: Callable[[], float]) -> None:
        super().__init__(sinks, strict=True, rank=0, close_seconds=30.0, clock=clock)
        self.open_runs: dict[str, ev.Event] = {}
        """The newest event of each."""
        self.starts: dict[str, ev.RunStart] = {}
        self.last_end: ev.RunEnd | None = None
        self._source = source

    @property
    def has_display(self) -> bool:
        return any(sink._is_display for sink in self._sinks)

    def play(self, events: list[ev.Event]) -> None:
        if _BRACKETS.isdisjoint(map(type, events)):
            self.open_runs.update({event.run: event for event in events})
            self._inbox.put_all(events)
            return
        for event in events:
            if isinstance(event, ev.RunStart) and not self._begin(event):
                continue
            self.open_runs[event.run] = event
            if isinstance(event, ev.RunEnd):
                self.last_end = event
                del self.open_runs[event.run]
                self.starts.pop(event.run, None)
            self.emit(event)

    def _begin(self, start: ev.RunStart) -> bool:
        if self.starts.get(start.run) == start:  # a writer repeats it when its file has been removed
            return False
        for target in self._files_for(start.name):
            if target.exists() and os.path.samefile(target, self._source):
                raise ValueError(f"{self._source} cannot be both read and written; give the sink another target")
        for earlier in list(self.starts.values()):
            is_restart = earlier.name == start.name and (earlier.host, earlier.pid) != (start.host, start.pid)
            if is_restart or earlier.run == start.run:
                self.end_without_word(earlier.run, "the run was started again before it had reported an end")
        self.starts[start.run] = start
        return True

    def end_without_word(self, run: str, cause: str) -> None:
        newest = self.open_runs[run]
        error = ev.ErrorInfo(type="NoRunEnd", message=cause)
        place = {"run": run, "time": newest.time, "step": newest.step, "epoch": newest.epoch}
        self.play([ev.RunEnd.model_validate({**place, "status": "unknown", "error": error})])

    @contextlib.contextmanager
    def catching_up(self) -> Iterator[None]:
        """Only the sinks that keep a record get these events. The others learn the state that results."""
        workers = self._publisher.sink_workers
        self._publisher.muted = {worker for worker in workers if worker.sink.overflow != "wait"}
        yield
        self.flush(None)
        self._publisher.muted = set()
