"""Boils one attempt's events down to its figures, thinned curves and the newest of everything else."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from eventbus import events as ev
from eventbus._browse.figures import Extremes, Figures
from eventbus._record.columns import Columns
from eventbus._state.history import Curve
from eventbus._state.names import bulk_among
from eventbus._state.pace import Pace
from eventbus._state.rows import Column
from eventbus._view.series import series_of

FINE_BUCKETS, COARSE_BUCKETS = 1000, 64
MOST_NAMES, MOST_FINE_CURVES, MOST_CURVES = 20_000, 300, 10_000
MOST_NOTES, MOST_SAMPLES, MOST_SNAPSHOTS = 200, 20, 8
_MOST_OF_A_KIND = 64
"""Names of pictures, of histograms and of system figures."""

_Metric: TypeAlias = tuple[str | None, str]
"""A metric's split, which is None for the steps' own, and its name."""


class Digest:
    def __init__(self, start: ev.RunStart, limit: float = math.inf) -> None:
        self.figures = Figures(start.config, start.total_steps, limit, progress_time=start.time)
        self.curves: dict[str, Curve] = {}
        """By the name that views give the metric."""
        self.system: dict[str, Curve] = {}
        """Against the seconds since the start, since a job may make no steps."""
        self.seconds = Curve(most=FINE_BUCKETS // 4)
        """When each step was made."""
        self.epochs: dict[int, int] = {}
        """How many epochs were complete, by step."""
        self.messages: deque[ev.Message] = deque(maxlen=MOST_NOTES)
        self.alerts: deque[ev.Alert] = deque(maxlen=MOST_NOTES)
        self.samples: deque[ev.Sample] = deque(maxlen=MOST_SAMPLES)
        self.passes: deque[ev.EvalEnd | ev.PredictEnd] = deque(maxlen=MOST_NOTES)
        self.pictures: dict[str, ev.Image | ev.Matrix] = {}
        self.histograms: dict[str, list[ev.Histogram]] = {}
        self._start, self._fine_curves = start, 0
        self._pace = Pace(start.step, start.time)
        self._pending: dict[_Metric, Column] = {}
        self._pending_times: Column = [], []

    def add_columns(self, columns: Columns) -> None:
        for name, column in columns.metrics.items():
            self._gather((None, name), *column)
        if columns.steps:
            self._note_steps(columns.steps, columns.times)
        self._note_progress(columns.ends[-1])

    def add(self, event: ev.Event) -> None:
        figures = self.figures
        if not event.__traits__.is_remark:
            self._note_progress(event)
        if type(event) is ev.Step or type(event) is ev.Log:
            self._gather_all(None, event.step, event.metrics)
        if type(event) is ev.Step:
            self._note_steps([event.step], [event.time])
        if (type(event) is ev.Step or type(event) is ev.EpochStart) and event.totals is not None:
            figures.total_steps = event.totals.steps
        if type(event) is ev.RunEnd:
            figures.end = event
        elif type(event) is ev.ConfigUpdate:
            figures.config = {**figures.config, **event.config}
        elif type(event) is ev.Checkpoint:
            figures.note_checkpoint(event, self._values_at(event.step))
        elif type(event) is ev.Alert:
            self.alerts.append(event)
            figures.is_stalled |= event.rule == "stall" and event.level != "info" and not event.rank
        elif type(event) is ev.Message and event.level != "debug":
            self.messages.append(event)
        elif type(event) is ev.SystemStats:
            self._add_system(event.time, event.metrics)
        elif event.step <= figures.limit:
            self._add_measurement(event)

    def _add_measurement(self, event: ev.Event) -> None:
        if type(event) is ev.EvalEnd or type(event) is ev.PredictEnd:
            self._pace.paused(event.time, recurs=type(event) is ev.EvalEnd)
            self._gather_all(event.split, event.step, event.metrics)
            self.figures.note_result(event)
            self.passes.append(event)
        elif (type(event) is ev.EpochStart or type(event) is ev.EpochEnd) and event.epoch is not None:
            self._note_epoch(event, event.epoch)
        elif type(event) is ev.Sample:
            self.samples.append(event)
        elif type(event) is ev.Image or type(event) is ev.Matrix:
            if event.name in self.pictures or len(self.pictures) < _MOST_OF_A_KIND:
                self.pictures[event.name] = event
        elif type(event) is ev.Histogram and (event.name in self.histograms or len(self.histograms) < _MOST_OF_A_KIND):
            kept = self.histograms.setdefault(event.name, [])
            kept.append(event)
            if len(kept) > MOST_SNAPSHOTS:  # the one whose neighbours are closest goes, so the rest stay spread out
                del kept[min(range(1, len(kept) - 1), key=lambda at: kept[at + 1].step - kept[at - 1].step)]

    def _values_at(self, step: int) -> dict[str, float]:
        """The results at the newest step, and the monitored metric if that is one of the steps' own."""
        recent = [each for each in self.passes if each.step == step]
        values = {f"{each.split}/{name}": value for each in recent for name, value in each.metrics.items()}
        for name in {self._start.monitor, self._start.monitor.removeprefix("train/")} if self._start.monitor else ():
            if (column := self._pending.get((None, name))) is not None and column[0][-1] == step:
                values[name] = column[1][-1]
            elif (folded := self.figures.training.get(name)) is not None and folded.last_step == step:
                values[name] = folded.last
        return values

    def _note_epoch(self, event: ev.EpochStart | ev.EpochEnd, epoch: int) -> None:
        # A resume can begin in the middle of an epoch.
        began = event.totals.steps_before_epoch if type(event) is ev.EpochStart and event.totals else None
        self.epochs[event.step if began is None else began] = epoch - (type(event) is ev.EpochStart)
        if len(self.epochs) > FINE_BUCKETS:
            self.epochs = dict(list(self.epochs.items())[::2])

    def _note_progress(self, event: ev.Event) -> None:
        self.figures.progress_time, self.figures.is_stalled = event.time, False

    def _note_steps(self, steps: list[int], times: list[float]) -> None:
        self._pace.stepped(times, steps)
        self._pending_times[0].extend(steps)
        self._pending_times[1].extend(times)

    def _gather_all(self, split: str | None, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._gather((split, name), (step,), (value,))

    def _gather(self, key: _Metric, steps: Iterable[int], values: Iterable[float]) -> None:
        """Values wait until `settle`, since a thousand cost little more to fold in than one."""
        column = self._pending.get(key) or self._pending.setdefault(key, ([], []))
        column[0].extend(steps)
        column[1].extend(values)

    def _add_system(self, time: float, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if name in self.system or len(self.system) < _MOST_OF_A_KIND:
                curve = self.system.setdefault(name, Curve(most=2 * COARSE_BUCKETS))
                curve.extend([max(0, round(time - self._start.time))], [value])

    def settle(self) -> None:
        """Bring the figures and curves up to date with what has been added."""
        self._fold_pending()
        figures = self.figures
        figures.rate = self._pace.rate
        figures.eta = self._pace.eta(figures.total_steps, figures.progress_time, evaluating=False)

    def _fold_pending(self) -> None:
        pending, self._pending = self._pending, {}
        bulk = bulk_among(tuple(name for _, name in pending))
        for (split, name), column in pending.items():
            steps, values = self._kept(column)
            series = self.figures.training if split is None else self.figures.results.setdefault(split, {})
            if not steps or (name not in series and len(series) >= MOST_NAMES):
                continue
            found = Extremes.of(steps, values)
            series[name] = series[name].followed_by(found) if name in series else found
            if curve := self._curve(name if split is None else f"{series_of(split)}/{name}", is_bulk=name in bulk):
                curve.extend(steps, values)
        (steps, times), self._pending_times = self._kept(self._pending_times), ([], [])
        self.seconds.extend(steps, times)

    def _kept(self, column: Column) -> Column:
        if not column[0] or max(column[0]) <= self.figures.limit:
            return column
        points = [point for point in zip(*column, strict=True) if point[0] <= self.figures.limit]
        return [step for step, _ in points], [value for _, value in points]

    def _curve(self, name: str, *, is_bulk: bool) -> Curve | None:
        is_fine = not is_bulk and self._fine_curves < MOST_FINE_CURVES
        if name not in self.curves and (is_fine or len(self.curves) < MOST_CURVES):
            self.curves[name] = Curve(most=FINE_BUCKETS if is_fine else COARSE_BUCKETS)
            self._fine_curves += is_fine
        return self.curves.get(name)
