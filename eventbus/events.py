"""The typed events. They are frozen and hold plain data, never a tensor, model or trainer."""

import time as _time
from enum import IntEnum
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from eventbus._support.fields import NO_METRICS, Config, Count, Metrics, Seconds, Text, bytes_of

__all__ = [
    "Alert",
    "AnyEvent",
    "Checkpoint",
    "ConfigUpdate",
    "EpochEnd",
    "EpochStart",
    "ErrorInfo",
    "EvalEnd",
    "EvalStart",
    "EvalStep",
    "Event",
    "Histogram",
    "Image",
    "Level",
    "Log",
    "Matrix",
    "Message",
    "MetricModes",
    "ModelInfo",
    "Origin",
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
WENT_WELL = ("finished", "stopped")
Level = Literal["debug", "info", "warning", "error"]


class Priority(IntEnum):
    """A full queue drops the lowest priority first. From RESULT up, an event is written to files at once."""

    ROUTINE = 0
    OCCASIONAL = 1
    RESULT = 2
    ALERT = 3
    ESSENTIAL = 4


class Traits(NamedTuple):
    """How the bus and the views treat a kind of event."""

    priority: Priority = Priority.OCCASIONAL
    measures: bool = False
    """The event describes the model at its step, so it is hidden when a resume repeats that step."""
    is_remark: bool = False
    """The event is a remark: it can come from any thread at any time.

    So it proves no progress, and may overtake events that wait for a device.
    """
    marks_a_pass: bool = False
    """The event begins an evaluation or a prediction."""


_ROUTINE = Traits(Priority.ROUTINE)
_MEASUREMENT = Traits(measures=True)
_RESULT = Traits(Priority.RESULT, measures=True)


class _Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        ser_json_inf_nan="strings",
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )

    def model_post_init(self, context: object, /) -> None:
        # One that a TypeAdapter has read can come before its class is built, and older pydantic cannot write it then.
        if not self.__pydantic_complete__:
            self.model_rebuild()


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


class Origin(_Record):
    """What started an attempt. `git_dirty` is None if git could not tell in time.

    `launch` is shared by the attempts of one `eventbus run`. `source` is the logger that the values were heard from.
    """

    command: tuple[Text, ...] = ()
    folder: Text = ""
    git_commit: Text | None = None
    git_dirty: bool | None = None
    versions: dict[Text, Text] = Field(default_factory=dict)
    job_id: Text | None = None
    pid_namespace: Count | None = None
    pid_started: Count | None = None
    launch: Text | None = None
    source: Text | None = None


class Event(_Record):
    """What all events have. `time` is Unix time, and `step` the number of updates made so far."""

    kind: str
    run: str = "run"
    time: Seconds = Field(default_factory=_time.time)
    step: Count = 0
    epoch: Count | None = None
    rank: Count = 0

    __traits__: ClassVar[Traits] = Traits()

    def __queued_bytes__(self) -> int:
        """About how much memory the event takes."""
        return bytes_of(self.__dict__)


class RunStart(Event):
    """Opens an attempt at a run. `run` is the attempt's id, and `step` is where the attempt starts or resumes.

    `id` is shared by all attempts at the run. It equals `run` if nobody gave one, and is None in old event files.
    `continues` names attempts that are known to come before this one, such as the one that saved its checkpoint.
    `first_attempt` and `number` say which run it is, and where in it. They are None if nobody decided that.
    `parent` is the id of the run that this one branches from, and `parent_attempt` the attempt that made its steps.
    With `awaits_step`, the start is provisional: at the first step another follows, with the same `run` and `time`.
    With `is_starting`, the job has not begun to log. Once it does, its own start takes the place of this one.
    `mode_from` is None if `mode` was given. Otherwise it gives way to `modes`, which is as in `MetricModes`, and with
    "nothing" it has no meaning.
    `defaults` has the dotted names of the settings, or groups of them, that are the framework's own choice.
    """

    __traits__ = Traits(Priority.ESSENTIAL)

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
    id: Text | None = None
    continues: tuple[Text, ...] = ()
    group: Text | None = None
    tags: tuple[Text, ...] = ()
    show: tuple[Text, ...] = ()
    defaults: tuple[Text, ...] = ()
    origin: Origin | None = None
    first_attempt: Text | None = None
    number: Count | None = None
    parent: Text | None = None
    parent_attempt: Text | None = None
    awaits_step: bool = False
    is_starting: bool = False
    mode_from: Literal["name", "nothing"] | None = None
    modes: dict[Text, Literal["min", "max"]] = Field(default_factory=dict)


class MetricModes(Event):
    """Which way metrics are better, as their objects say, where their names do not. A name here has no split."""

    __traits__ = Traits(Priority.RESULT)

    kind: Literal["metric_modes"] = "metric_modes"
    modes: dict[Text, Literal["min", "max"]]


class ConfigUpdate(Event):
    """Settings that replace or add to those of the start, as in `dict.update`."""

    __traits__ = Traits(Priority.ALERT, is_remark=True)

    kind: Literal["config_update"] = "config_update"
    config: Config


