"""Sends recorded events through sinks, and ends the runs that could not end themselves."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from eventbus import events as ev
from eventbus._delivery.bus import Bus
from eventbus._delivery.registry import Sinks

_BRACKETS = {ev.RunStart, ev.RunEnd}
_STARTED_AGAIN = "the run was started again before it had reported an end"


class Playback(Bus):
    """A bus on which every sink is waited for, and whose sinks' errors are raised."""

    _lossless = True

    def __init__(self, sinks: Sinks, source: Path, clock: Callable[[], float]) -> None:
        super().__init__(sinks, strict=True, rank=0, close_seconds=30.0, clock=clock)
        self.open_runs: dict[str, ev.Event] = {}
        """The newest event of each."""
        self.starts: dict[str, ev.RunStart] = {}
        self.last_end: ev.RunEnd | None = None
        self.last_training_end: ev.RunEnd | None = None
        self._source = source
        self._newest_starts: dict[str, ev.RunStart] = {}
        self._taken_for_dead: dict[str, ev.RunStart] = {}

    @property
    def has_display(self) -> bool:
        return any(sink._is_display for sink in self._sinks)

    def play(self, events: list[ev.Event]) -> None:
        newest = {event.run: event for event in events}
        if _BRACKETS.isdisjoint(map(type, events)) and newest.keys() <= self.open_runs.keys():
            self.open_runs.update(newest)
            self._inbox.put_all(events)
            return
        for event in events:
            self._play_one(event)

    def _play_one(self, event: ev.Event) -> None:
        resumed = self._taken_for_dead.pop(event.run, None)
        if isinstance(event, ev.RunStart):
            if not self._begin(event):
                return
        elif resumed is not None:  # it was only silent, so it goes on as a resumed run
            self.starts[event.run] = resumed
            self.emit(resumed)
        self.open_runs[event.run] = event
        if isinstance(event, ev.RunEnd):
            self.last_end, start = event, self.starts.pop(event.run, None)
            self.last_training_end = event if start is None or start.task == "train" else self.last_training_end
            del self.open_runs[event.run]
        self.emit(event)

    def _begin(self, start: ev.RunStart) -> bool:
        if self.starts.get(start.run) == start:  # a writer repeats it when its file has been removed
            return False
        for target in self._files_for(start.name):
            if target.exists() and os.path.samefile(target, self._source):
                raise ValueError(f"{self._source} cannot be both read and written; give the sink another target")
        for earlier in list(self.starts.values()):
            # From step 0 it could as well be another job of a sweep, at the same time.
            if earlier.run == start.run or (start.step and start.task == "train" and _succeeds(start, earlier)):
                self.end_without_word(earlier.run, _STARTED_AGAIN)
        self._taken_for_dead.pop(start.run, None)
        self.starts[start.run] = start
        self._newest_starts[start.name] = start
        return True

    def end_superseded_runs(self) -> None:
        """End those that have said nothing since another process began a run of their name."""
        for run, earlier in list(self.starts.items()):
            start = self._newest_starts[earlier.name]
            if _succeeds(start, earlier) and self.open_runs[run].time <= start.time:
                ends = self.last_end, self.last_training_end
                self.end_without_word(run, _STARTED_AGAIN)
                self.last_end, self.last_training_end = ends

    def end_without_word(self, run: str, cause: str) -> None:
        newest = self.open_runs[run]
        start = self.starts.get(run) or ev.RunStart(run=run, name=run)
        error = ev.ErrorInfo(type="NoRunEnd", message=cause)
        place = {"run": run, "time": newest.time, "step": newest.step, "epoch": newest.epoch}
        self.play([ev.RunEnd.model_validate({**place, "status": "unknown", "error": error})])
        self._taken_for_dead[run] = start.model_copy(update={"step": newest.step, "time": newest.time})

    @contextlib.contextmanager
    def catching_up(self) -> Iterator[None]:
        """Only the sinks that keep a record get these events. The others learn the state that results."""
        workers = self._publisher.sink_workers
        self._publisher.muted = {worker for worker in workers if worker.sink.overflow != "wait"}
        yield
        self.flush(None)
        self._publisher.muted = set()


def _succeeds(start: ev.RunStart, earlier: ev.RunStart) -> bool:
    return start.name == earlier.name and (start.host, start.pid) != (earlier.host, earlier.pid)
