"""Builds a run's state from its events. Every view gets its state from here."""

from collections import deque
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from eventbus import events as ev
from eventbus._state.criterion import Criterion
from eventbus._state.history import Bucket
from eventbus._state.pace import Pace
from eventbus._state.rows import Block, Item, block_of
from eventbus._state.scores import Scores, Series
from eventbus._state.snapshot import Activity, RunState


class RunFold:
    """Takes one attempt's events in any order, with any of them missing, and gives snapshots."""

    def __init__(self, first: Item, run_id: str | None = None) -> None:
        self.run = first.run
        self.id = run_id or first.run
        self.start: ev.RunStart | None = None
        self.end: ev.RunEnd | None = None
        self.scores = Scores()
        self.signal: str | None = None
        self._first_time = self._time = self._epoch_start_time = first.time
        self._earlier_seconds, self._knows_past = 0.0, False
        self._config: Mapping[str, Any] = MappingProxyType({})
        self._step = first.step
        self._epoch = first.epoch
        self._totals = ev.Totals()
        self._steps_before_epoch: int | None = None
        self._pace = Pace(first.step, first.time)
        self._activity: Activity | None = None
        self._epoch_seconds: deque[float] = deque(maxlen=10)
        self._alerts: deque[ev.Alert] = deque(maxlen=20)
        self._sample: ev.Sample | None = None

    def apply(self, item: Item) -> Item:
        """Update the state with an item, and return the item.

        An `EpochEnd` is returned with its means and duration filled in.
        """
        self._time = max(self._time, item.time)
        if type(item) is ev.Step or type(item) is ev.Log:
            self._apply_rows(block_of([item]))
        elif isinstance(item, Block):
            self._apply_rows(item)
        else:
            return self._apply_other(item)
        return item

    def follow(self, earlier: Scores | None, seconds: float) -> None:
        """Take over the scores and time of the run's earlier attempts.

        This may be called after events have been applied.
        """
        self._earlier_seconds = seconds
        if earlier is not None and self.start is not None:
            self.scores.prepend(earlier, self.start.step)
            self._knows_past = True

    def _apply_rows(self, block: Block) -> None:
        self.scores.keeps_means = block.epoch is not None
        self.scores.add_training(block)
        if (layout := block.newest_step_layout()) is not None:
            times, steps = block.updates
            self._pace.stepped(times, steps)
            self._step, self._epoch, self._activity = steps[-1], layout.epoch, None
            self._totals = block.newest_totals() or self._totals

    def _apply_other(self, event: ev.Event) -> ev.Event:
        match event:
            case ev.EvalStep() | ev.PredictStep() | ev.EvalStart() | ev.PredictStart():
                self._advance_activity(event)
            case ev.EvalEnd() | ev.PredictEnd():
                self._activity = None
                self._pace.paused(event.time, recurs=isinstance(event, ev.EvalEnd))
                if isinstance(event, ev.EvalEnd):
                    self.scores.add_result(event)
            case ev.EpochStart():
                self._start_epoch(event)
            case ev.EpochEnd():
                return self._end_epoch(event)
            case ev.RunStart():
                self._start_run(event)
            case ev.RunEnd():
                self.end, self._activity = event, None
                self._step = max(self._step, event.step)
            case ev.Alert():
                self._alerts.append(event)
            case ev.Sample():
                self._sample = event
            case ev.Checkpoint():
                self.scores.records.mark_landmark()
            case ev.ConfigUpdate():
                self._config = MappingProxyType({**self._config, **event.config})
        return event

    def _start_run(self, event: ev.RunStart) -> None:
        self.start, self._step = event, event.step
        self._totals = ev.Totals(steps=event.total_steps)
        self._pace = Pace(event.step, event.time)
        self._config = MappingProxyType(event.config)
        self.scores.criterion, self.scores.shown = Criterion(event.monitor), event.show
        self.scores.records.sign = 1.0 if event.mode == "min" else -1.0

    def _start_epoch(self, event: ev.EpochStart) -> None:
        self._epoch, self._epoch_start_time, self._steps_before_epoch = event.epoch, event.time, event.step
        self._totals = event.totals or self._totals.model_copy(update={"steps_before_epoch": None})
        self.scores.take_epoch_means()

    def _end_epoch(self, event: ev.EpochEnd) -> ev.EpochEnd:
        means = self.scores.take_epoch_means()
        seconds = max(0.0, event.time - self._epoch_start_time) if event.seconds is None else event.seconds
        self._epoch_seconds.append(seconds)
        self._epoch_start_time = event.time
        return ev.EpochEnd(**{**dict(event), "metrics": event.metrics or means, "seconds": seconds})

    def _advance_activity(self, event: ev.EvalStart | ev.EvalStep | ev.PredictStart | ev.PredictStep) -> None:
        starts = self._activity is None or event.kind.endswith("_start")
        total = event.total_batches
        self._activity = Activity(
            "evaluation" if event.kind.startswith("eval") else "prediction",
            event.split,
            event.batches,
            None if total is None else max(total, event.batches),
            event.time if starts or self._activity is None else self._activity.start_time,
        )

    def snapshot(self, idle_seconds: float = 0.0, lost: Mapping[str, int] | None = None) -> RunState:
        """The state `idle_seconds` after the newest event."""
        totals, scores = self._totals, self.scores
        now = self._time if self.end else self._time + idle_seconds
        before = self._steps_before_epoch if totals.steps_before_epoch is None else totals.steps_before_epoch
        epoch_step = None if before is None or self._epoch is None else max(0, self._step - before)
        evaluating = self._activity is not None and self._activity.kind == "evaluation"
        return RunState(
            run=self.run,
            id=self.id,
            name=self.start.name if self.start else self.run,
            config=self._config,
            signal=self.signal,
            status=self.end.status if self.end else "running",
            start=self.start,
            end=self.end,
            time=now,
            elapsed=now - self._first_time,
            total_elapsed=self._earlier_seconds + now - self._first_time,
            knows_past=self._knows_past,
            step=self._step,
            total_steps=_at_least(totals.steps, self._step),
            epoch=self._epoch,
            total_epochs=_at_least(totals.epochs, self._epoch),
            epoch_step=epoch_step,
            epoch_steps=_at_least(totals.epoch_steps, epoch_step),
            rate=self._pace.rate,
            eta=None if self.end else self._pace.eta(totals.steps, now, evaluating=evaluating),
            activity=self._activity,
            training=MappingProxyType(dict(scores.training.latest)),
            evaluated=MappingProxyType(dict(scores.evaluated.latest)),
            best=scores.records.best,
            results=tuple(scores.results),
            training_history=_history(scores.training),
            evaluated_history=_history(scores.evaluated),
            epoch_seconds=tuple(self._epoch_seconds),
            alerts=tuple(self._alerts),
            sample=self._sample,
            lost=MappingProxyType(dict(lost or {})),
        )


def _at_least(total: int | None, done: int | None) -> int | None:
    """A total that has proved too small grows, so that progress never passes 100%."""
    return None if total is None else max(total, done or 0)


def _history(series: Series) -> Mapping[str, tuple[Bucket, ...]]:
    return MappingProxyType({name: curve.frozen() for name, curve in series.curves.items()})