class RunEnd(Event):
    """Ends an attempt. `system` has the closing figures about the machine, named as in `SystemStats`.

    `data_wait_seconds` is how long it has waited for data, apart from its first step and any that it repeated.
    """

    __traits__ = Traits(Priority.ESSENTIAL)

    kind: Literal["run_end"] = "run_end"
    status: Status
    error: ErrorInfo | None = None
    system: Metrics = Field(default_factory=lambda: NO_METRICS)
    data_wait_seconds: Seconds | None = None


class EpochStart(Event):
    kind: Literal["epoch_start"] = "epoch_start"
    totals: Totals | None = None


class EpochEnd(Event):
    """Ends an epoch, after its evaluation.

    The bus fills in `metrics` (the means) and `seconds` if they are left out.
    """

    __traits__ = _RESULT

    kind: Literal["epoch_end"] = "epoch_end"
    metrics: Metrics = Field(default_factory=lambda: NO_METRICS)
    seconds: Seconds | None = None


class Step(Event):
    """One update. It carries `totals` only when they have changed.

    Here, in a log and in a result, `ranks` names the metrics that only some ranks reported, and says how many did.
    """

    __traits__ = Traits(Priority.ROUTINE, measures=True)

    kind: Literal["step"] = "step"
    metrics: Metrics = Field(default_factory=lambda: NO_METRICS)
    totals: Totals | None = None
    ranks: dict[Text, Count] | None = None


class Log(Event):
    """Metrics recorded without advancing the step."""

    __traits__ = Traits(Priority.ROUTINE, measures=True)

    kind: Literal["log"] = "log"
    metrics: Metrics
    ranks: dict[Text, Count] | None = None


class _PassEvent(Event):
    split: Text
    batches: Count = 0
    total_batches: Count | None = None


class _PassEnd(_PassEvent):
    metrics: Metrics = Field(default_factory=lambda: NO_METRICS)
    seconds: Seconds | None = None
    ranks: dict[Text, Count] | None = None
    lag_seconds: Seconds | None = None
    """How long after rank 0 the last rank was done. `seconds` includes it."""


class EvalStart(_PassEvent):
    __traits__ = Traits(marks_a_pass=True)

    kind: Literal["eval_start"] = "eval_start"


class EvalStep(_PassEvent):
    __traits__ = _ROUTINE

    kind: Literal["eval_step"] = "eval_step"


class EvalEnd(_PassEnd):
    """An evaluation's result. It has no metrics if an exception cut the evaluation short."""

    __traits__ = _RESULT

    kind: Literal["eval_end"] = "eval_end"


class PredictStart(_PassEvent):
    __traits__ = Traits(marks_a_pass=True)

    kind: Literal["predict_start"] = "predict_start"


class PredictStep(_PassEvent):
    __traits__ = _ROUTINE

    kind: Literal["predict_step"] = "predict_step"


class PredictEnd(_PassEnd):
    __traits__ = _RESULT

    kind: Literal["predict_end"] = "predict_end"


class Alert(Event):
    """Something that a person should hear about now."""

    __traits__ = Traits(Priority.ALERT, is_remark=True)

    kind: Literal["alert"] = "alert"
    rule: Text = "user"
    level: Level = "warning"
    text: Text


class Sample(Event):
    """What the model made of one example."""

    __traits__ = _MEASUREMENT

    kind: Literal["sample"] = "sample"
    input: Text
    output: Text
    expected: Text | None = None


class Image(Event):
    __traits__ = _MEASUREMENT

    kind: Literal["image"] = "image"
    name: Text
    png: bytes = Field(repr=False)
    width: Count
    height: Count


class Matrix(Event):
    """Rows of numbers. `cluster` asks views to put related rows and columns side by side."""

    __traits__ = _MEASUREMENT

    kind: Literal["matrix"] = "matrix"
    name: Text
    values: tuple[tuple[float, ...], ...] = Field(repr=False)
    cluster: bool = False


class Histogram(Event):
    """`counts` are of equal bins from `low` to `high`. NaNs and infinities are only counted, in `nonfinite`."""

    __traits__ = _MEASUREMENT

    kind: Literal["histogram"] = "histogram"
    name: Text
    low: float
    high: float
    counts: tuple[Count, ...] = Field(repr=False)
    nonfinite: Count = 0


class Checkpoint(Event):
    """`seconds` is how long saving took, if that is known. `data_wait_seconds` is as in `RunEnd`, so far."""

    __traits__ = Traits(Priority.RESULT)

    kind: Literal["checkpoint"] = "checkpoint"
    path: Text
    seconds: Seconds | None = None
    data_wait_seconds: Seconds | None = None


class Message(Event):
    __traits__ = Traits(is_remark=True)

    kind: Literal["message"] = "message"
    level: Level = "info"
    text: Text


class SystemStats(Event):
    """Figures about the machine. Each name ends in its unit.

    With several processes, `by_rank` has some of them for each rank, or the worst of each of up to 64 equal groups of
    neighbouring ranks. NaN is unknown.
    """

    __traits__ = Traits(Priority.ROUTINE, is_remark=True)

    kind: Literal["system_stats"] = "system_stats"
    metrics: Metrics
    data_wait_seconds: Seconds | None = None
    by_rank: dict[Text, tuple[float, ...]] = Field(default_factory=dict, repr=False)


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
    | Histogram
    | ConfigUpdate
    | Checkpoint
    | Message
    | MetricModes
    | SystemStats,
    Field(discriminator="kind"),
]
