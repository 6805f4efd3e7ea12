"""Chooses which of a run's curves share a chart, and which charts come first."""

from collections.abc import Sequence
from typing import NamedTuple

from eventbus._state.history import Bucket
from eventbus._state.snapshot import RunState
from eventbus._view import ranking
from eventbus._view.series import series_of, without_train


class Line(NamedTuple):
    name: str
    buckets: Sequence[Bucket]
    is_evaluation: bool


def lines_of(state: RunState) -> list[Line]:
    """From the most important."""
    lines = {name: Line(name, buckets, False) for name, buckets in state.training_history.items()}
    for name, buckets in state.evaluated_history.items():
        lines[series_of(name)] = Line(series_of(name), buckets, True)
    return [lines[name] for name in ranking.ranked(lines, state)]


def charts_of(state: RunState) -> dict[str, list[Line]]:
    """By metric. An evaluation's curve goes with the training one of its name, and after it."""
    charts: dict[str, list[Line]] = {}
    for line in lines_of(state):
        charts.setdefault(line.name.partition("/")[2] if line.is_evaluation else without_train(line.name), []).append(
            line
        )
    return {name: sorted(lines, key=lambda line: line.is_evaluation) for name, lines in charts.items()}


def leading_charts(state: RunState) -> list[list[Line]]:
    """The most important chart. If that has only evaluations, also the top chart of per-step metrics."""
    drawable = [lines for lines in charts_of(state).values() if any(len(line.buckets) > 1 for line in lines)]
    moving = [lines for lines in drawable if not lines[0].is_evaluation]
    if moving and moving[0] is not drawable[0]:
        return [drawable[0], moving[0]]
    return drawable[:1]


def leading_lines(state: RunState) -> list[Line]:
    """The same for views that show one curve at a time."""
    lines = [line for line in lines_of(state) if len(line.buckets) >= (2 if line.is_evaluation else 1)]
    moving = [line for line in lines if not line.is_evaluation]
    if moving and moving[0] is not lines[0]:
        return [lines[0], moving[0]]
    return lines[:1]
