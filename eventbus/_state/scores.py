"""The metrics of a run: latest, best, means, results and curves."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from types import MappingProxyType

from eventbus._state.history import Curve
from eventbus._state.snapshot import Best, Result
from eventbus.events import EvalEnd, Log, Step

# A name made from the step number must not grow the state for ever. Events are not limited.
_MOST_NAMES = 2000
_MOST_CURVES = 64
MOST_RESULTS = 200


class Series:
    """The latest values and the curves of one family of metrics."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self.curves: dict[str, Curve] = {}

    def extend(self, name: str, steps: Sequence[int], values: Sequence[float], *, favoured: bool) -> None:
        if name in self.latest or len(self.latest) < _MOST_NAMES or favoured:
            self.latest[name] = values[-1]
        if name not in self.curves and (len(self.curves) < _MOST_CURVES or favoured):
            self.curves[name] = Curve()
        if name in self.curves:
            self.curves[name].extend(steps, values)


class Scores:
    def __init__(self) -> None:
        self.training = Series()
        self.evaluated = Series()
        self.results: list[Result] = []
        self.best: Best | None = None
        self.monitor: str | None = None
        self.sign = 1.0  # -1 when higher is better
        self._epoch_sums: dict[str, tuple[float, int]] = {}
        self._loss_since_result = (0.0, 0)

    def add_training(self, events: Sequence[Step | Log]) -> None:
        """Take many events at once: column by column, builtins do the work of a Python loop."""
        all_steps = [event.step for event in events]
        if all_steps != sorted(all_steps):
            for event in events:
                self.add_training([event])
            return
        rows = [event.metrics for event in events]
        names = dict.fromkeys(chain.from_iterable(rows))
        if len(names) * len(rows) == sum(map(len, rows)):
            for name in names:
                self._add_column(name, all_steps, [row[name] for row in rows], events[-1].epoch)
            return
        columns: dict[str, tuple[list[int], list[float]]] = {name: ([], []) for name in names}
        for step, row in zip(all_steps, rows, strict=True):
            for name, value in row.items():
                columns[name][0].append(step)
                columns[name][1].append(value)
        for name, (steps, values) in columns.items():
            self._add_column(name, steps, values, events[-1].epoch)

    def _add_column(self, name: str, steps: list[int], values: list[float], epoch: int | None) -> None:
        self.training.extend(name, steps, values, favoured=name in ("loss", self.monitor))
        added = sum(values)
        if name in self.training.latest:
            total, count = self._epoch_sums.get(name, (0.0, 0))
            self._epoch_sums[name] = (total + added, count + len(values))
        if name == "loss":
            total, count = self._loss_since_result
            self._loss_since_result = (total + added, count + len(values))
        if name == self.monitor:
            for step, value in zip(steps, values, strict=True):
                self._compete(name, value, step, epoch)

    def add_result(self, event: EvalEnd) -> None:
        if self.monitor is None and "loss" in event.metrics:
            self.monitor = f"{event.split}/loss"
        if self.monitor is not None and (short := self.monitor.removeprefix(f"{event.split}_")) != self.monitor:
            self.monitor = (
                f"{event.split}/{short}" if short in event.metrics else self.monitor
            )  # a framework's spelling
        metrics = {f"{event.split}/{name}": value for name, value in event.metrics.items()}
        for name, value in metrics.items():
            self.evaluated.extend(name, [event.step], [value], favoured=name == self.monitor)
            if name == self.monitor:
                self._compete(name, value, event.step, event.epoch)
        if metrics:
            self._add_row(event, metrics)

    def _add_row(self, event: EvalEnd, metrics: Mapping[str, float]) -> None:
        if self.results and self.results[-1].step == event.step and len(self.results[-1].metrics) < _MOST_NAMES:
            row = self.results[-1]
            self.results[-1] = row._replace(metrics=MappingProxyType({**row.metrics, **metrics}))
            return
        total, count = self._loss_since_result
        self._loss_since_result = (0.0, 0)
        loss = total / count if count else None
        self.results.append(Result(event.step, event.epoch, loss, MappingProxyType(metrics)))
        if len(self.results) > MOST_RESULTS:
            oldest_is_best = self.best is not None and self.results[0].step == self.best.step
            del self.results[1 if oldest_is_best else 0]

    def _compete(self, name: str, value: float, step: int, epoch: int | None) -> None:
        if math.isfinite(value) and (self.best is None or value * self.sign < self.best.value * self.sign):
            self.best = Best(name, value, step, epoch)

    def take_epoch_means(self) -> dict[str, float]:
        sums, self._epoch_sums = self._epoch_sums, {}
        return {name: total / count for name, (total, count) in sums.items()}

    def continue_from(self, earlier: "Scores", step: int) -> None:
        """Take over what an earlier attempt at this run recorded up to `step`."""
        for mine, theirs in ((self.training, earlier.training), (self.evaluated, earlier.evaluated)):
            mine.curves = {name: curve.until(step) for name, curve in theirs.curves.items()}
        self.results = [row for row in earlier.results if row.step <= step]
        self.monitor = self.monitor or earlier.monitor
        for row in self.results:
            self.evaluated.latest.update(row.metrics)
            if self.monitor is not None and self.monitor in row.metrics:
                self._compete(self.monitor, row.metrics[self.monitor], row.step, row.epoch)
