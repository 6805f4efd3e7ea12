"""Weighted means of values that may still be on a device."""

import math
import threading
from collections import deque
from collections.abc import Mapping

from eventbus._capture.deferred import Deferred, Value, is_ready, marked, read

# A value with no mailbox counts as ready but blocks when read, so recent ones are left alone.
_LEFT_UNREAD = 512


class Mean(Deferred[float]):
    """Folds values in as they arrive, so that a long evaluation holds few of them."""

    def __init__(self) -> None:
        self.total = 0.0
        self.weight = 0.0
        self._late: deque[tuple[Value, Value]] = deque()
        self._lock = threading.RLock()

    def add(self, value: Value, weight: Value) -> None:
        with self._lock:
            if isinstance(value, float) and isinstance(weight, float):
                self._fold(value, weight)
            else:
                self._late.append((value, weight))
                if len(self._late) > _LEFT_UNREAD:
                    self.fold_arrived(keep=_LEFT_UNREAD)

    def _fold(self, value: float, weight: float) -> None:
        if weight:  # the mean of an empty batch is NaN, and must not spoil the rest
            self.total += value * weight
            self.weight += weight

    def fold_arrived(self, keep: int = 0) -> None:
        with self._lock:
            while len(self._late) > keep and all(map(is_ready, self._late[0])):
                self._fold(*map(read, self._late.popleft()))

    def ready(self) -> bool:
        self.fold_arrived()
        return not self._late

    def read(self) -> float:
        self.fold_arrived()
        return self.total / self.weight if self.weight else math.nan

    def wait(self) -> None:
        for pair in tuple(self._late):
            for value in pair:
                if not isinstance(value, float):
                    value.wait()

    def value(self) -> Value:
        return self if self._late else self.read()


class Sum(Mean):
    def read(self) -> float:
        self.fold_arrived()
        return self.total


class Means(dict[str, Mean]):
    def add(self, metrics: Mapping[str, Value], weight: Value = 1.0) -> None:
        if weight == 0.0:
            return
        for name, value in metrics.items():
            if name not in self:
                self[name] = Mean()
            self[name].add(value, weight)

    def metrics(self, overrides: Mapping[str, Value]) -> dict[str, Value]:
        return marked({**{name: mean.value() for name, mean in self.items()}, **overrides})
