"""The value by which a run is judged."""

import math
from collections.abc import Callable, Container, Sequence
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

from eventbus._state.criterion import Criterion as NameMatch
from eventbus._state.direction import Mode, is_reward
from eventbus._state.figures import Extremes, Figures, Share
from eventbus._state.names import EVALUATED_SPLITS, split_of
from eventbus._view.series import series_of


class Choice(NamedTuple):
    """What a reader wants runs judged by, in place of what each run said."""

    monitor: str | None = None
    mode: Mode | None = None


class Grade(IntEnum):
    """How much a score says about a run."""

    LAST_OF_TRAINING = 0
    LAST_RESULT = 1
    BEST = 2


class Criterion(NamedTuple):
    """Two scores can be compared if this is the same."""

    metric: str
    mode: Mode | None
    grade: Grade

    @property
    def heading(self) -> str:
        return f"{'best' if self.grade is Grade.BEST else 'last'} {self.metric}"

    def badness_of(self, value: float) -> float:
        """It sorts from the best. With no direction, all finite values tie."""
        if not math.isfinite(value):
            return math.inf
        if self.mode is None:
            return 0.0
        return value if self.mode == "min" else -value


class Score(NamedTuple):
    criterion: Criterion
    value: float
    step: int
    share: Share | None = None

    @property
    def badness(self) -> float:
        return self.criterion.badness_of(self.value)

    def may_win_beside(self, leading: Criterion | None) -> bool:
        """A training loss wins nothing where other runs have results."""
        if self.criterion.mode is None or leading is None:
            return False
        return self.criterion.grade > Grade.LAST_OF_TRAINING or leading.grade is Grade.LAST_OF_TRAINING


def logged_as(wanted: str | None, figures: Figures) -> str | None:
    """The name that views give the metric, if it was logged. By default that is the validation loss."""
    match = NameMatch(wanted)
    match.meet_training(figures.training)
    for split, metrics in figures.results.items():
        match.meet_result(split, metrics)
    if not match.is_found or match.name is None:
        return None
    return match.name if match.name in figures.training else series_of(match.name)


def best_of(metric: str, found: Extremes, mode: Mode) -> Score | None:
    criterion = Criterion(metric, mode, Grade.BEST)
    if not found.is_finite:
        return None
    if mode == "min":
        return Score(criterion, found.low, found.low_step, found.ranks.low)
    return Score(criterion, found.high, found.high_step, found.ranks.high)


def last_of(metric: str, found: Extremes, mode: Mode | None, grade: Grade) -> Score:
    return Score(Criterion(metric, mode, grade), found.last, found.last_step, found.ranks.last)


def stand_in(
    ranked: Sequence[str], of_steps: Container[str], mode_of: Callable[[str], Mode | None]
) -> tuple[str, Grade] | None:
    """The metric whose last value judges a run that monitors nothing: a reward, else a result, else a step's."""
    results = [name for name in ranked if _is_result(name, of_steps)]
    # An agent's loss says nothing about how good it is.
    rewards = filter(is_reward, [*results, *ranked])
    if name := next(chain(rewards, filter(mode_of, results), results), None):
        return name, Grade.LAST_RESULT
    return (ranked[0], Grade.LAST_OF_TRAINING) if ranked else None


def _is_result(name: str, of_steps: Container[str]) -> bool:
    if name in of_steps:
        return split_of(name)[0] in EVALUATED_SPLITS
    return not name.startswith(f"{series_of('train')}/")
