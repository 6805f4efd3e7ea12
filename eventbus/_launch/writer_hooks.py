"""Listens to the SummaryWriters of torch and tensorboardX."""

import contextvars
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from eventbus._heard.folders import (
    Place,
    Trials,
    above_splits,
    is_placeholder,
    log_dir_of,
    place_of,
    settings_in_text,
    source_of,
)
from eventbus._heard.run import HeardRun, number_in, step_in
from eventbus._launch.listener import is_pools_worker, listener
from eventbus._launch.patching import after, guard
from eventbus._launch.wandb_hooks import wandb_runs
from eventbus._run.options import RunOptions
from eventbus._support.config import plain_config
from eventbus._support.threads import on_own_thread

# `add_hparams` makes a writer of its own, in a subfolder.
_is_adding_hparams = contextvars.ContextVar("is_adding_hparams", default=False)
# Lightning and stable-baselines3 describe their hparams themselves, and then hand that to a writer's file.
_described_hparams: contextvars.ContextVar[Mapping[str, Any] | None] = contextvars.ContextVar("hparams", default=None)


@dataclass(eq=False)
class _Writer:
    folder: str
    began: float
    thread: int = field(default_factory=threading.get_ident)
    place: Place | None = None
    """Decided at its first value, when the writers for the other splits are there too."""
    is_open: bool = True


class Writers:
    def __init__(self) -> None:
        self._writers: weakref.WeakKeyDictionary[Any, _Writer] = weakref.WeakKeyDictionary()
        self._trials: dict[str, Trials] = {}
        self._unreachable: list[_Writer] = []
        listener.on_reset.append(self._trials.clear)
        listener.before_end.append(self.close_unreachable)
        wandb_runs.has_writer = lambda: any(each.is_open for each in tuple(self._writers.values()))

    def opened(self, writer: Any) -> _Writer:
        given = os.fspath(getattr(writer, "logdir", None) or writer.log_dir)
        found = self._writers[writer] = _Writer(given if "://" in given else os.path.abspath(given), time.time())
        weakref.finalize(writer, self._collected, found).atexit = False
        own = self._trials.get(found.folder) or self._trials.get(above_splits(found.folder))
        listener.end_closed(but=None if own is None else own.run)
        return found

    def closed(self, writer: Any) -> None:
        if (found := self._writers.get(writer)) is not None:
            self._close(found, sys.exc_info()[1])

    def add_to_owner(self, file_writer: Any, hparams: Mapping[str, Any]) -> None:
        for writer in tuple(self._writers):
            if writer.file_writer is file_writer:
                _add(writer, {}, None, hparams)

    def _collected(self, found: _Writer) -> None:
        """The garbage collector may call this on any thread, and in the middle of a hook."""
        self._unreachable.append(found)
        if is_pools_worker() and not on_own_thread() and not listener.lock.depth:  # no hook may follow
            with guard, listener.lock:
                self.close_unreachable()

    def close_unreachable(self) -> None:
        while self._unreachable:
            self._close(self._unreachable.pop(), None)

    def _close(self, found: _Writer, error: BaseException | None) -> None:
        was_open, found.is_open = found.is_open, False
        trials = None if found.place is None else self._trials.get(found.place.folder)
        if not was_open or found.place is None or trials is None:
            return
        others = [each.place for each in tuple(self._writers.values()) if each.is_open and each.place is not None]
        if all(each.folder != found.place.folder for each in others):
            listener.close(trials.run, error)

    def add(self, writer: Any, scalars: Mapping[Any, Any], step: Any, hparams: Mapping[str, Any] | None = None) -> None:
        found = self._writers.get(writer) or self.opened(writer)  # it may have been unpickled
        found.is_open, at = True, step_in(step)
        place = found.place = found.place or place_of(found.folder)
        numbers = {place.name_of(str(tag)): number_in(value) for tag, value in scalars.items()}
        values = {name: value for name, value in numbers.items() if value is not None}
        trials = self._trials.get(place.folder)
        if (trials is None or trials.run.session is None) and wandb_runs.takes(place.folder, values, at, hparams):
            return
        if trials is None:
            make_run = functools.partial(_new_run, place.folder, found.began)
            trials = self._trials[place.folder] = Trials(make_run, listener.end)
        if hparams is not None:
            run = trials.run_for_hparams(plain_config(hparams))
            listener.open(run, found.thread)
            run.update_settings(hparams)
            if listener.is_its_own(run):
                listener.begin(run)
        for name, value in values.items():
            run = trials.run_for_value(name, at)
            listener.open(run, found.thread)
            listener.add(run, {name: value}, at)


