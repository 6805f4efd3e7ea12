"""The options, and which MLflow run an attempt joins."""

import os
import sys
from dataclasses import KW_ONLY

from pydantic import ConfigDict, Field, SecretStr
from pydantic.dataclasses import dataclass

from eventbus.extending import require
from eventbus.sinks._remote.helper import Helper
from eventbus.sinks._remote.tracker import TrackerCourier, TrackerSink


@dataclass(config=ConfigDict(extra="forbid", hide_input_in_errors=True))
class MlflowSink(TrackerSink):
    """Metrics, settings, images and the end, as a run in MLflow."""

    uri: SecretStr | None = Field(None, description="the tracking server, instead of MLFLOW_TRACKING_URI")
    _: KW_ONLY
    experiment: str | None = Field(None, description="its name, instead of MLFLOW_EXPERIMENT_NAME")
    join: bool = Field(True, description="log to the run that the program has started, if there is one")

    fields_are_options = True

    def __post_init__(self) -> None:
        require("the mlflow sink", "mlflow", "mlflow", "PIL")

    def make_couriers(self) -> list[TrackerCourier]:
        helper = Helper("eventbus.sinks.mlflow.client:MlflowClient", uri=self._uri(), experiment=self.experiment)
        self._courier = TrackerCourier("MLflow", "mlflow", self.bus_context, helper)
        return [self._courier]

    def _uri(self) -> str | None:
        return self.uri.get_secret_value() if self.uri else _programs_uri()

    def prepare_run(self, run: str) -> None:
        if not self.join or self.bus_context.is_replay:
            return
        # MLflow's active run belongs to a thread, and this is the one that trains.
        active = getattr(sys.modules.get("mlflow"), "active_run", lambda: None)()
        if active is not None and self._uri() == _programs_uri():
            self._courier.joined[run] = _programs_uri(), active.info.run_id
        elif os.environ.get("MLFLOW_RUN_ID"):
            self._courier.joined[run] = self._uri(), os.environ["MLFLOW_RUN_ID"]


def _programs_uri() -> str | None:
    """What the program has told MLflow, if it has imported that."""
    uri: str | None = getattr(sys.modules.get("mlflow"), "get_tracking_uri", lambda: None)()
    return uri
