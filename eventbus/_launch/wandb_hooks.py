"""Listens to wandb. Each `wandb.init` is a run, and takes the values of the SummaryWriters that are used beside it."""

import dataclasses
import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from eventbus import events as ev
from eventbus._heard.folders import log_dir_of
from eventbus._heard.run import HeardRun
from eventbus._heard.wandb_rows import Echoes, Rows, Values, numbers_in
from eventbus._launch.listener import caller_is_trainer, listener
from eventbus._launch.patching import after, before, guard
from eventbus._run.options import RunOptions
from eventbus._support.config import plain_config
from eventbus._support.threads import on_own_thread


class _Run:
    def __init__(self, heard: HeardRun, has_writer: Callable[[], bool], *, resumes: bool, is_scripts: bool) -> None:
        self.heard, self.is_scripts = heard, is_scripts
        self.is_finished = False
        self.folders: set[str] = set()
        """Of the writers that have added to it."""
        self._has_writer, self._resumes = has_writer, resumes
        # A trainer's run takes in what was logged before it only if that made no step.
        self.rows = Rows(self._from_wandb, first_row=0 if listener.may_get_trainer else 1)
        self.echoes = Echoes(self.add)

    def log(self, data: Mapping[Any, Any], step: Any, commit: bool | None) -> None:
        if self._resumes and step is None and listener.is_its_own(self.heard):
            self._resumes = False
            self.rows.go_on_after(listener.begin(self.heard).earlier_steps)
        self.rows.log(numbers_in(data), step, commit)

    def _from_wandb(self, values: Values, step: int | None, row: int | None) -> None:
        if self.folders or self._has_writer():  # its steps are the true ones
            self.echoes.from_wandb(values, step)
        else:
            self.add(values, step, row)

    def add(self, values: Values, step: int | None, row: int | None = None) -> None:
        listener.open(self.heard, threading.get_ident())
        listener.add(self.heard, values, step, row)
        if self.is_finished:  # a writer has added a late value
            listener.close(self.heard, None)

    def sum_up(self, values: Values) -> None:
        """The summary has no step, so its values get the one that the run has come to."""
        self.complete()
        self.add(values, None if self.heard.session is None else self.heard.session.step, 0)

    def define(self, name: str, axis: Any, summary: str | None) -> None:
        if axis is not None:
            self.rows.define_axis(name, getattr(axis, "name", axis))
        if summary in ("min", "max") and "*" not in name and self.heard.options.monitor is None:
            self.heard.options = dataclasses.replace(self.heard.options, monitor=name, mode=summary)  # type: ignore[arg-type]

    def complete(self) -> None:
        """Pass on what is still held. A run with no values is one too."""
        self.rows.commit()
        self.echoes.release()
        is_trainers = listener.has_trainer and not self.is_scripts
        if not self.heard.attempts and not is_trainers and listener.is_its_own(self.heard):
            listener.begin(self.heard)


