"""The runs that this process's own loggers make up: when each begins and ends, and when a trainer speaks for it."""

import dataclasses
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType

from eventbus import events as ev
from eventbus._heard.run import HeardRun
from eventbus._heard.session import HeardSession
from eventbus._launch import claims
from eventbus._launch.patching import guard
from eventbus._run import exits, session
from eventbus._run.options import RunOptions
from eventbus._run.session import Session
from eventbus._run.status import status_of_error
from eventbus._state.names import split_of
from eventbus._support.threads import on_own_thread

_MOST_RETURNS = 3
_LOGGERS = ("eventbus", "wandb", "tensorboardX", "torch")
_TRAINERS = ("transformers", "lightning", "pytorch_lightning", "lightning_fabric", "keras")
_TRAINER_MODULES = ("transformers.trainer", "lightning", "pytorch_lightning", "keras")


@dataclass
class _Open:
    thread: int
    """The one that made its logger."""
    trainer: Session | None = None
    """The attempt of a trainer that has used this logger."""
    is_closed: bool = False
    early: list[Mapping[str, float]] = field(default_factory=list)
    """What was logged inside a trainer's call before its attempt had begun, as in a sanity check."""


class _Lock:
    """Can be taken again by its holder, and says whether it is held."""

    def __init__(self) -> None:
        self.depth, self._lock = 0, threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        self._lock.release()


