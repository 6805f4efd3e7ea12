"""Talks to wandb, which hands everything to a process of its own that uploads and retries."""

import io
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import wandb
from PIL import Image

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import format as fmt
from eventbus._view.png import png_of
from eventbus.sinks._remote import places
from eventbus.sinks._remote.failures import Unusable
from eventbus.sinks._remote.points import Point
from eventbus.sinks._remote.tracker import RemoteRun

# wandb's own step only ever goes up, and a resume goes back. Hugging Face's callback uses this axis too.
AXIS = "train/global_step"
_EXIT_CODES = {"finished": 0, "stopped": 0, "interrupted": 255}  # wandb shows 255 as killed
_OURS, _KEY = "eventbus/", "eventbus_key"
# These lead to the program's own run, or to its uploading process, which ends when the program does.
_THE_PROGRAMS = ("SERVICE", "RUN_ID", "RESUME", "RESUME_FROM", "FORK_FROM", "SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH")
_SETTINGS: dict[str, Any] = {
    "init_timeout": 30,
    "sagemaker_disable": True,  # it would take the program's id
    "symlink": False,  # `wandb/latest-run` is the program's
    # These would describe this process, and not the training.
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_disable_stats": True,
    "x_disable_meta": True,
}
_open_projects: set["Project"] = set()


class Project:
    def __init__(self, target: str | None) -> None:
        for name in _THE_PROGRAMS:
            os.environ.pop(f"WANDB_{name}", None)
        os.environ["WANDB_SILENT"] = "true"  # so it never asks for a login either
        self._entity, _, self._name = (target or "").rpartition("/")
        self._runs: dict[str, Any] = {}
        self._attempts: Counter[str] = Counter()
        """How many attempts use each run. wandb cannot have one open twice."""
        _open_projects.add(self)

    def find_run(self, state: RunState) -> RemoteRun:
        try:
            settings = wandb.setup().settings
            self._entity = self._entity or settings.entity or ""
            self._name = self._name or settings.project or "uncategorized"
            run_id = self._online_id(state) if settings.mode in ("online", "shared") else self._offline_id(state)
            if run_id not in self._runs:
                self._runs[run_id] = self._start(run_id, state)
        except wandb.errors.Error as error:
            if _is_for_good(error):
                raise Unusable(str(error)) from None
            raise
        self._attempts[run_id] += 1
        return _Run(self._runs[run_id], partial(self._leave, run_id))

    def _online_id(self, state: RunState) -> str:
        key = places.shared_key(state)
        if state.id == state.first_attempt:  # nobody gave the id, so no other run has it
            return key
        filters = {"$or": [{f"config.{_KEY}": key}, {"name": key}]}  # `name` is wandb's word for the id
        try:
            runs = list(wandb.Api().runs(f"{self._entity}/{self._name}".lstrip("/"), filters, "-created_at"))
        except ValueError as error:
            if "Could not find project" not in str(error):
                raise
            runs = []
        found = [places.Found(run.id, list(map(_note_name, run.summary_metrics))) for run in runs]
        return places.choose(found, state) or places.own_key(state)

    def _offline_id(self, state: RunState) -> str:
        """Each attempt is a run of its own, since syncing a second folder under one id would erase the first."""
        run_id = places.digest(places.own_key(state), places.counter_of(state))
        if state.id == state.run:
            run_id = places.shared_key(state)
        while run_id in self._attempts:  # points have followed its end
            run_id = places.digest(run_id)
        return run_id

    def _start(self, run_id: str, state: RunState) -> Any:
        start = state.start
        run = wandb.init(
            entity=self._entity or None,
            project=self._name,
            id=run_id,
            name=fmt.one_line(start.name),
            group=start.group and fmt.clip(start.group, 128),
            tags=[fmt.clip(tag, 64) for tag in start.tags if tag] or None,
            config={_KEY: places.shared_key(state)},
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(**_SETTINGS, host=start.host or None),
        )
        run.define_metric("*", step_metric=AXIS)
        return run

    def _leave(self, run_id: str) -> None:
        """Leaving a run always sets its state. So an attempt that must not change that repeats the one it found."""
        if self._attempts[run_id] == 1:
            run = self._runs[run_id]
            run.finish(exit_code=_EXIT_CODES.get(run.summary.get(_summary_name("status")), 1))
            del self._runs[run_id]
        self._attempts[run_id] -= 1

    def close(self) -> None:
        _open_projects.discard(self)
        if not _open_projects:
            # `finish` can return before wandb's process has written the run's file, and that process ends with ours.
            wandb.teardown(exit_code=255)  # for runs that have no end yet, which must not look finished


class _Run(RemoteRun):
    def __init__(self, run: Any, leave: Callable[[], None]) -> None:
        self._run, self._leave = run, leave

    def read_notes(self, *names: str) -> dict[str, str]:
        notes = {name: self._run.summary.get(_summary_name(name)) for name in names}
        return {name: str(value) for name, value in notes.items() if value is not None}

    def write_notes(self, notes: Mapping[str, str]) -> None:
        self._run.summary.update({_summary_name(name): text for name, text in notes.items()})

    def configure(self, config: dict[str, Any]) -> None:
        self._run.config.update(config, allow_val_change=True)

    def log(self, points: list[Point]) -> None:
        for point in points:
            row: dict[str, Any] = {f"{name}_" if name == AXIS else name: each for name, each in point.metrics.items()}
            if point.picture is not None and (media := _media(point.picture)) is not None:
                row[f"{point.picture.kind}/{point.picture.name}"] = media
            if row:
                self._run.log({**row, AXIS: point.step, "_timestamp": point.time})

    def close(self) -> None:
        self._leave()


def _is_for_good(error: Exception) -> bool:
    # wandb also raises an AuthenticationError if it cannot reach the server to check the login.
    if isinstance(error, wandb.errors.AuthenticationError) and (cause := error.__cause__ or error.__context__):
        response = getattr(cause, "response", None)
        return getattr(response, "http_status", getattr(response, "status_code", None)) in (401, 403)
    is_refused = re.search(r"returned error 40[13]\b", str(error)) is not None  # in a CommError, which has no code
    return is_refused or isinstance(error, wandb.errors.UsageError | wandb.errors.AuthenticationError)


def _summary_name(note: str) -> str:
    return _OURS + note.replace(".", "/")  # wandb reads a dot as nesting


def _note_name(name: str) -> str:
    return name.removeprefix(_OURS).replace("/", ".") if name.startswith(_OURS) else ""


def _media(event: ev.Image | ev.Matrix | ev.Histogram) -> Any:
    if isinstance(event, ev.Histogram):
        count = len(event.counts)
        edges = [event.low + (event.high - event.low) * at / count for at in range(count + 1)] if count else []
        is_spread = any(low < high for low, high in pairwise(edges))
        return wandb.Histogram(np_histogram=(np.array(event.counts), np.array(edges))) if is_spread else None
    png = png_of(event)
    return png and wandb.Image(Image.open(io.BytesIO(png)))
