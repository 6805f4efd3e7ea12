"""The options."""

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from eventbus import RunState
from eventbus.extending import require
from eventbus.sinks._remote.tracker import RemoteRun, TrackerSink


@dataclass(config=ConfigDict(extra="forbid"))
class WandbSink(TrackerSink):
    """Metrics, settings, images and the end, as a run in Weights & Biases."""

    project: str | None = Field(None, description="PROJECT or TEAM/PROJECT, instead of the one in wandb's settings")

    service_name = "wandb"
    fields_are_options = True

    def __post_init__(self) -> None:
        require("the wandb sink", "wandb", "wandb", "numpy", "PIL")

    def open(self) -> None:
        from eventbus.sinks.wandb.client import Project

        super().open()
        self._project = Project(self.project)

    def find_run(self, state: RunState) -> RemoteRun:
        return self._project.find_run(state)

    def close(self) -> None:
        self._project.close()
        super().close()
