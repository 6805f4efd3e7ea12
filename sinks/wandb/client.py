"""Talks to wandb: in a helper process for a run of our own, and in the program's for a run that it started."""

import io
import os
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from typing import Any

from eventbus import events as ev
from eventbus._view import format as fmt
from eventbus._view.png import png_of
from eventbus.sinks._remote.failures import Refused, Unusable
from eventbus.sinks._remote.points import Point
from eventbus.sinks._remote.tracker import About, TrackerClient
from eventbus.sinks.wandb.joining import define_axis

# wandb's own step only ever goes up, and a resume goes back. Hugging Face's callback uses this axis too.
AXIS = "train/global_step"
_EXIT_CODES = {"finished": 0, "stopped": 0, "interrupted": 255}  # wandb shows 255 as killed
_SETTINGS = {
    "init_timeout": 30,
    "silent": True,
    # These would describe the helper process, and not the training.
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_disable_stats": True,
    "x_disable_meta": True,
}


class WandbClient(TrackerClient):
    def __init__(self, project: str | None, *, is_helper: bool, first_id: str | None = None) -> None:
        """`first_id` is the user's choice of id for the first run. Later runs must not be merged into it."""
        self._first_id, self._first_key = first_id, ""
        if is_helper:
            os.environ.pop("WANDB_SERVICE", None)  # the program's service ends when the program does
        self._wandb = import_module("wandb")
        self._entity, _, self._project = (project or "").rpartition("/")
        self._runs: dict[str, tuple[Any, About]] = {}
        self._statuses: dict[str, ev.Status] = {}

    def open(self, about: About) -> int:
        return int(self._run(about).summary.get(_counter(about)) or 0)

    def configure(self, about: About, config: dict[str, Any]) -> None:
        run = self._run(about)
        theirs = set() if about.joined is None else set(run.config.keys())
        run.config.update({name: each for name, each in config.items() if name not in theirs}, allow_val_change=True)

    def annotate(self, about: About, notes: dict[str, str]) -> None:
        self._run(about).summary.update({f"eventbus/{name}": text[-5000:] for name, text in notes.items()})

    def log(self, about: About, points: list[Point], delivered: int) -> None:
        run = self._run(about)
        for row in self._rows(points):
            if about.joined is not None:
                define_axis(run, row.keys() - {"_timestamp"}, AXIS)
            run.log(row)
        run.summary.update({_counter(about): delivered})

    def _rows(self, points: list[Point]) -> Iterator[dict[str, Any]]:
        for point in points:
            row: dict[str, Any] = {f"{name}_" if name == AXIS else name: each for name, each in point.metrics.items()}
            if point.picture is not None and (media := self._media(point.picture)) is not None:
                row[f"{point.picture.kind}/{point.picture.name}"] = media
            if row:
                yield {**row, AXIS: point.step, "_timestamp": point.time}

    def _media(self, event: ev.Image | ev.Matrix | ev.Histogram) -> Any:
        if isinstance(event, ev.Histogram):
            count = len(event.counts)
            edges = [event.low + (event.high - event.low) * at / count for at in range(count + 1)] if count else []
            is_spread = any(low < high for low, high in pairwise(edges))
            return self._wandb.Histogram(np_histogram=(list(event.counts), edges)) if is_spread else None
        png = png_of(event)
        return png and self._wandb.Image(import_module("PIL.Image").open(io.BytesIO(png)))

    def end(self, about: About, status: ev.Status, time: float) -> None:
        self._statuses[about.attempt] = status

    def close(self, about: About, status: ev.Status) -> None:
        if about.joined is None:
            self._run(about).finish(exit_code=_EXIT_CODES.get(status, 1))
        self._runs.pop(about.attempt, None)
        self._statuses.pop(about.attempt, None)
        if about.joined is None and not self._runs:
            # `finish` can return before wandb's own process has written the run's file, and that dies with ours.
            self._wandb.teardown()

    def leave(self, was_killed: bool) -> None:
        """A run whose end is known gets it, even if some of its points did not come in time."""
        for _, about in list(self._runs.values()):
            if about.attempt in self._statuses:
                self.close(about, self._statuses[about.attempt])
            elif was_killed and about.is_trained_here:
                self.annotate(about, {"status": "unknown", "error": "its process was killed"})
                self.close(about, "unknown")

    def _run(self, about: About) -> Any:
        if about.joined is not None:
            if getattr(about.joined, "_is_finished", False):
                raise Refused("the program has finished its wandb run; call wandb.finish() after the run's end")
            return about.joined
        if about.attempt not in self._runs:
            self._runs[about.attempt] = self._start(about), about
        return self._runs[about.attempt][0]

    def _start(self, about: About) -> Any:
        start, errors = about.start, self._wandb.errors
        self._first_key = self._first_key or about.key
        try:
            run = self._wandb.init(
                entity=self._entity or None,
                project=self._project or os.environ.get("WANDB_PROJECT") or "uncategorized",
                id=self._first_id if self._first_id and about.key == self._first_key else about.key,
                name=fmt.one_line(start.name),
                group=start.group and fmt.clip(start.group, 128),
                tags=[fmt.clip(tag, 64) for tag in start.tags if tag] or None,
                resume="allow",
                reinit="create_new",
                settings=self._wandb.Settings(**_SETTINGS, host=start.host or None),
            )
        except (errors.UsageError, errors.AuthenticationError) as error:
            raise Unusable(str(error)[:400]) from None
        run.define_metric("*", step_metric=AXIS)
        return run


def _counter(about: About) -> str:
    return f"eventbus/delivered/{about.attempt}"