def _new_run(folder: str, began: float, earlier: int) -> HeardRun:
    options = RunOptions(sinks=[], config={"log_dir": log_dir_of(folder)})
    return listener.new_run(source_of(folder, earlier), options, None if earlier else began)


_writers = Writers()


def _heard(hear: Callable[..., object]) -> Callable[..., None]:
    def hear_if_news(*args: Any, **kwargs: Any) -> None:
        if listener.is_needed and not _is_adding_hparams.get():
            with listener.lock:
                _writers.close_unreachable()
                hear(*args, **kwargs)

    return hear_if_news


def _add(writer: Any, scalars: Mapping[Any, Any], step: Any, hparams: Mapping[str, Any] | None = None) -> None:
    if not listener.is_told_by_trainer():
        _writers.add(writer, scalars, step, hparams)


def _scalar(writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any) -> None:
    value, step = number_in(scalar_value), step_in(global_step)
    if not is_placeholder(tag, value, step):
        _add(writer, {tag: value}, step)


def _text(writer: Any, tag: str, text_string: str, *_: Any, **__: Any) -> None:
    if settings := settings_in_text(tag, text_string):
        _add(writer, {}, None, settings)


def _described(hparam_dict: Mapping[str, Any] | None = None, *_: Any, **__: Any) -> None:
    _described_hparams.set(hparam_dict)


def _summary(file_writer: Any, *_: Any, **__: Any) -> None:
    if (hparams := _described_hparams.get()) is not None:
        _described_hparams.set(None)
        _heard(_writers.add_to_owner)(file_writer, hparams)


def _scalars(
    writer: Any, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, *_: Any, **__: Any
) -> None:
    _add(writer, {f"{main_tag}/{tag}": value for tag, value in tag_scalar_dict.items()}, global_step)


def _hparams(
    writer: Any, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, Any], *more: Any, **named: Any
) -> None:
    # The two libraries differ in the arguments between these and the step, none of which is a number.
    step = named.get("global_step", next((each for each in more if isinstance(each, int)), None))
    _add(writer, metric_dict, step, hparam_dict)


def _with_its_writer_unheard(add_hparams: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(add_hparams)
    def call(*args: Any, **kwargs: Any) -> Any:
        earlier = _is_adding_hparams.set(True)
        try:
            return add_hparams(*args, **kwargs)
        finally:
            _is_adding_hparams.reset(earlier)

    return call


def hook(module: Any) -> None:
    owner = module.SummaryWriter
    after(owner, "__init__", _heard(lambda writer, *_, **__: _writers.opened(writer)))
    after(owner, "close", _heard(_writers.closed))
    after(owner, "flush", _heard(lambda writer: listener.save_results()))
    after(owner, "add_scalar", _heard(_scalar))
    after(owner, "add_scalars", _heard(_scalars))
    after(owner, "add_text", _heard(_text))
    after(module.FileWriter, "add_summary", _summary)
    owner.add_hparams = _with_its_writer_unheard(owner.add_hparams)
    after(owner, "add_hparams", _heard(_hparams))


def hook_summaries(module: Any) -> None:
    after(module, "hparams", _heard(_described))
