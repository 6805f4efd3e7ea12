"""Sends recorded events through sinks, and ends the attempts that could not end themselves."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from time import monotonic

from eventbus import events as ev
from eventbus._bus.context import SinkContext
from eventbus._bus.outlets import Outlets, open_sinks
from eventbus._bus.publisher import Publisher
from eventbus._bus.sink import Sink
from eventbus._record.stop_requests import HEEDED, StopRequest
from eventbus._state.attempts import Attempt, Key
from eventbus._state.rows import Item, packed

_CLOSE_SECONDS = 30.0
_ANSWER_SECONDS = 3.0
_STARTED_AGAIN = "the run was started again before it had reported an end"


class Playback:
    """Works on the caller's thread. Every sink is waited for, and their errors are raised."""

    def __init__(
        self, sinks: Sequence[Sink], sources: Sequence[Path], clock: Callable[[], float], *, strict: bool = True
    ) -> None:
        """Pass `strict=False` beside a running job. A failing or slow sink then loses events, and holds nothing up."""
        self._strict = strict
        self.open: dict[Attempt, None] = {}
        """The attempts that the sinks have seen start, and not end."""
        self._sinks, self._sources = sinks, sources
        self._recorded: dict[Key, Attempt] = {}
        self._ended: set[Attempt] = set()
        self._taken_for_dead: dict[Attempt, ev.RunEnd] = {}
        self._outlets = Outlets()
        self._publisher = Publisher(self._outlets, clock)
        displays = sum(sink.replaces_progress_bar for sink in sinks)
        context = SinkContext(_CLOSE_SECONDS, displays, self._request_stop, self._recorded)
        context.is_replay = strict
        self._outlets.add(open_sinks(sinks, context, strict=strict, lossless=strict))

    def play(self, attempt: Attempt, events: list[ev.Event]) -> None:
        """The attempt must have been put in its run."""
        items = packed(events)
        if attempt in self._ended:  # version 0.1 could write a message after the end
            items = packed(each for each in events if each.__traits__.is_remark or each.__traits__.measures)
        elif (end := self._taken_for_dead.pop(attempt, None)) is not None:
            # The attempt was only silent, so it goes on as a resume.
            start = attempt.start.model_copy(update={"step": end.step, "time": end.time, "continues": (end.run,)})
            self._begin(attempt, start)
        elif attempt not in self.open:
            self._begin(attempt, next(items))
        for item in items:
            self._publisher.add(item)
            if type(item) is ev.RunEnd and attempt in self.open:
                del self.open[attempt]
                self._ended.add(attempt)

    def _begin(self, attempt: Attempt, first: Item) -> None:
        for target in (path for sink in self._sinks for path in sink.output_paths(attempt.start)):
            if source := self._source_that_is(target):
                raise ValueError(f"{source} cannot be both read and written; give the sink another target")
        continued = attempt.run.up_to(attempt)[:-1] if attempt.trains else []
        for earlier in [
            each for each in self.open if each.start.run == first.run or (each in continued and each.has_steps)
        ]:
            if earlier.status is None or earlier.start.run == first.run:
                self.end_without_word(earlier, _STARTED_AGAIN)
        self._recorded[attempt.key] = self._recorded[first.run, first.time] = attempt
        self.open[attempt] = None
        for worker in self._outlets.workers:
            worker.writer.guarded(partial(worker.sink.prepare_run, first.run))
        self._publisher.begin(first, recorded=attempt)

    def _source_that_is(self, target: Path) -> Path | None:
        """An event file in a folder that is being followed would be followed too."""
        for source in filter(Path.exists, self._sources):
            is_inside = target.suffix == ".jsonl" and target.resolve().is_relative_to(source.resolve())
            if is_inside or (source.is_file() and target.exists() and os.path.samefile(target, source)):
                return source
        return None

    def end_without_word(self, attempt: Attempt, cause: str) -> None:
        del self.open[attempt]
        self._taken_for_dead[attempt] = attempt.end_without_word(cause)
        self._publisher.add(self._taken_for_dead[attempt])

    def _request_stop(self, run: str) -> str | None:
        source = next((each.source for each in tuple(self.open) if each.start.run == run), None)
        if source is None:
            return "It has ended."
        try:
            answer = StopRequest(Path(str(source)), run).ask_and_wait(_ANSWER_SECONDS)
        except OSError as error:
            return f"It cannot be told: {error.strerror}."
        return None if answer == HEEDED else answer or "It has not answered yet."

    def end_round(self) -> None:
        """Hand over what has been played, and let time pass."""
        self._publisher.end_round()
        self._raise_any_error()

    @contextlib.contextmanager
    def as_history(self) -> Iterator[None]:
        """Only the sinks that want history get what is played in this block."""
        self._publisher.publish()
        self._publisher.is_history = True
        yield
        self._publisher.publish()
        self._publisher.is_history = False

    def flush(self) -> None:
        self._publisher.end_round()
        for drain in self._outlets.drain():
            drain.wait()
        self._raise_any_error()

    def _raise_any_error(self) -> None:
        if self._strict and (error := self._outlets.take_error()) is not None:
            raise error

    def __enter__(self) -> "Playback":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._publisher.publish()
        self._outlets.close(monotonic() + _CLOSE_SECONDS, _CLOSE_SECONDS)
        if error is None:
            self._raise_any_error()