class Listener:
    def __init__(self) -> None:
        self.has_trainer = False
        self.trial = ""
        """Tells apart the trials of a sweep that use the same folder."""
        self.on_reset: list[Callable[[], None]] = []
        """Are called when the runs so far are no longer this process's to add to."""
        self.before_end: list[Callable[[], None]] = []
        """Are called before they all end."""
        self._has_own_run = exits.runs_so_far() > 0
        self._forget()
        session.on_start.append(self._meet)
        exits.before_exit.append(self._complete)
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self.lock = _Lock()
        self._open: dict[HeardRun, _Open] = {}
        self._trainer: Session | None = None
        self._has_failed = False
        for reset in self.on_reset:
            reset()

    @property
    def is_needed(self) -> bool:
        """A script that has a run of its own has said what it wants recorded."""
        return not self._has_own_run

    @property
    def may_get_trainer(self) -> bool:
        return not sys.modules.keys().isdisjoint(_TRAINER_MODULES)

    def is_told_by_trainer(self) -> bool:
        """Whether the call in progress is that of a trainer's logger, which repeats what its adapter reports."""
        return self.has_trainer and caller_is_trainer()

    def new_run(self, source: str, options: RunOptions, began: float | None = None) -> HeardRun:
        options = dataclasses.replace(options, sinks=[], is_automatic=True)
        return HeardRun(source + self.trial, options, began or time.time())

    def open(self, run: HeardRun, thread: int) -> None:
        """Its logger is in use, for the first time or again."""
        if run not in self._open:
            is_training = self._trainer is not None and self._trainer.is_open
            self._open[run] = _Open(thread, self._trainer if is_training else None)
            exits.watch_for_exit()
        self._open[run].is_closed = False

    def add(self, run: HeardRun, values: Mapping[str, float], step: int | None, row: int | None = None) -> None:
        """`row` serves as the step in a run of its own."""
        if (found := self._open.get(run)) is None:
            return
        if (trainer := found.trainer) is not None and trainer.is_open:
            # The trainer's `loss` is of a known step. The script's may be any, and must not take its place.
            named = {_apart_from_trainer(name): value for name, value in values.items()}
            trainer.record(named, trainer.step)
            return
        if trainer is None and run.session is None and self.has_trainer and _is_inside_trainer():
            found.early.append(values)
            return
        if trainer is not None and run.session is None:
            run.options = dataclasses.replace(run.options, name=trainer.start.name, id=trainer.start.id)
            run.arguments = {"task": "evaluate", "follows": [trainer.lineage], "start_step": trainer.step}
            run.start_fields, run.origin_fields = {}, {}
        self.begin(run)
        run.add(values, row if step is None and trainer is None else step)

    def begin(self, run: HeardRun) -> HeardSession:
        if run.session is None:
            self.end_closed()
            if not run.arguments and (_is_loaders_worker() or not claims.claim(run.source)):
                run.arguments = {"task": "evaluate"}  # another process trains it, and we only add values
            for other in self._open:
                if other.session is not None:
                    other.session.rest()
        return run.begin()

    def is_its_own(self, run: HeardRun) -> bool:
        return self.is_needed and run in self._open and self._open[run].trainer is None

    def close(self, run: HeardRun, error: BaseException | None) -> None:
        """Its logger was closed. A loop may open it again, so it ends only when the program turns to another."""
        if (found := self._open.get(run)) is None:
            return
        found.is_closed = True
        if status_of_error(error) is not None and not isinstance(error, StopIteration):
            self.end(run, None, error)
        elif is_pools_worker():  # which is killed once it is idle
            self.end(run)
        elif run.session is not None:
            run.session.rest()

    def save_results(self) -> None:
        for run in self._open:
            if run.session is not None:
                run.session.save_results()

    def end_closed(self, but: HeardRun | None = None) -> None:
        for run, found in tuple(self._open.items()):
            # A script that keeps coming back to a logger is not done with it.
            if found.is_closed and run is not but and run.attempts < _MOST_RETURNS:
                self.end(run, "finished")

    def task_failed(self, error: BaseException | None) -> None:
        """A pool's task has raised on this thread, which ends the runs that it has left open."""
        if error is not None and self._open and not on_own_thread():
            with guard, self.lock:
                for run, found in tuple(self._open.items()):
                    if found.thread == threading.get_ident() and not found.is_closed:
                        self.end(run, None, error)

    def end(
        self, run: HeardRun, status: ev.Status | None = None, error: BaseException | ev.ErrorInfo | None = None
    ) -> None:
        if self._open.pop(run, None) is not None:
            self._has_failed |= error is not None
            run.finish(status, error)
            claims.release(run.source)

    def end_all(self, error: BaseException | None) -> None:
        self._complete()
        for run in tuple(self._open):
            self.end(run, None, error)
        self._trainer = None
        for reset in self.on_reset:
            reset()

    def lineage_before_training(self) -> dict[str, str] | None:
        """Of what the script has logged so far, if that made no step and so belongs to the trainer's run."""
        sessions = [run.session for run in self._open if run.session is not None and not run.session.step]
        return sessions[-1].lineage if sessions else None

    def _meet(self, started: Session, options: RunOptions) -> None:
        if isinstance(started, HeardSession):
            return
        with guard, self.lock:
            self._has_own_run |= not options.is_automatic
            self._trainer = started
            self.end_closed()
            for run, found in self._open.items():
                run.finish()
                found.trainer = started
                self._add_early(run, found)
            if self._has_own_run:
                self._open.clear()

    def _add_early(self, run: HeardRun, found: _Open) -> None:
        early, found.early = found.early, []
        for values in early:
            self.add(run, values, 0)

    def _complete(self) -> None:
        with guard, self.lock:
            for prepare in self.before_end:
                prepare()
            for run, found in tuple(self._open.items()):
                self._add_early(run, found)
            if self._has_failed:  # that explains how the process ends, and these were done before
                self.end_closed()


def is_pools_worker() -> bool:
    return "PoolWorker" in multiprocessing.current_process().name


def _is_loaders_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def _apart_from_trainer(name: str) -> str:
    split, rest = split_of(name)
    return f"script/{rest}" if split in (None, "train") else name


def caller_is_trainer() -> bool:
    return next((each for each in _calling_packages() if each not in _LOGGERS), None) in _TRAINERS


def _is_inside_trainer() -> bool:
    return any(each in _TRAINERS for each in _calling_packages())


def _calling_packages() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame is not None:
        yield frame.f_globals.get("__name__", "").partition(".")[0]
        frame = frame.f_back


listener = Listener()
