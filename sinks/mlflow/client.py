"""Talks to MLflow, in a helper process."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

# The courier does the retrying, so that the end can overtake a batch of points.
os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", MLFLOW_ENABLE_ASYNC_LOGGING="false")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from PIL import Image

from eventbus import events as ev
from eventbus._view import format as fmt
from eventbus._view.png import png_of
from eventbus.sinks._remote.failures import Refused, Unusable
from eventbus.sinks._remote.points import Point
from eventbus.sinks._remote.tracker import About, TrackerClient
from eventbus.sinks.mlflow.names import image_key_for, key_for

_STATUSES = {"finished": "FINISHED", "stopped": "FINISHED", "failed": "FAILED"}
_MOST_METRICS, _MOST_SETTINGS = 1000, 25  # in a request. MLflow takes 100 settings, but only 1 MB
_LONGEST_VALUE = 5000
_NEWEST = "eventbus.newest_attempt"


class _Run:
    def __init__(self, client: Any, found: Any, about: About) -> None:
        self.client, self.about, self.id = client, about, found.info.run_id
        self.tags = dict(found.data.tags)
        self.has_ended = False

    @property
    def is_ours_to_end(self) -> bool:
        """Not if the program started it, or if a later attempt has been sent already, as before a replay."""
        return self.about.joined is None and not self.is_superseded

    @property
    def is_superseded(self) -> bool:
        return float(self.tags.get(_NEWEST, 0)) > self.about.start.time

    def set_tags(self, tags: dict[str, str]) -> None:
        entries = [RunTag(key_for(name), _value(text)) for name, text in tags.items()]
        for at in range(0, len(entries), _MOST_SETTINGS):
            self.client.log_batch(self.id, tags=entries[at : at + _MOST_SETTINGS])


class MlflowClient(TrackerClient):
    def __init__(self, uri: str | None, experiment: str | None) -> None:
        self._uri, self._experiment = uri, experiment
        self._runs: dict[str, _Run] = {}

    def open(self, about: About) -> int:
        with self._run(about) as run:
            run.set_tags({} if run.is_superseded else _tags_of(about))
            if run.is_ours_to_end and about.start.task == "train":
                run.set_tags({_NEWEST: repr(about.start.time)})
                run.client.update_run(run.id, status="RUNNING")
            return int(run.tags.get(_counter(about), 0))

    def configure(self, about: About, config: dict[str, Any]) -> None:
        """MLflow never changes a parameter, so a later value becomes a tag."""
        with self._run(about) as run:
            params = dict(run.client.get_run(run.id).data.params)  # the program may have logged some too
            values = {key_for(name): _value(value) for name, value in fmt.flatten(config).items()}
            new = [Param(name, value) for name, value in values.items() if name not in params]
            for at in range(0, len(new), _MOST_SETTINGS):
                run.client.log_batch(run.id, params=new[at : at + _MOST_SETTINGS])
            run.set_tags(
                {f"changed.{name}": value for name, value in values.items() if params.get(name, value) != value}
            )

    def annotate(self, about: About, notes: dict[str, str]) -> None:
        with self._run(about) as run:
            if not run.is_superseded:
                run.set_tags({f"eventbus.{name}": text[-_LONGEST_VALUE:] for name, text in notes.items()})

    def log(self, about: About, points: list[Point], delivered: int) -> None:
        metrics = [
            Metric(key_for(name), value, max(0, round(point.time * 1000)), point.step)
            for point in points
            for name, value in point.metrics.items()
        ]
        with self._run(about) as run:
            for at in range(0, len(metrics), _MOST_METRICS):
                run.client.log_batch(run.id, metrics=metrics[at : at + _MOST_METRICS])
            failures = list(filter(None, (_try_to_store(run, point) for point in points)))
            run.set_tags({_counter(about): str(delivered)})
        if failures:  # the server has just answered, so the fault is with the place where it keeps files
            raise Refused(f"an image could not be stored: {fmt.error_text(failures[0])}"[:400])

    def end(self, about: About, status: ev.Status, time: float) -> None:
        with self._run(about) as run:
            if run.is_ours_to_end:
                run.client.set_terminated(run.id, _STATUSES.get(status, "KILLED"), round(time * 1000))
            run.has_ended = True

    def close(self, about: About, status: ev.Status) -> None:
        self._runs.pop(about.attempt, None)

    def leave(self, was_killed: bool) -> None:
        for run in self._runs.values():
            if was_killed and run.about.is_trained_here and not run.has_ended:
                run.tags = dict(run.client.get_run(run.id).data.tags)  # a requeue may have been quicker
                if run.is_ours_to_end:
                    run.client.set_terminated(run.id, "KILLED")
                self.annotate(run.about, {"status": "unknown", "error": "its process was killed"})

    @contextlib.contextmanager
    def _run(self, about: About) -> Iterator[_Run]:
        try:
            if about.attempt not in self._runs:
                client = mlflow.MlflowClient(self._uri if about.joined is None else about.joined[0])
                found = self._find_or_make(client, about) if about.joined is None else client.get_run(about.joined[1])
                self._runs[about.attempt] = _Run(client, found, about)
            yield self._runs[about.attempt]
        except MlflowException as error:
            if error.error_code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
                raise Unusable(str(error.message)[:400]) from None
            if error.error_code in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "INVALID_STATE"):
                raise Refused(str(error.message)[:400]) from None
            raise

    def _find_or_make(self, client: Any, about: About) -> Any:
        experiment, start = self._experiment_id(client), about.start
        found = client.search_runs([experiment], f"tags.`eventbus.key` = '{about.key}'", max_results=1)
        name = fmt.short(start.name, 250)
        return next(iter(found), None) or client.create_run(
            experiment, round(start.time * 1000), {"eventbus.key": about.key}, name
        )

    def _experiment_id(self, client: Any) -> str:
        name = self._experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name:
            return os.environ.get("MLFLOW_EXPERIMENT_ID", "0")
        found = client.get_experiment_by_name(name)
        return str(client.create_experiment(name) if found is None else found.experiment_id)


def _try_to_store(run: _Run, point: Point) -> Exception | None:
    if point.picture is not None and (png := png_of(point.picture)) is not None:
        place = {"step": point.step, "timestamp": round(point.time * 1000)}
        try:
            run.client.log_image(run.id, Image.open(io.BytesIO(png)), key=image_key_for(point.picture.name), **place)
        except Exception as error:
            return error
    return None


def _counter(about: About) -> str:
    return f"eventbus.delivered.{about.attempt}"


def _value(value: object) -> str:
    return fmt.clip(str(value), _LONGEST_VALUE)


def _tags_of(about: About) -> dict[str, str]:
    start, origin = about.start, about.start.origin or ev.Origin()
    tags = {"eventbus.id": start.id, "eventbus.host": start.host, "eventbus.job": origin.job_id, "group": start.group}
    if about.joined is None:
        tags |= {"mlflow.source.git.commit": origin.git_commit, "mlflow.source.name": " ".join(origin.command[1:2])}
    return {**dict.fromkeys(start.tags, "true"), **{name: value for name, value in tags.items() if value}}
