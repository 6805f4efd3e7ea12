"""The metrics of a run: latest, best, means, results and curves."""

import fnmatch
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

from eventbus import events as ev
from eventbus._state.criterion import Criterion
from eventbus._state.direction import Mode, mode_of_monitor
from eventbus._state.figures import MOST_NAMES, Extremes, Figures, SavedAt, Share, note
from eventbus._state.history import Bucket, Curve
from eventbus._state.names import TRAINING_LOSSES, bulk_among
from eventbus._state.rows import Block
from eventbus._state.saved import Recent, Result
from eventbus._state.snapshot import Best

MOST_MEANS = 2000
MOST_CURVES, MOST_BULK_CURVES = 64, 16
MOST_RESULTS = 200


class Series:
    """The latest values and the curves of one set of metrics."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self.curves: dict[str, Curve] = {}
        self._bulk_curves = 0

    def update(self, values: Mapping[str, float]) -> None:
        self.latest.update(values)
        # Make room by dropping names that were not logged this time, oldest first.
        if len(self.latest) > MOST_NAMES + len(values):
            stale = [name for name in self.latest if name not in values and name not in self.curves]
            for name in stale[: len(self.latest) - MOST_NAMES // 2]:
                del self.latest[name]

    def start_curves(self, names: tuple[str, ...], favoured: Iterable[str | None]) -> None:
        """Start curves for new names, within the limits.

        Bulk metrics have a separate limit, so that they never crowd out the others.
        """
        own, bulk = _split(names)
        for name in own[:MOST_CURVES]:
            if name not in self.curves and len(self.curves) - self._bulk_curves < MOST_CURVES:
                self.curves[name] = Curve()
        for name in bulk[: MOST_BULK_CURVES - self._bulk_curves]:
            if name not in self.curves:
                self._bulk_curves += 1
                self.curves[name] = Curve()
        for name in _matching(names, tuple(filter(None, favoured))):
            if name not in self.curves and len(self.curves) < 2 * MOST_CURVES:
                self.curves[name] = Curve()

    def prepend(self, latest: Mapping[str, float], curves: Mapping[str, Sequence[Bucket]]) -> None:
        self.latest = {**latest, **self.latest}
        self.curves |= {name: Curve(buckets) for name, buckets in curves.items() if buckets}
        if self.curves:
            self._bulk_curves = min(len(self.curves.keys() & bulk_among(tuple(self.latest))), MOST_BULK_CURVES)

    def frozen_curves(self) -> dict[str, tuple[Bucket, ...]]:
        return {name: curve.frozen() for name, curve in self.curves.items()}


@lru_cache(maxsize=32)
def _split(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    bulk = bulk_among(names)
    return [name for name in names if name not in bulk], [name for name in names if name in bulk]


@lru_cache(maxsize=32)
def _matching(names: tuple[str, ...], patterns: tuple[str, ...]) -> list[str]:
    exact = [each for each in patterns if each in names]
    globbed = [name for each in patterns if "*" in each or "?" in each for name in fnmatch.filter(names, each)]
    return exact + globbed[:MOST_BULK_CURVES]


class Scores:
    def __init__(self, start: ev.RunStart) -> None:
        self.figures = Figures(modes=dict(start.modes))
        self.training = Series()
        self.evaluated = Series()
        self.results: list[Result] = []
        self._start = start
        self._criterion = Criterion(start.monitor)
        self._epoch_sums: dict[str, tuple[float, int]] = {}
        self._loss_since_result = (0.0, 0)

    @property
    def monitor(self) -> str | None:
        return self._criterion.name

    @property
    def mode(self) -> Mode | None:
        return mode_of_monitor(self._start, self.figures.modes)

    @property
    def best(self) -> Best | None:
        name = self.monitor if self._criterion.is_found and self.mode is not None else None
        if name is None or (found := self.figures.of(name)) is None or not found.is_finite:
            return None
        if self.mode == "min":
            return Best(name, found.low, found.low_step, found.low_epoch)
        return Best(name, found.high, found.high_step, found.high_epoch)

    def add_training(self, block: Block) -> None:
        """Add a block's metrics. This goes column by column, so that builtins do the work of a Python loop."""
        self.training.update(newest := block.newest_values())
        self._criterion.meet_training(newest)
        main_loss = next((name for name in TRAINING_LOSSES if name in self.training.latest), None)
        bulk, partial = bulk_among(tuple(newest)), self._shares_in(block)
        monitor, curves, last_steps, last = self.monitor, self.training.curves, None, -1
        for name, (steps, values) in block.columns(self._start_curves).items():
            if steps is not last_steps:  # most columns share their steps
                last_steps, last = steps, -1 - steps[::-1].index(max(steps))
            added = sum(values)
            found = Extremes.of(steps, values, block.epoch, last, is_finite=math.isfinite(added))
            if name in partial:
                found = found.shared_by(partial[name])
            note(self.figures.training, name, found, is_monitored=name == monitor)
            if name in curves:
                curves[name].extend(steps, values)
            if name in self._epoch_sums or len(self._epoch_sums) < (MOST_MEANS // 2 if name in bulk else MOST_MEANS):
                total, count = self._epoch_sums.get(name, (0.0, 0))
                self._epoch_sums[name] = (total + added, count + len(values))
            if name == main_loss:
                total, count = self._loss_since_result
                self._loss_since_result = (total + added, count + len(values))
        self._judge_checkpoints()

    def _shares_in(self, block: Block) -> dict[str, dict[int, Share]]:
        """By name and step, for the values that only some ranks reported."""
        shares: dict[str, dict[int, Share]] = {}
        if any(layout.ranks for layout in block.distinct):
            for layout, step in zip(block.layouts, block.places()[1], strict=True):
                for name, count in layout.ranks:
                    shares.setdefault(name, {})[step] = count, self._start.world_size
        return shares

    def _start_curves(self, names: tuple[str, ...]) -> range:
        self.training.start_curves(names, (*TRAINING_LOSSES, self.monitor, *self._start.show))
        return range(len(names))

    def add_prediction(self, event: ev.PredictEnd) -> None:
        self._note_extremes(self.figures.predictions, event)

    def add_result(self, event: ev.EvalEnd) -> None:
        if not event.metrics:
            return
        self._criterion.meet_result(event.split, event.metrics)
        self._note_extremes(self.figures.results, event)
        self._judge_checkpoints()
        metrics = {f"{event.split}/{name}": value for name, value in event.metrics.items()}
        self.evaluated.update(metrics)
        self.evaluated.start_curves(tuple(metrics), (self.monitor, *self._start.show))
        for name in metrics.keys() & self.evaluated.curves.keys():
            self.evaluated.curves[name].extend([event.step], [metrics[name]])
        self._add_row(event, metrics)

    def _note_extremes(self, by_split: dict[str, dict[str, Extremes]], event: ev.EvalEnd | ev.PredictEnd) -> None:
        if event.metrics and (event.split in by_split or len(by_split) < MOST_MEANS):
            metrics = by_split.setdefault(event.split, {})
            for name, value in event.metrics.items():
                found = Extremes.of([event.step], [value], event.epoch, 0, is_finite=math.isfinite(value))
                if event.ranks and name in event.ranks:
                    found = found.shared_by({event.step: (event.ranks[name], self._start.world_size)})
                note(metrics, name, found, is_monitored=f"{event.split}/{name}" == self.monitor)

    def add_checkpoint(self, event: ev.Checkpoint) -> None:
        self.figures.note_checkpoint(event.path, SavedAt(event.step, time=event.time))
        self._judge_checkpoints()

    def _judge_checkpoints(self) -> None:
        if self.monitor is not None:
            self.figures.judge_checkpoints(self.monitor)

    def _add_row(self, event: ev.EvalEnd, metrics: Mapping[str, float]) -> None:
        if self.results and self.results[-1].step == event.step and len(self.results[-1].metrics) < MOST_MEANS:
            row = self.results[-1]
            self.results[-1] = row._replace(metrics=MappingProxyType({**row.metrics, **metrics}))
            return
        total, count = self._loss_since_result
        self._loss_since_result = (0.0, 0)
        loss = total / count if count else None
        self.results.append(Result(event.step, event.epoch, loss, MappingProxyType(metrics)))
        if len(self.results) > MOST_RESULTS:
            best = self.best
            del self.results[1 if best is not None and self.results[0].step == best.step else 0]

    def take_epoch_means(self) -> dict[str, float]:
        sums, self._epoch_sums = self._epoch_sums, {}
        return {name: total / count for name, (total, count) in sums.items()}

    def prepend(self, figures: Figures, recent: Recent) -> None:
        """Put what came earlier in front. Call it before the first step."""
        self.figures = figures.followed_by(self.figures)
        self._criterion = Criterion(self._start.monitor)
        self._criterion.meet_training(self.figures.training)
        for split, metrics in self.figures.results.items():
            self._criterion.meet_result(split, metrics)
        results = {
            f"{split}/{name}": each.last for split in figures.results for name, each in figures.results[split].items()
        }
        self.training.prepend({name: each.last for name, each in figures.training.items()}, recent.training_curves)
        self.evaluated.prepend(results, recent.evaluated_curves)
        self.results[:0] = recent.results
        self._loss_since_result = recent.loss_since_result

    def recent(self) -> Recent:
        curves = self.training.frozen_curves(), self.evaluated.frozen_curves()
        return Recent(*curves, tuple(self.results), self._loss_since_result)
