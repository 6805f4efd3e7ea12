"""The typed events. They are frozen and hold plain data, never a tensor, model or trainer."""

import time as _time
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from eventbus._support.fields import NO_METRICS, Config, Count, Metrics, Seconds, Text

__all__ = [
    "Alert",
    "AnyEvent",
    "Checkpoint",
    "EpochEnd",
    "EpochStart",
    "ErrorInfo",
    "EvalEnd",
    "EvalStart",
    "EvalStep",
    "Event",
    "Image",
    "Level",
    "Log",
    "Matrix",
    "Message",
    "ModelInfo",
    "PredictEnd",
    "PredictStart",
    "PredictStep",
    "RunEnd",
    "RunStart",
    "Sample",
    "Status",
    "Step",
    "SystemStats",
    "Totals",
]

Status = Literal["finished", "stopped", "interrupted", "failed", "unknown"]
Level = Literal["debug", "info", "warning", "error"]


class _Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        ser_json_inf_nan="strings",
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class ErrorInfo(_Record):
    """The exception that ended a run."""

    type: Text
    message: Text = ""
    traceback: Text = ""


class ModelInfo(_Record):
    """A model's size. `memory_bytes` covers parameters and buffers, as if they were not sharded."""

    name: Text = ""
    parameters: Count
    trainable_parameters: Count
    memory_bytes: Count

    @property
    def trainable_share(self) -> float:
        return self.trainable_parameters / self.parameters if self.parameters else 0.0


class Totals(_Record):
    """How long the run is now thought to be. It replaces earlier totals; None is unknown."""

    steps: Count | None = None
    epochs: Count | None = None
    epoch_steps: Count | None = None
    steps_before_epoch: Count | None = None


class Event(_Record):
    """What all events have. `time` is Unix time, and `step` the number of updates made so far."""

    kind: str
    run: str = "run"
    time: Seconds = Field(default_factory=_time.time)
    step: Count = 0
    epoch: Count | None = None
    rank: Count = 0


class RunStart(Event):
    """Opens a run. Its `step` is where the run resumes."""

    kind: Literal["run_start"] = "run_start"
    format: int = 1
    name: Text = "run"
    task: Literal["train", "evaluate", "predict"] = "train"
    total_steps: Count | None = None
    config: Config = Field(default_factory=dict)
    model: ModelInfo | None = None
    monitor: Text | None = None
    mode: Literal["min", "max"] = "min"
    host: Text = ""
    pid: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    world_size: Count = 1


class RunEnd(Event):
    """`system` has the closing figures about the machine, named as in `SystemStats`."""

    kind: Literal["run_end"] = "run_end"
    status: Status
    error: ErrorInfo | None = None
    system: Metrics = Field(default_factory=lambda: NO_METRICS)


class EpochStart(Event):
    kind: Literal["epoch_start"] = "epoch_start"
    totals: Totals | None = None


class EpochEnd(Event):
    """Follows the epoch's evaluation. The bus fills in the means and the duration if left out."""

    kind: Literal["epoch_end"] = "epoch_end"
    metrics: Metrics = Field(default_factory=lambda: NO_METRICS)
    seconds: Seconds | None = None


class Step(Event):
    """One update. It carries `totals` only when they have changed."""

    kind: Literal["step"] = "step"
    metrics: Metrics = Field(default_factory=lambda: NO_METRICS)
    totals: Totals | None = None


class Log(Event):
    """Metrics recorded without advancing the step."""

    kind: Literal["log"] = "log"
    metrics: Metrics


class _PassEvent(Event):
    split: Text
    batches: Count = 0
    total_batches: Count | None = None


class _PassEnd(_PassEvent):
    metrics: Metrics = Field(default_factory=lambda: NO_METRICS)
    seconds: Seconds | None = None


class EvalStart(_PassEvent):
    kind: Literal["eval_start"] = "eval_start"


class EvalStep(_PassEvent):
    kind: Literal["eval_step"] = "eval_step"


class EvalEnd(_PassEnd):
    """An evaluation's result. One that an exception cut short has no metrics."""

    kind: Literal["eval_end"] = "eval_end"


class PredictStart(_PassEvent):
    kind: Literal["predict_start"] = "predict_start"


class PredictStep(_PassEvent):
    kind: Literal["predict_step"] = "predict_step"


class PredictEnd(_PassEnd):
    kind: Literal["predict_end"] = "predict_end"


class Alert(Event):
    """Something that a person should hear about now."""

    kind: Literal["alert"] = "alert"
    rule: Text = "user"
    level: Level = "warning"
    text: Text


class Sample(Event):
    """What the model made of one example."""

    kind: Literal["sample"] = "sample"
    input: Text
    output: Text
    expected: Text | None = None


class Image(Event):
    kind: Literal["image"] = "image"
    name: Text
    png: bytes = Field(repr=False)
    width: Count
    height: Count


class Matrix(Event):
    """Rows of numbers. `cluster` asks views to put related rows and columns side by side."""

    kind: Literal["matrix"] = "matrix"
    name: Text
    values: tuple[tuple[float, ...], ...] = Field(repr=False)
    cluster: bool = False


class Checkpoint(Event):
    kind: Literal["checkpoint"] = "checkpoint"
    path: Text


class Message(Event):
    kind: Literal["message"] = "message"
    level: Level = "info"
    text: Text


class SystemStats(Event):
    """Figures about the machine. Each name ends in its unit."""

    kind: Literal["system_stats"] = "system_stats"
    metrics: Metrics


AnyEvent = Annotated[
    RunStart
    | RunEnd
    | EpochStart
    | EpochEnd
    | Step
    | Log
    | EvalStart
    | EvalStep
    | EvalEnd
    | PredictStart
    | PredictStep
    | PredictEnd
    | Alert
    | Sample
    | Image
    | Matrix
    | Checkpoint
    | Message
    | SystemStats,
    Field(discriminator="kind"),
]
