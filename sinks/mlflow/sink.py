"""The options, and which MLflow run an attempt joins."""

import os
import sys
from dataclasses import KW_ONLY
from importlib import import_module

from pydantic import ConfigDict, Field, SecretStr
from pydantic.dataclasses import dataclass

from eventbus import RunState
from eventbus.extending import require
from eventbus.sinks._remote.tracker import RemoteRun, TrackerSink


@dataclass(config=ConfigDict(extra="forbid", hide_input_in_errors=True))
class MlflowSink(TrackerSink):
    """Metrics, settings, images and the end, as a run in MLflow."""

    uri: SecretStr | None = Field(None, description="the tracking server, instead of MLFLOW_TRACKING_URI")
    _: KW_ONLY
    experiment: str | None = Field(None, description="its name, instead of MLFLOW_EXPERIMENT_NAME")
    join: bool = Field(True, description="log to the run that the program has started, if there is one")

    service_name = "MLflow"
    fields_are_options = orders_by_time = True

    def __post_init__(self) -> None:
        require("the mlflow sink", "mlflow", "mlflow", "PIL")

    def prepare_run(self, run: str) -> dict[str, str | None]:
        """What the program has told MLflow. Its active run belongs to a thread, and this is the one that trains."""
        if (mlflow := sys.modules.get("mlflow")) is None:
            return {}
        active = mlflow.active_run()
        return {"uri": mlflow.get_tracking_uri(), "run": active and active.info.run_id}

    def open(self) -> None:
        super().open()
        self._client = import_module("eventbus.sinks.mlflow.client")

    def find_run(self, state: RunState) -> RemoteRun:
        program = self.bus_context.prepared.get(state.run) or {}
        uri = self.uri.get_secret_value() if self.uri else program.get("uri")
        joined = None
        if self.join and not self.bus_context.is_replay:
            active = program.get("run") if uri == program.get("uri") else None
            joined = active or os.environ.get("MLFLOW_RUN_ID") or None
        run: RemoteRun = self._client.MlflowRun(state, uri, self.experiment, joined)
        return run
