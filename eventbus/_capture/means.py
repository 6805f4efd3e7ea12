"""Weighted means, and sums, of metrics that may still be on a device."""

import math
import threading
from collections import deque

from eventbus._capture.deferred import Captured, LateMetrics

WEIGHT = "the weight"
"""A weight that is on a device travels with its metrics, under this name."""

# On a device other than CUDA, a value can count as ready and still block when read. So `add` leaves this many of the
# newest values unread.
_LEFT_UNREAD = 512


class Means(LateMetrics):
    """Folds metrics in as they arrive, so that a long evaluation holds few of them."""

    def __init__(self) -> None:
        self.prefix = ""
        """For the names that `read` gives."""
        self.totals: dict[str, float] = {}
        self.weights: dict[str, float] = {}
        self._constants: dict[str, float] = {}
        """The metrics that have had one value only. Multiplying and dividing would round it."""
        self._late: deque[tuple[LateMetrics, float | None]] = deque()
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self.totals or self._late)

    def add(self, metrics: Captured, weight: float | None = 1.0) -> None:
        """Add one batch. If `weight` is None, the weight is taken from `metrics[WEIGHT]`."""
        with self._lock:
            if isinstance(metrics, dict):
                self._fold(metrics, weight)
            else:
                self._late.append((metrics, weight))
                self._fold_arrived(keep=_LEFT_UNREAD)

    def _fold(self, metrics: dict[str, float], weight: float | None) -> None:
        weight = metrics.pop(WEIGHT, 0.0) if weight is None else weight
        if 0 < weight < math.inf:  # the mean of an empty batch is NaN, and must not spoil the rest
            for name, value in metrics.items():
                if name not in self.totals:
                    self._constants[name] = value
                elif self._constants.get(name, value) != value:
                    del self._constants[name]
                self.totals[name] = self.totals.get(name, 0.0) + value * weight
                self.weights[name] = self.weights.get(name, 0.0) + weight

    def _fold_arrived(self, keep: int = 0) -> None:
        while len(self._late) > keep and self._late[0][0].ready():
            metrics, weight = self._late.popleft()
            self._fold(metrics.read(), weight)

    def missing(self) -> int:
        with self._lock:
            self._fold_arrived()
            return sum(max(1, metrics.missing()) for metrics, _ in self._late)

    def read(self) -> dict[str, float]:
        """The means. Empty while any batch is missing, since a partial mean could be mistaken for the full one."""
        with self._lock:
            if self.missing():
                return {}
            means = {name: total / self.weights[name] for name, total in self.totals.items()} | self._constants
            return {self.prefix + name: mean for name, mean in means.items()} if self.prefix else means

    def wait(self) -> None:
        for metrics, _ in tuple(self._late):
            metrics.wait()

    def captured(self) -> Captured:
        return self if self._late else self.read()


class Sums(Means):
    def read(self) -> dict[str, float]:
        return {} if self.missing() else self.so_far()

    def so_far(self) -> dict[str, float]:
        with self._lock:
            self._fold_arrived()
            return dict(self.totals)
