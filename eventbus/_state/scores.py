"""The metrics of a run: latest, best, means, results and curves."""

import fnmatch
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from types import MappingProxyType

from eventbus._state.best import Records
from eventbus._state.criterion import Criterion
from eventbus._state.history import Curve
from eventbus._state.names import TRAINING_LOSSES, bulk_among
from eventbus._state.rows import Block
from eventbus._state.snapshot import Result
from eventbus.events import EvalEnd

# These limits keep the state from growing for ever when a metric's name holds the step number. The events themselves
# keep every metric.
MOST_NAMES = 20_000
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
            self._bulk_curves += name not in self.curves
            self.curves.setdefault(name, Curve())
        for name in _matching(names, tuple(filter(None, favoured))):
            if name not in self.curves and len(self.curves) < 2 * MOST_CURVES:
                self.curves[name] = Curve()

    def prepend(self, earlier: "Series", step: int) -> None:
        kept = {name: curve.until(step) for name, curve in earlier.curves.items()}
        for name, curve in self.curves.items():
            kept[name] = kept[name].followed_by(curve) if name in kept else curve
        self.curves = {name: curve for name, curve in kept.items() if curve.frozen()}


@lru_cache(maxsize=32)
def _split(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    bulk = bulk_among(names)
    return [name for name in names if name not in bulk], [name for name in names if name in bulk]


@lru_cache(maxsize=32)
def _matching(names: tuple[str, ...], patterns: tuple[str, ...]) -> list[str]:
    exact = [each for each in patterns if each in _indices(names)]
    globbed = [name for each in patterns if "*" in each or "?" in each for name in fnmatch.filter(names, each)]
    return exact + globbed[:MOST_BULK_CURVES]


@lru_cache(maxsize=32)
def _indices(names: tuple[str, ...]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


class Scores:
    def __init__(self) -> None:
        self.training = Series()
        self.evaluated = Series()
        self.results: list[Result] = []
        self.records = Records()
        self.criterion = Criterion()
        self.shown: tuple[str, ...] = ()
        self.keeps_means = False
        self._epoch_sums: dict[str, tuple[float, int]] = {}
        self._loss_since_result = (0.0, 0)

    @property
    def monitor(self) -> str | None:
        return self.criterion.name

    def _start_over_if(self, criterion_has_changed: bool) -> None:
        if criterion_has_changed:
            self.records = Records(self.records.sign)

    def add_training(self, block: Block) -> None:
        """Add a block's metrics. This goes column by column, so that builtins do the work of a Python loop."""
        self.training.update(newest := block.newest_values())
        self._start_over_if(self.criterion.meet_training(newest))
        main_loss = next((name for name in TRAINING_LOSSES if name in self.training.latest), None)
        for name, (steps, values) in block.columns(self._followed).items():
            added = sum(values)
            if name in self.training.curves:
                self.training.curves[name].extend(steps, values)
            if name in self._epoch_sums or len(self._epoch_sums) < MOST_MEANS:
                total, count = self._epoch_sums.get(name, (0.0, 0))
                self._epoch_sums[name] = (total + added, count + len(values))
            if name == main_loss:
                total, count = self._loss_since_result
                self._loss_since_result = (total + added, count + len(values))
            if name == self.monitor:
                self.records.compete(name, steps, values, block.epoch)

    def _followed(self, names: tuple[str, ...]) -> list[int]:
        """The indices of the metrics that need a curve or a mean, and not only their latest value."""
        self.training.start_curves(names, (*TRAINING_LOSSES, self.monitor, *self.shown))
        indices, (own, bulk) = _indices(names), _split(names)
        followed = {indices[name] for name in self.training.curves if name in indices}
        if self.keeps_means or len(names) <= MOST_CURVES:
            followed.update(indices[name] for name in islice([*own, *bulk[: MOST_MEANS // 2]], MOST_MEANS))
        return sorted(followed)

    def add_result(self, event: EvalEnd) -> None:
        if event.metrics:
            self._start_over_if(self.criterion.meet_result(event.split, event.metrics))
        metrics = {f"{event.split}/{name}": value for name, value in event.metrics.items()}
        self.evaluated.update(metrics)
        self.evaluated.start_curves(tuple(metrics), (self.monitor, *self.shown))
        for name in metrics.keys() & self.evaluated.curves.keys():
            self.evaluated.curves[name].extend([event.step], [metrics[name]])
        if self.monitor is not None and self.monitor in metrics:
            self.records.compete(self.monitor, [event.step], [metrics[self.monitor]], event.epoch)
        if metrics:
            self.records.mark_landmark()
            self._add_row(event, metrics)

    def _add_row(self, event: EvalEnd, metrics: Mapping[str, float]) -> None:
        if self.results and self.results[-1].step == event.step and len(self.results[-1].metrics) < MOST_MEANS:
            row = self.results[-1]
            self.results[-1] = row._replace(metrics=MappingProxyType({**row.metrics, **metrics}))
            return
        total, count = self._loss_since_result
        self._loss_since_result = (0.0, 0)
        loss = total / count if count else None
        self.results.append(Result(event.step, event.epoch, loss, MappingProxyType(metrics)))
        self._trim_results()

    def _trim_results(self) -> None:
        best = self.records.best
        while len(self.results) > MOST_RESULTS:
            del self.results[1 if best is not None and self.results[0].step == best.step else 0]

    def take_epoch_means(self) -> dict[str, float]:
        sums, self._epoch_sums = self._epoch_sums, {}
        return {name: total / count for name, (total, count) in sums.items()}

    def prepend(self, earlier: "Scores", step: int) -> None:
        """Put in front what the earlier attempts at this run recorded up to `step`."""
        self.training.prepend(earlier.training, step)
        self.evaluated.prepend(earlier.evaluated, step)
        self._start_over_if(self.criterion.meet_earlier(earlier.criterion))
        rows = [row for row in earlier.results if row.step <= step]
        latest = {name: value for row in rows for name, value in row.metrics.items()}
        self.evaluated.latest = {**latest, **self.evaluated.latest}
        if (self.monitor, self.records.sign) == (earlier.monitor, earlier.records.sign):
            self.records.prepend(earlier.records, step)
        elif self.monitor is not None:  # the criterion has changed, and only the results can be judged by it
            judged = Records(self.records.sign)
            for row in (row for row in rows if self.monitor in row.metrics):
                judged.compete(self.monitor, [row.step], [row.metrics[self.monitor]], row.epoch)
            self.records.prepend(judged, step)
        self.results = rows + self.results
        self._trim_results()

    def drop_curves(self) -> None:
        self.training, self.evaluated = Series(), Series()
