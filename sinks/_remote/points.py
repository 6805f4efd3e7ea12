"""The points that an experiment tracker has yet to get, in order and in bounded memory."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._view.series import Tags
from eventbus.extending import Rows

MOST_BYTES = 64 * 2**20
_VALUES_AT_ONCE = 1000
_WITH_METRICS = (ev.Step, ev.Log, ev.EvalEnd, ev.PredictEnd, ev.SystemStats)
_PICTURES = (ev.Image, ev.Matrix, ev.Histogram)
KINDS = (*_WITH_METRICS, *_PICTURES)


class Point(NamedTuple):
    time: float
    step: int
    metrics: dict[str, float]
    picture: ev.Image | ev.Matrix | ev.Histogram | None = None


class _Item(NamedTuple):
    content: Any
    position: int
    """How many of the attempt's events of these kinds came before it."""
    size: int


class Points:
    """The tracker keeps `delivered` with the run. A replay starts from there, and so sends nothing twice."""

    def __init__(self) -> None:
        self.size = self.dropped = 0
        self.delivered = 0
        """How many events the tracker has, counted up to the first that it lacks."""
        self._items: deque[_Item] = deque()
        self._ready: deque[tuple[int, Point]] = deque()
        self._added = 0
        self._tags = Tags()

    def __bool__(self) -> bool:
        return bool(self._items or self._ready)

    @property
    def has_a_whole_batch(self) -> bool:
        return bool(self._ready) or self.size > 100 * _VALUES_AT_ONCE

    def add(self, events: Iterable[ev.Event | Rows]) -> None:
        for each in events:
            if isinstance(each, (Rows, *KINDS)):
                self._items.append(item := _Item(each, self._added, _size_of(each)))
                self._added, self.size = self._added + _count_of(each), self.size + item.size
        while self.size > MOST_BYTES and len(self._items) > 1:
            self.dropped += _count_of(self._take_item().content)

    def next_batch(self) -> tuple[list[Point], int]:
        """The next points, and what `delivered` will be after them. They stay until `forget` is called."""
        batch: list[Point] = []
        values, delivered = 0, self.delivered
        while values < _VALUES_AT_ONCE and (len(batch) < len(self._ready) or self._items):
            if len(batch) == len(self._ready):
                self._unpack(self._take_item())
                continue
            position, point = self._ready[len(batch)]
            size = _VALUES_AT_ONCE // 4 if point.picture else max(1, len(point.metrics))
            if batch and values + size > _VALUES_AT_ONCE:
                break
            batch.append(point)
            values, delivered = values + size, delivered + (position == delivered)
        return batch, delivered

    def forget(self, count: int, delivered: int) -> None:
        self.delivered = delivered
        for _ in range(count):
            self._ready.popleft()

    def _take_item(self) -> _Item:
        self.size -= self._items[0].size
        return self._items.popleft()

    def _unpack(self, item: _Item) -> None:
        events = item.content.events() if isinstance(item.content, Rows) else [item.content]
        points = enumerate(map(self._point, events), item.position)
        self._ready.extend((position, point) for position, point in points if position >= self.delivered)

    def _point(self, event: Any) -> Point:
        if type(event) in _PICTURES:
            return Point(event.time, event.step, {}, event)
        return Point(event.time, event.step, self._tags.metrics_of(event))


def _count_of(item: ev.Event | Rows) -> int:
    return len(item) if isinstance(item, Rows) else 1


def _size_of(item: ev.Event | Rows) -> int:
    if isinstance(item, Rows):
        return sum(len(table.data) for table in item.tables()) + 60 * len(item)
    if isinstance(item, ev.Matrix):
        return 32 * sum(map(len, item.values))
    return 1000 + len(getattr(item, "png", b"")) + 100 * len(getattr(item, "metrics", ()))
