"""Turns events into the points of an experiment tracker."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._view.series import Tags

_VALUES_AT_ONCE = 1000
_PICTURES = (ev.Image, ev.Matrix, ev.Histogram)
KINDS = (ev.Step, ev.Log, ev.EvalEnd, ev.PredictEnd, ev.SystemStats, *_PICTURES)


class Point(NamedTuple):
    time: float
    step: int
    metrics: dict[str, float]
    picture: ev.Image | ev.Matrix | ev.Histogram | None = None


def point_of(event: Any, tags: Tags) -> Point:
    if isinstance(event, _PICTURES):
        return Point(event.time, event.step, {}, event)
    return Point(event.time, event.step, tags.metrics_of(event))


class Spacing:
    """Moves a metric's values at one step a millisecond apart. The same points always give the same times."""

    def __init__(self) -> None:
        self._step = -1
        self._milliseconds: dict[str, int] = {}

    def apply(self, point: Point) -> Point:
        if point.step != self._step:
            self._step, self._milliseconds = point.step, {}
        earliest = 1 + max((self._milliseconds.get(name, -1) for name in point.metrics), default=-1)
        milliseconds = max(earliest, round(point.time * 1000))
        self._milliseconds.update(dict.fromkeys(point.metrics, milliseconds))
        return point._replace(time=milliseconds / 1000)


def in_batches(points: Iterable[Point]) -> Iterator[list[Point]]:
    """A picture goes alone, since a batch that is tried again would store it twice."""
    batch: list[Point] = []
    values = 0
    for point in points:
        size = _VALUES_AT_ONCE if point.picture else max(1, len(point.metrics))
        if batch and values + size > _VALUES_AT_ONCE:
            yield batch
            batch, values = [], 0
        batch.append(point)
        values += size
    if batch:
        yield batch
