"""The options, and which wandb run an attempt joins."""

import os
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from eventbus.extending import require
from eventbus.sinks._remote.helper import Helper
from eventbus.sinks._remote.tracker import TrackerCourier, TrackerSink
from eventbus.sinks.wandb.client import WandbClient
from eventbus.sinks.wandb.joining import join


@dataclass(config=ConfigDict(extra="forbid"))
class WandbSink(TrackerSink):
    """Metrics, settings, images and the end, as a run in Weights & Biases."""

    project: str | None = Field(None, description="PROJECT or TEAM/PROJECT, instead of WANDB_PROJECT")
    _: KW_ONLY
    join: bool = Field(True, description="log to the run that the program has started, if there is one")

    fields_are_options = True

    def __post_init__(self) -> None:
        require("the wandb sink", "wandb", "wandb", "PIL")

    def make_couriers(self) -> list[TrackerCourier]:
        first_id = None if self.bus_context.is_replay else os.environ.get("WANDB_RUN_ID")
        helper = Helper(
            "eventbus.sinks.wandb.client:WandbClient", project=self.project, is_helper=True, first_id=first_id
        )
        self._courier = _Courier("wandb", "wandb", self.bus_context, helper)
        return [self._courier]

    def prepare_run(self, run: str) -> None:
        if self.join and (active := getattr(sys.modules.get("wandb"), "run", None)) is not None and join(active):
            self._courier.joined[run] = active


class _Courier(TrackerCourier):
    _local: WandbClient | None = None

    def caller(self, joined: Any) -> Callable[..., Any]:
        """The program's own run is an object of this process, so no helper can log to it."""
        if joined is None:
            return super().caller(joined)
        client = self._local = self._local or WandbClient(None, is_helper=False)
        return lambda method, *arguments: getattr(client, method)(*arguments)