class WandbRuns:
    def __init__(self) -> None:
        self.has_writer: Callable[[], bool] = lambda: False
        self._open: dict[str, _Run] = {}
        self._last: _Run | None = None
        self._options: dict[str, RunOptions] = {}
        """By wandb's id. A forked child needs them to find the run."""
        listener.before_end.append(self._complete_all)
        listener.on_reset.append(self._forget)

    def _complete_all(self) -> None:
        for run in tuple(self._open.values()):
            run.complete()

    def _forget(self) -> None:
        self._open, self._last = {}, None

    def started(self, theirs: Any, given: Mapping[str, Any]) -> None:
        """`given` has the arguments of `init`. A name or an id that wandb has made up is none of ours."""
        if theirs.id in self._open:
            return
        name, id = given.get("name") or os.environ.get("WANDB_NAME"), given.get("id") or os.environ.get("WANDB_RUN_ID")
        # A disabled run may lack the group and tags that it was given.
        group = theirs.group or given.get("group") or None
        tags = theirs.tags or given.get("tags") or ()
        labels: dict[str, Any] = {"name": name, "id": id, "group": group, "tags": tags}
        self._options[theirs.id] = RunOptions(sinks=[], config=_settings_of(theirs), **labels)
        listener.end_closed()
        self._start(
            theirs.id, resumes=given.get("resume", os.environ.get("WANDB_RESUME")) not in (None, False, "never")
        )

    def _start(self, id: str, *, resumes: bool = False) -> _Run:
        heard = listener.new_run(f"wandb:{id}", self._options.get(id) or RunOptions(sinks=[]))
        run = _Run(heard, self.has_writer, resumes=resumes, is_scripts=not caller_is_trainer())
        self._open[id] = self._last = run
        listener.open(heard, threading.get_ident())
        return run

    def of(self, theirs: Any) -> _Run:
        """In a child process, it may be one that the parent has started."""
        return self._open.get(theirs.id) or self._start(theirs.id)

    def settings_changed(self, theirs: Any, *_: Any, **__: Any) -> None:
        if (run := self._open.get(theirs.id)) is not None:
            run.heard.update_settings(_settings_of(theirs))

    def finished(self, theirs: Any, exit_code: int | None = None, *_: Any, **__: Any) -> None:
        if (run := self._open.pop(theirs.id, None)) is None:
            return
        run.complete()
        run.is_finished = True
        self._options.pop(theirs.id, None)
        error = sys.exc_info()[1]
        if exit_code is None and error is not None:  # as in a `finally` block
            listener.close(run.heard, error)
        elif not exit_code:
            listener.end(run.heard)
        elif error is not None:
            listener.end(run.heard, None, error)
        else:
            message = f"the script finished its wandb run with exit code {exit_code}"
            listener.end(run.heard, "failed", ev.ErrorInfo(type="ExitCode", message=message))

    def takes(self, folder: str, values: Values, step: int | None, hparams: Mapping[str, Any] | None) -> bool:
        """Add a SummaryWriter's values to the newest run, if there is one that they belong to."""
        run = next(reversed(self._open.values()), self._last)
        if run is None or (not self._open and folder not in run.folders):
            return False
        if not run.folders:
            run.heard.update_settings({"log_dir": log_dir_of(folder), **plain_config(run.heard.options.config)})
        run.folders.add(folder)
        run.heard.update_settings(hparams or {})
        for name, value in values.items():
            run.echoes.from_writer(name, value, step)
        return True

    def options_for_trainer(self) -> RunOptions:
        """What the script has told wandb about the run holds for the trainer's."""
        run = next((each for each in reversed(self._open.values()) if each.is_scripts), None)
        if run is None:
            return RunOptions(sinks=[], is_automatic=True)
        return dataclasses.replace(run.heard.options, id=None)


def _settings_of(theirs: Any) -> dict[str, Any]:
    return {name: value for name, value in theirs.config.items() if not name.startswith("_wandb")}


wandb_runs = WandbRuns()


def _heard(hear: Callable[..., object]) -> Callable[..., None]:
    def hear_if_news(*args: Any, **kwargs: Any) -> None:
        if listener.is_needed and not listener.is_told_by_trainer():
            with listener.lock:
                hear(*args, **kwargs)

    return hear_if_news


@_heard
def _log(
    theirs: Any, data: Mapping[str, Any], step: Any = None, commit: bool | None = None, *_: Any, **__: Any
) -> None:
    wandb_runs.of(theirs).log(data, step, commit)


@_heard
def _define(
    theirs: Any,
    name: str,
    step_metric: Any = None,
    step_sync: Any = None,
    hidden: Any = None,
    summary: Any = None,
    *_: Any,
    **__: Any,
) -> None:
    wandb_runs.of(theirs).define(name, step_metric, summary)


@_heard
def _summary(theirs: Any, summary_record: Any) -> None:
    data = {"/".join(item.key): item.value for item in summary_record.update if not item.key[0].startswith("_")}
    if values := numbers_in(data):
        wandb_runs.of(theirs).sum_up(values)


def _finish(*args: Any, **kwargs: Any) -> None:
    with listener.lock:
        wandb_runs.finished(*args, **kwargs)


_WHEN_DISABLED = {"log": _log, "define_metric": _define, "finish": _finish}


def hook_run(module: Any) -> None:
    after(module.Run, "log", _log)
    after(module.Run, "define_metric", _define)
    # Before, since wandb may take minutes to upload. `finish`, `with` and the next `init` all end there.
    before(module.Run, "_finish", _finish)
    after(module.Run, "_config_callback", _heard(wandb_runs.settings_changed))
    after(module.Run, "_summary_update_callback", _summary)


def hook_init(module: Any) -> None:
    original = module.init

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> Any:
        theirs = original(*args, **kwargs)
        if listener.is_needed and not on_own_thread():
            with guard, listener.lock:
                wandb_runs.started(theirs, kwargs)
                _hook_if_disabled(theirs)
        return theirs

    module.init = init


def hook_disabled_run(module: Any) -> None:
    """With `mode="disabled"`, the run has methods that do nothing."""
    for method, hear in _WHEN_DISABLED.items():
        if method in vars(module.NoopRun):
            after(module.NoopRun, method, hear)


def _hook_if_disabled(theirs: Any) -> None:
    """Older versions of wandb put those methods on the run itself."""
    package = sys.modules["wandb"]
    for method, hear in _WHEN_DISABLED.items():
        if (original := vars(theirs).get(method)) is not None:
            after(theirs, method, functools.partial(hear, theirs))
            if getattr(package, method, None) is original:
                setattr(package, method, getattr(theirs, method))
