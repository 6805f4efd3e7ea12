"""The exact figures of a run's metrics: little enough to load for a thousand runs at once."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eventbus._state.direction import Mode

MOST_NAMES = 20_000
"""This keeps the state from growing for ever when a name holds the step's number. The events keep every metric."""
_MOST_CHECKPOINTS = 500


Share = tuple[int, int]
"""How many ranks a value has, and how many the job has."""


class Shares(NamedTuple):
    """Of a metric's last, lowest and highest value, and the smallest of any. None is the whole job."""

    last: Share | None = None
    low: Share | None = None
    high: Share | None = None
    fewest: Share | None = None


class Extremes(NamedTuple):
    """A metric's last value, and its lowest and highest finite ones, each with its place."""

    last: float
    last_step: int
    low: float
    low_step: int
    low_epoch: int | None
    high: float
    high_step: int
    high_epoch: int | None
    shares: Shares | None = None
    """None if all its values are the whole job's."""

    @classmethod
    def of(
        cls, steps: Sequence[int], values: Sequence[float], epoch: int | None, last: int, *, is_finite: bool
    ) -> "Extremes":
        """`last` is the index of the value with the highest step. `record` can add to an earlier one."""
        finite = values if is_finite else list(filter(math.isfinite, values))
        if not finite:
            return cls(values[last], steps[last], math.inf, 0, None, -math.inf, 0, None)
        low, high = min(finite), max(finite)
        low_step, high_step = steps[values.index(low)], steps[values.index(high)]
        return cls(values[last], steps[last], low, low_step, epoch, high, high_step, epoch)

    def followed_by(self, later: "Extremes") -> "Extremes":
        last = later if later.last_step >= self.last_step else self
        low = later if later.low < self.low else self
        high = later if later.high > self.high else self
        shares = None
        if self.shares or later.shares:
            fewest = min(filter(None, (self.ranks.fewest, later.ranks.fewest)), default=None)
            shares = Shares(last.ranks.last, low.ranks.low, high.ranks.high, fewest)
        return Extremes._make((*last[:2], *low[2:5], *high[5:8], shares))

    def shared_by(self, by_step: Mapping[int, Share]) -> "Extremes":
        """`by_step` has the values that only some ranks reported."""
        shares = map(by_step.get, (self.last_step, self.low_step, self.high_step))
        return self._replace(shares=Shares._make((*shares, min(by_step.values()))))

    @property
    def ranks(self) -> Shares:
        return self.shares or Shares()

    @property
    def is_finite(self) -> bool:
        """Whether any of the values was."""
        return self.low <= self.high


class SavedAt(NamedTuple):
    """A checkpoint's step, and the monitored metric's name and value there."""

    step: int
    metric: str | None = None
    value: float | None = None
    time: float = 0.0


@dataclass
class Figures:
    training: dict[str, Extremes] = field(default_factory=dict)
    results: dict[str, dict[str, Extremes]] = field(default_factory=dict)
    """Of evaluations, by split and then by name."""
    predictions: dict[str, dict[str, Extremes]] = field(default_factory=dict)
    checkpoints: dict[str, SavedAt] = field(default_factory=dict)
    """By path. A file that is written again holds only its newest step."""
    overwritten: tuple[SavedAt, ...] = ()
    """Of the saves that a later one has replaced, those with the lowest and the highest value."""
    modes: dict[str, Mode] = field(default_factory=dict)
    """What metric objects have said, as in `MetricModes`."""

    def copy(self) -> "Figures":
        return Figures(
            training=dict(self.training),
            results={split: dict(metrics) for split, metrics in self.results.items()},
            predictions={split: dict(metrics) for split, metrics in self.predictions.items()},
            checkpoints=dict(self.checkpoints),
            overwritten=self.overwritten,
            modes=dict(self.modes),
        )

    def followed_by(self, later: "Figures") -> "Figures":
        replaced = [self.checkpoints[path] for path in self.checkpoints.keys() & later.checkpoints.keys()]
        return Figures(
            _joined(self.training, later.training),
            _joined_by_split(self.results, later.results),
            _joined_by_split(self.predictions, later.predictions),
            {**self.checkpoints, **later.checkpoints},
            _outermost([*self.overwritten, *later.overwritten, *replaced]),
            self.modes | later.modes,
        )

    def of(self, name: str) -> Extremes | None:
        """For a metric of the steps, or one of evaluations as `split/name`."""
        found = self.training.get(name)
        for split, metrics in self.results.items():
            if name.startswith(f"{split}/") and (result := metrics.get(name[len(split) + 1 :])) is not None:
                found = result if found is None else found.followed_by(result)
        return found

    def note_checkpoint(self, path: str, saved: SavedAt) -> None:
        if path in self.checkpoints:
            self.overwritten = _outermost([*self.overwritten, self.checkpoints.pop(path)])
        self.checkpoints[path] = saved
        if len(self.checkpoints) > _MOST_CHECKPOINTS:  # the oldest is the likeliest to have been deleted
            may_be_best = _outermost(self.checkpoints.values())
            del self.checkpoints[next(old for old, each in self.checkpoints.items() if each not in may_be_best)]

    def judge_checkpoints(self, metric: str) -> None:
        """Give the newest checkpoints the metric's value at their step. Trainers save before or after they evaluate."""
        if self.checkpoints and (found := self.of(metric)) is not None:
            for path, saved in reversed(self.checkpoints.items()):
                if saved.step < found.last_step:
                    break
                if saved.step == found.last_step and saved.metric != metric:  # a later look may be at other weights
                    self.checkpoints[path] = saved._replace(metric=metric, value=found.last)


def _outermost(saves: Iterable[SavedAt]) -> tuple[SavedAt, ...]:
    values = {each: each.value for each in saves if each.value is not None and math.isfinite(each.value)}
    ordered = sorted(values, key=values.__getitem__)
    if len(ordered) < 2:
        return tuple(ordered)
    return ordered[0], ordered[-1]


def note(metrics: dict[str, Extremes], name: str, found: Extremes, *, is_monitored: bool) -> None:
    if name in metrics:
        metrics[name] = metrics[name].followed_by(found)
    elif is_monitored or len(metrics) < MOST_NAMES:
        metrics[name] = found


def _joined(earlier: dict[str, Extremes], later: dict[str, Extremes]) -> dict[str, Extremes]:
    both = {name: earlier[name].followed_by(later[name]) for name in earlier.keys() & later.keys()}
    return {**earlier, **later, **both}


def _joined_by_split(
    earlier: dict[str, dict[str, Extremes]], later: dict[str, dict[str, Extremes]]
) -> dict[str, dict[str, Extremes]]:
    return {split: _joined(earlier.get(split, {}), later.get(split, {})) for split in earlier | later}
