"""What sinks know about a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from eventbus._state.account import Account
from eventbus._state.history import Bucket
from eventbus._state.saved import Result, Saved
from eventbus.events import Alert, RunEnd, RunStart, Sample, Status


class Best(NamedTuple):
    """The best value so far of the monitored metric."""

    name: str
    value: float
    step: int
    epoch: int | None


class Activity(NamedTuple):
    """An evaluation or prediction that is under way."""

    kind: Literal["evaluation", "prediction"]
    split: str
    batches: int
    total_batches: int | None
    start_time: float


@dataclass(frozen=True, kw_only=True, slots=True)
class RunState:
    """An unchanging snapshot of a run, made by the bus. Times are in seconds, and None is unknown."""

    run: str
    """The id of this attempt, as in its events."""
    id: str
    """The id of the run, which its attempts share."""
    first_attempt: str
    """The id of the run's first attempt. It tells apart two runs that were given one id."""
    folder: Path | None
    """Where the job records its runs. None if it does not, and for a run that is read from its files."""
    name: str
    config: Mapping[str, Any]
    """The configuration at the start, with any later updates."""
    signal: str | None
    """The name of the last signal that may have asked the process to end."""
    status: Status | Literal["running"]
    run_status: Status | Literal["running"]
    """The same, except that an attempt which only evaluates leaves the run's status as it was."""
    start: RunStart
    end: RunEnd | None
    time: float
    elapsed: float
    """The time since this attempt began."""
    total_elapsed: float
    """`elapsed` plus the time of the run's earlier attempts, if known. Waits between attempts do not count."""
    knows_past: bool
    """Whether the results, curves and best include those of the run's earlier attempts."""

    step: int
    total_steps: int | None
    epoch: int | None
    total_epochs: int | None
    epoch_step: int | None
    epoch_steps: int | None
    rate: float | None
    """Recent steps a second, not counting time spent on evaluation."""
    eta: float | None
    """Seconds left, the evaluations to come included."""
    activity: Activity | None

    training: Mapping[str, float]
    """The newest value of each metric of steps and logs."""
    evaluated: Mapping[str, float]
    """The newest value of each metric of evaluations, by `split/name`."""
    best: Best | None
    results: tuple[Result, ...]
    """The recent results, and the best one however old."""
    training_history: Mapping[str, tuple[Bucket, ...]]
    evaluated_history: Mapping[str, tuple[Bucket, ...]]
    epoch_seconds: tuple[float, ...]
    """How long the recent epochs took."""
    alerts: tuple[Alert, ...]
    """The recent alerts."""
    sample: Sample | None
    lost: Mapping[str, int]
    """How many events each sink has missed, if any."""
    _saved: Saved = field(repr=False, compare=False)
    _known_from: int = field(default=0, repr=False, compare=False)
    _account: Account | None = field(default=None, repr=False, compare=False)
    """Where the run's time went, once the attempt has ended."""

    @property
    def latest(self) -> Mapping[str, float]:
        """The newest value of every metric: `loss` for a step's, `val/loss` for an evaluation's."""
        return {**self.training, **self.evaluated}

    @property
    def ranks(self) -> Mapping[str, int]:
        """For each value of `latest` that only some ranks reported, how many did."""
        found = {name: self._saved.figures.of(name) for name in self.latest} if self.start.world_size > 1 else {}
        return {name: each.ranks.last[0] for name, each in found.items() if each and each.ranks.last}

    @property
    def trains(self) -> bool:
        """False for a run that only evaluates or predicts."""
        return self.start.task == "train"

    @property
    def fraction(self) -> float | None:
        """The share of the steps that is done, from 0 to 1."""
        return self.step / self.total_steps if self.total_steps else None
