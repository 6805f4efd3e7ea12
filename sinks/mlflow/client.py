"""Talks to MLflow."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

# We do the retrying, so that an outage is reported at once. `watch` and `replay` have the user's terminal.
os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", MLFLOW_ENABLE_ASYNC_LOGGING="false")
os.environ.update(MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true", MLFLOW_LOGGING_LEVEL="ERROR")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from PIL import Image

from eventbus import RunState
from eventbus import events as ev
from eventbus._view import format as fmt
from eventbus._view.png import png_of
from eventbus.sinks._remote import places
from eventbus.sinks._remote.failures import Refused, Unusable
from eventbus.sinks._remote.points import Point
from eventbus.sinks._remote.tracker import RemoteRun
from eventbus.sinks.mlflow.names import image_key_for, key_for

_STATUSES = {"finished": "FINISHED", "stopped": "FINISHED", "failed": "FAILED"}
_MOST_IN_A_REQUEST = {"metrics": 1000, "params": 25, "tags": 25}  # MLflow takes 100 settings, but only 1 MB
_LONGEST_VALUE = 5000
_OURS = "eventbus."
_client_for = cache(mlflow.MlflowClient)


@contextlib.contextmanager
def _failures_told_apart() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
            raise Unusable(str(error.message)) from None
        if error.error_code in ("BAD_REQUEST", "INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "INVALID_STATE"):
            raise Refused(str(error.message)) from None
        raise


class MlflowRun(RemoteRun):
    def __init__(self, state: RunState, uri: str | None, experiment: str | None, joined: str | None) -> None:
        """`joined` is the id of the program's own run. That is the program's to end."""
        try:
            with _failures_told_apart():
                self._client: Any = _client_for(uri)
                self._id = self._client.get_run(joined).info.run_id if joined else self._find_or_make(state, experiment)
        except Refused as error:
            raise Unusable(str(error)) from None
        self._is_joined = joined is not None
        self._tags = _tags_of(state, is_joined=self._is_joined)

    def _find_or_make(self, state: RunState, experiment: str | None) -> str:
        place, key, began = self._experiment_id(experiment), places.shared_key(state), state.start.time
        runs = self._client.search_runs([place], f"tags.`{_OURS}key` = '{key}'", order_by=["start_time DESC"])
        found = [places.Found(run.info.run_id, _notes_on(run)) for run in runs]
        if (chosen := places.choose(found, state)) is not None:
            return chosen
        tags = {f"{_OURS}key": key, _OURS + places.mark_of(state): "true"}
        return str(self._client.create_run(place, _milliseconds(began), tags, fmt.short(state.name, 250)).info.run_id)

    def _experiment_id(self, name: str | None) -> str:
        name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name:
            return os.environ.get("MLFLOW_EXPERIMENT_ID", "0")
        found = self._client.get_experiment_by_name(name)
        return str(self._client.create_experiment(name) if found is None else found.experiment_id)

    @_failures_told_apart()
    def read_notes(self, *names: str) -> dict[str, str]:
        return {name: text for name, text in _notes_on(self._client.get_run(self._id)).items() if name in names}

    def write_notes(self, notes: Mapping[str, str]) -> None:
        self._send(tags=_as_tags({_OURS + name: text for name, text in notes.items()}))

    @_failures_told_apart()
    def begin(self) -> None:
        if not self._is_joined:
            self._client.update_run(self._id, status="RUNNING")
        self._send(tags=_as_tags(self._tags))

    @_failures_told_apart()
    def end(self, status: str, time: float) -> None:
        if not self._is_joined:
            self._client.set_terminated(self._id, _STATUSES.get(status, "KILLED"), _milliseconds(time))

    @_failures_told_apart()
    def configure(self, config: dict[str, Any]) -> None:
        """MLflow never changes a parameter, so a later value becomes a tag."""
        params = dict(self._client.get_run(self._id).data.params)  # the program may have logged some too
        values = {key_for(name): _value(value) for name, value in fmt.flatten(config).items()}
        changed = {f"changed.{name}": value for name, value in values.items() if params.get(name, value) != value}
        new = [Param(name, value) for name, value in values.items() if name not in params]
        self._send(params=new, tags=_as_tags(changed))

    def log(self, points: list[Point]) -> None:
        metrics = [
            Metric(key_for(name), value, _milliseconds(point.time), point.step)
            for point in points
            for name, value in point.metrics.items()
        ]
        self._send(metrics=metrics)
        for point in points:
            if point.picture is not None and (png := png_of(point.picture)) is not None:
                self._store(point, image_key_for(point.picture.name), png)

    def _store(self, point: Point, key: str, png: bytes) -> None:
        place = {"key": key, "step": point.step, "timestamp": _milliseconds(point.time)}
        for _ in range(2):  # the first try may have met the end of an outage
            try:
                self._client.log_image(self._id, Image.open(io.BytesIO(png)), **place)
                return
            except Exception as error:
                cause = fmt.error_text(error)
            self.read_notes()  # if the server answers, the fault is with the place where it keeps files
        raise Refused(f"an image could not be stored: {cause}")

    def _send(self, **entries_by_kind: list[Any]) -> None:
        """A request that is refused is halved, until only the entries at fault are left out."""
        refusal = None
        for kind, entries in entries_by_kind.items():
            most = _MOST_IN_A_REQUEST[kind]
            requests = [entries[at : at + most] for at in reversed(range(0, len(entries), most))]
            while requests:
                request = requests.pop()
                try:
                    with _failures_told_apart():
                        self._client.log_batch(self._id, **{kind: request})
                except Refused as error:
                    if len(request) == 1 or self._is_deleted():
                        refusal = error
                    else:
                        requests += [request[len(request) // 2 :], request[: len(request) // 2]]
        if refusal is not None:
            raise refusal

    @_failures_told_apart()
    def _is_deleted(self) -> bool:
        return bool(self._client.get_run(self._id).info.lifecycle_stage == "deleted")


def _notes_on(run: Any) -> dict[str, str]:
    return {name.removeprefix(_OURS): text for name, text in run.data.tags.items() if name.startswith(_OURS)}


def _as_tags(tags: Mapping[str, str]) -> list[Any]:
    return [RunTag(key_for(name), _value(text)) for name, text in tags.items()]


def _value(value: object) -> str:
    return fmt.clip(str(value), _LONGEST_VALUE)


def _milliseconds(time: float) -> int:
    return max(0, round(time * 1000))


def _tags_of(state: RunState, *, is_joined: bool) -> dict[str, str]:
    start = state.start
    origin = start.origin or ev.Origin()
    tags = {"eventbus.id": state.id, "eventbus.host": start.host, "eventbus.job": origin.job_id, "group": start.group}
    if not is_joined:
        tags |= {"mlflow.source.git.commit": origin.git_commit, "mlflow.source.name": " ".join(origin.command[1:2])}
    return {**dict.fromkeys(start.tags, "true"), **{name: value for name, value in tags.items() if value}}
