"""A fold as plain data: what a summary holds, and what a later attempt goes on from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._state.account import Account
from eventbus._state.figures import Figures
from eventbus._state.history import Bucket
from eventbus._state.ledger import Ledger
from eventbus._state.pace import Pace


class Result(NamedTuple):
    """All evaluations at one step, by `split/name`, and the mean training loss since the last."""

    step: int
    epoch: int | None
    training_loss: float | None
    metrics: Mapping[str, float]


@dataclass
class Progress:
    """Where an attempt stands."""

    step: int
    time: float
    pace: Pace
    progress_time: float
    """When it last did anything but remark."""
    epoch_start_time: float
    ledger: Ledger
    epoch: int | None = None
    totals: ev.Totals = field(default_factory=ev.Totals)
    steps_before_epoch: int | None = None
    epoch_seconds: tuple[float, ...] = ()
    updated_config: dict[str, Any] = field(default_factory=dict)
    end: ev.RunEnd | None = None
    reports: int = 0
    """How many events it has had, apart from remarks."""
    has_steps: bool = False
    is_stalled: bool = False
    """Whether it has raised its `stall` alert, and has not moved since."""
    has_late_values: bool = False
    """Whether it has added to a step that it had passed."""


@dataclass
class Recent:
    """What live views show beside the figures. A listing needs none of it."""

    training_curves: dict[str, tuple[Bucket, ...]] = field(default_factory=dict)
    evaluated_curves: dict[str, tuple[Bucket, ...]] = field(default_factory=dict)
    results: tuple[Result, ...] = ()
    loss_since_result: tuple[float, int] = (0.0, 0)
    alerts: tuple[ev.Alert, ...] = ()
    notes: tuple[ev.Message | ev.PredictEnd, ...] = ()
    sample: ev.Sample | None = None

    def until(self, step: int) -> "Recent":
        """What an attempt that resumes from this step takes over."""

        def cut(curves: dict[str, tuple[Bucket, ...]]) -> dict[str, tuple[Bucket, ...]]:
            return {name: tuple(each for each in curve if each.step <= step) for name, curve in curves.items()}

        results = tuple(each for each in self.results if each.step <= step)
        return Recent(cut(self.training_curves), cut(self.evaluated_curves), results)


@dataclass
class Saved:
    lineage: str
    """As `Attempt.lineage`: the earlier attempts that the figures include."""
    progress: Progress
    figures: Figures
    recent: Recent | None = None


@dataclass
class Past:
    """An attempt's place in its run, and what the run had come to at the attempt's start."""

    id: str
    first_attempt: str
    status: ev.Status | None = None
    """Of the run's training so far. None if it has had none."""
    goal: int = 0
    seconds: float = 0.0
    lineage: str = ""
    known_from: int = 0
    """As `Attempt.known_from`."""
    figures: Figures = field(default_factory=Figures)
    recent: Recent = field(default_factory=Recent)
    reached: int = 0
    """The furthest step that the run had made."""
    account: Account | None = None
