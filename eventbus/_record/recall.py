"""Reads a resumed run's past from its event file, so that the live views know its true best and its whole time."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

from eventbus._record.histories import Files, WholeRun
from eventbus._record.liveness import may_be_going, process_lives
from eventbus._record.traces import SECONDS_FOR_A_SIGN, warn_of_guess
from eventbus._state.attempts import Attempt
from eventbus._state.runs import Runs
from eventbus._state.scores import Scores
from eventbus._support.threads import Latch, start_thread
from eventbus.events import RunStart

_MOST_BYTES = 256 * 2**20
_PATIENCE_SECONDS = 2.0
_SETTLING_SECONDS = 0.5


class Past(NamedTuple):
    id: str
    scores: Scores
    seconds: float


class Recall:
    """Works on a thread of its own, and slowly, so that it takes little of the GIL from training."""

    def __init__(self, attempt: Attempt, sources: Sequence[Callable[[RunStart], Iterable[Path]]]) -> None:
        self._attempt, self._sources = attempt, sources
        self.past: Past | None = None
        self._done, self._is_wanted = Latch(), Latch()
        start_thread("recall", self._run)

    @property
    def is_done(self) -> bool:
        return self._done.is_open

    def hurry(self) -> None:
        """Read at full speed from now on. The first call waits a moment for the result."""
        if not self._is_wanted.is_open:
            self._is_wanted.open()
            self._done.wait(monotonic() + _PATIENCE_SECONDS)

    def _run(self) -> None:
        try:
            self._is_wanted.wait(monotonic() + _SETTLING_SECONDS)  # for an `update_config` right after the start
            with contextlib.suppress(OSError, ValueError):
                self.past = self._read()
        finally:
            self._done.open()

    def _read(self) -> Past | None:
        paths = [path for source in self._sources for path in source(self._attempt.start) if _is_event_file(path)]
        if not paths or sum(path.stat().st_size for path in paths) > _MOST_BYTES:
            return None
        files, runs, own = self._sort_out(paths)
        doubtful = [each for run in runs.candidates_for(own) for each in run.attempts if may_be_going(each)]
        is_sure = not doubtful or not self._is_wanted.wait(monotonic() + SECONDS_FOR_A_SIGN)
        if doubtful:  # any that is alive has left a line by now
            files, runs, own = self._sort_out(paths)
        run = runs.add(own, lambda each: not is_sure and may_be_going(each) and process_lives(each.start) is True)
        earlier = [each for each in run.attempts[:-1] if not each.only_looked]
        if not earlier:
            return None
        whole = WholeRun(run, earlier[-1])
        for attempt, events in files.kept_events():
            if attempt in earlier:
                whole.add(attempt, events)
        return Past(run.id, whole.fold.scores, run.seconds(before=own))

    def _sort_out(self, paths: list[Path]) -> tuple[Files, Runs, Attempt]:
        """The runs so far, and this attempt with its place in the file."""
        files, key = Files(paths, self._give_way, quiet=True), self._attempt.key
        recorded = next((each for each in files.attempts if each.key == key), None)
        own = copy.copy(recorded or self._attempt)
        own.settings = self._attempt.settings
        files.attempts = files.attempts[: None if recorded is None else files.attempts.index(recorded)]
        runs = Runs(lambda guessed, text: warn_of_guess(guessed, text) if guessed == key else None)
        for attempt in files.attempts:
            runs.add(attempt)
        return files, runs, own

    def _give_way(self, byte_count: int) -> None:
        if not self._is_wanted.is_open:
            sleep(0.02)


def _is_event_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"kind"' in file.read(64)
