"""Counts that the training thread keeps: time spent waiting for data, and samples or tokens."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from eventbus._capture.deferred import Value
from eventbus._capture.means import Sum


class Work:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._counts: defaultdict[str, Sum] = defaultdict(Sum)
        self._waited: float | None = None
        self._waiting_since: float | None = None
        self.start = self.mark()

    def begin_wait(self) -> None:
        self._waiting_since = self._clock()

    def cancel_wait(self) -> None:
        """The trainer has turned to something else."""
        self._waiting_since = None

    def end_wait(self) -> None:
        if self._waiting_since is not None:
            self._waited = (self._waited or 0.0) + self._clock() - self._waiting_since
            self._waiting_since = None

    def count(self, counts: Mapping[str, Value]) -> None:
        for name, count in counts.items():
            self._counts[name].add(count, 1.0)

    def mark(self) -> dict[str, float]:
        """The totals so far, named for the rates that they give."""
        totals = {f"{name}_per_second": total.read() for name, total in tuple(self._counts.items())}
        if self._waited is not None:
            totals["data_wait_percent"] = 100 * self._waited
        return {"time": self._clock(), **totals}


def rates(earlier: Mapping[str, float], later: Mapping[str, float]) -> dict[str, float]:
    seconds = later["time"] - earlier["time"]
    found = {name: (later[name] - earlier.get(name, 0.0)) / seconds for name in later if name != "time" and seconds > 0}
    if "data_wait_percent" in found:  # a long wait is counted when it ends
        found["data_wait_percent"] = min(found["data_wait_percent"], 100.0)
    return found
