"""Builds a run's state from its events. Every view gets its figures from here, live or afterwards."""

import copy
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

from eventbus import events as ev
from eventbus._state.account import Account
from eventbus._state.attempts import is_a_look
from eventbus._state.ledger import Ledger
from eventbus._state.pace import Pace
from eventbus._state.rows import Block, Item, block_of, count_reports, first_of
from eventbus._state.saved import Past, Progress, Recent, Saved
from eventbus._state.scores import Scores
from eventbus._state.snapshot import Activity, RunState

MOST_ALERTS, _MOST_NOTES, _MOST_EPOCHS = 20, 5, 10
_LONGEST_SAVED_TEXT = 4000  # more than any live view shows
_Event = TypeVar("_Event", bound=ev.Event)


def stand_in_start(first: Item) -> ev.RunStart:
    """For an attempt that begins with no `RunStart`. Its id serves as its name."""
    opening = first_of(first)
    return ev.RunStart(run=first.run, name=first.run, time=opening.time, step=max(0, opening.step - 1))


class RunFold:
    """Takes one attempt's events in any order, with any of them missing, and gives snapshots."""

    def __init__(self, start: ev.RunStart, past: Past | None = None, saved: Saved | None = None) -> None:
        """With `saved`, it goes on from there. That includes the past's figures already."""
        self.start = start
        self.past = past = past or _no_past(start)
        self.folder: Path | None = None
        self.signal: str | None = None
        self.scores = Scores(start)
        self._activity: Activity | None = None
        if saved is None:
            pace, totals = Pace.starting_at(start.step, start.time), ev.Totals(steps=start.total_steps)
            ledger = Ledger(start.time, past.reached, past.account)
            saved = Saved(
                "",
                Progress(start.step, start.time, pace, start.time, start.time, totals=totals, ledger=ledger),
                past.figures,
                past.recent,
            )
        recent = saved.recent or Recent()
        self.progress, self._alerts = _copy_of(saved.progress), recent.alerts
        self._notes, self._sample, self._saved_sample = recent.notes, recent.sample, recent.sample
        self.config: Mapping[str, Any] = MappingProxyType({**start.config, **self.progress.updated_config})
        self.scores.prepend(saved.figures, recent)

    @property
    def end(self) -> ev.RunEnd | None:
        return self.progress.end

    @property
    def ledger(self) -> Ledger:
        return self.progress.ledger

    def revise(self, start: ev.RunStart, past: Past | None) -> None:
        """Take the start of an attempt that has only now learnt its step."""
        past = past or _no_past(start)
        self.start, self.past, self.progress.step = start, past, start.step
        self.progress.pace = Pace.starting_at(start.step, start.time)
        self.ledger.reached, self.ledger.earlier = past.reached, past.account
        self.scores.prepend(past.figures, past.recent)

    def apply(self, item: Item) -> Item:
        """Update the state with an item, and return the item.

        An `EpochEnd` is returned with its means and duration filled in.
        """
        progress = self.progress
        if progress.end is None:
            self.ledger.apply(item)
        progress.time = max(progress.time, item.time)
        if reports := count_reports(item):
            progress.reports += reports
            progress.progress_time, progress.is_stalled = item.time, False
        if type(item) is ev.Step or type(item) is ev.Log:
            self._apply_rows(block_of([item]))
        elif isinstance(item, Block):
            self._apply_rows(item)
        else:
            progress.has_late_values |= item.__traits__.measures and item.step < progress.step
            return self._apply_other(item)
        return item

    def _apply_rows(self, block: Block) -> None:
        progress = self.progress
        self.scores.add_training(block)
        if not progress.has_late_values and any(layout.kind is ev.Log for layout in block.distinct):
            steps = [progress.step, *block.places()[1]]
            progress.has_late_values = steps != sorted(steps)
        if (layout := block.newest_step_layout()) is not None:
            times, steps = block.updates
            progress.pace.stepped(times, steps)
            progress.step, progress.epoch, progress.has_steps, self._activity = steps[-1], layout.epoch, True, None
            progress.totals = block.newest_totals() or progress.totals

    def _apply_other(self, event: ev.Event) -> ev.Event:
        progress = self.progress
        match event:
            case ev.EvalStep() | ev.PredictStep() | ev.EvalStart() | ev.PredictStart():
                self._advance_activity(event)
            case ev.EvalEnd():
                self._activity = None
                progress.pace.paused(event.time, recurs=True, lag=event.lag_seconds)
                self.scores.add_result(event)
            case ev.PredictEnd():
                self._activity = None
                progress.pace.paused(event.time, recurs=False, lag=event.lag_seconds)
                self.scores.add_prediction(event)
                self._notes = (*self._notes, event)[-_MOST_NOTES:]
            case ev.Message() if event.level != "debug":
                self._notes = (*self._notes, _clipped(event, "text"))[-_MOST_NOTES:]
            case ev.EpochStart():
                self._start_epoch(event)
            case ev.EpochEnd():
                return self._end_epoch(event)
            case ev.RunEnd():
                progress.end, progress.step, self._activity = event, max(progress.step, event.step), None
            case ev.Alert():
                self._alerts = (*self._alerts, event)[-MOST_ALERTS:]
                progress.is_stalled |= event.rule == "stall" and event.level != "info" and not event.rank
            case ev.Sample():
                self._sample, self._saved_sample = event, _clipped(event, "input", "output", "expected")
            case ev.Checkpoint():
                self.scores.add_checkpoint(event)
            case ev.MetricModes():
                self.scores.figures.modes |= event.modes
            case ev.ConfigUpdate():
                progress.updated_config = {**progress.updated_config, **event.config}
                self.config = MappingProxyType({**self.config, **event.config})
        return event

    def _start_epoch(self, event: ev.EpochStart) -> None:
        progress = self.progress
        progress.epoch, progress.epoch_start_time, progress.steps_before_epoch = event.epoch, event.time, event.step
        progress.totals = event.totals or progress.totals.model_copy(update={"steps_before_epoch": None})
        self.scores.take_epoch_means()

    def _end_epoch(self, event: ev.EpochEnd) -> ev.EpochEnd:
        progress, means = self.progress, self.scores.take_epoch_means()
        seconds = max(0.0, event.time - progress.epoch_start_time) if event.seconds is None else event.seconds
        progress.epoch_seconds = (*progress.epoch_seconds, seconds)[-_MOST_EPOCHS:]
        progress.epoch_start_time = event.time
        return ev.EpochEnd(**{**dict(event), "metrics": event.metrics or means, "seconds": seconds})

    def _advance_activity(self, event: ev.EvalStart | ev.EvalStep | ev.PredictStart | ev.PredictStep) -> None:
        goes_on = self._activity is not None and not event.kind.endswith("_start")
        total = event.total_batches
        self._activity = Activity(
            "evaluation" if event.kind.startswith("eval") else "prediction",
            event.split,
            event.batches,
            None if total is None else max(total, event.batches),
            self._activity.start_time if self._activity and goes_on else event.time,
        )

    def save(self) -> Saved:
        figures, recent = self.scores.figures.copy(), self.scores.recent()
        recent.alerts, recent.notes, recent.sample = self._alerts, self._notes, self._saved_sample
        return Saved(self.past.lineage, _copy_of(self.progress), figures, recent)

    def eta(self, now: float) -> float | None:
        evaluating = self._activity is not None and self._activity.kind == "evaluation"
        return None if self.end else self.progress.pace.eta(self.progress.totals.steps, now, evaluating=evaluating)

    def snapshot(self, idle_seconds: float = 0.0, lost: Mapping[str, int] | None = None) -> RunState:
        """The state `idle_seconds` after the newest event."""
        start, past, progress, saved = self.start, self.past, self.progress, self.save()
        totals, recent = progress.totals, saved.recent or Recent()
        now = progress.time if self.end else progress.time + idle_seconds
        before = progress.steps_before_epoch if totals.steps_before_epoch is None else totals.steps_before_epoch
        epoch_step = None if before is None or progress.epoch is None else max(0, progress.step - before)
        status = self.end.status if self.end else None
        only_looks = past.status is not None and is_a_look(start, status, has_steps=progress.has_steps, goal=past.goal)
        return RunState(
            run=start.run,
            id=past.id,
            first_attempt=past.first_attempt,
            folder=self.folder,
            name=start.name,
            config=self.config,
            signal=self.signal,
            status=status or "running",
            run_status=(past.status if only_looks else status) or "running",
            start=start,
            end=self.end,
            time=now,
            elapsed=now - start.time,
            total_elapsed=past.seconds + now - start.time,
            knows_past=bool(past.lineage) and not past.known_from,
            step=progress.step,
            total_steps=_at_least(totals.steps, progress.step),
            epoch=progress.epoch,
            total_epochs=_at_least(totals.epochs, progress.epoch),
            epoch_step=epoch_step,
            epoch_steps=_at_least(totals.epoch_steps, epoch_step),
            rate=progress.pace.rate,
            eta=self.eta(now),
            activity=self._activity,
            training=MappingProxyType(dict(self.scores.training.latest)),
            evaluated=MappingProxyType(dict(self.scores.evaluated.latest)),
            best=self.scores.best,
            results=recent.results,
            training_history=MappingProxyType(recent.training_curves),
            evaluated_history=MappingProxyType(recent.evaluated_curves),
            epoch_seconds=progress.epoch_seconds,
            alerts=self._alerts,
            sample=self._sample,
            lost=MappingProxyType(dict(lost or {})),
            _saved=saved,
            _known_from=past.known_from,
            _account=self._account(now, only_looks=only_looks) if self.end else None,
        )

    def _account(self, now: float, *, only_looks: bool) -> Account:
        """A test of a checkpoint next week is no part of the training's time, so it has an account of its own."""
        return self.ledger.account(self.start, now) if only_looks else self.ledger.life(self.start, now)


def _clipped(event: _Event, *fields: str) -> _Event:
    """A summary is written often, and has to stay small."""
    long = {name: text for name in fields if len(text := getattr(event, name) or "") > _LONGEST_SAVED_TEXT}
    return event.model_copy(update={name: text[:_LONGEST_SAVED_TEXT] for name, text in long.items()}) if long else event


def _no_past(start: ev.RunStart) -> Past:
    known_from = start.step if start.task == "train" else 0
    return Past(start.id or start.run, start.first_attempt or start.run, known_from=known_from)


def _copy_of(progress: Progress) -> Progress:
    """The fold replaces its values and never changes one in place, apart from the pace and the ledger."""
    twin = copy.copy(progress)
    twin.pace = copy.copy(progress.pace)
    twin.ledger = progress.ledger.copy()
    return twin


def _at_least(total: int | None, done: int | None) -> int | None:
    """A total that has proved too small grows, so that progress never passes 100%."""
    return None if total is None else max(total, done or 0)
