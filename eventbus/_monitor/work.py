"""Counts the samples, tokens and FLOPs that a rank has done, and gives its rates of work."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

from eventbus._capture.deferred import Captured
from eventbus._capture.means import Sums
from eventbus._monitor.gpu import peak_tflops
from eventbus._monitor.waits import Waits


class Work:
    def __init__(self, clock: Callable[[], float], waits: Waits, peak_tflops: float | None, gpus: int = 1) -> None:
        self._gpus = gpus
        self._clock, self._waits, self._peak_tflops = clock, waits, peak_tflops
        self._counts, self._estimates = Sums(), Sums()
        self._others: Callable[[], list[dict[str, float]]] = list
        self.ended_at = math.inf
        """Waiting for other ranks after this time must not lower the rates."""
        self._world_size = 1
        self._ranks: Counter[str] = Counter()
        """How many ranks have counted each kind of work."""
        self.start = self.mark()

    def include(self, others: Callable[[], list[dict[str, float]]], world_size: int) -> None:
        """Give the job's throughput. `others` returns the totals of each other rank."""
        self._others, self._world_size = others, world_size

    def own_totals(self) -> dict[str, float]:
        return {**self._estimates.so_far(), **self._counts.so_far()}

    def count(self, counts: Captured, *, is_estimate: bool) -> None:
        (self._estimates if is_estimate else self._counts).add(counts)

    def mark(self) -> dict[str, float]:
        """The time and the totals so far. Each total has the name of the rate that `rates` computes from it."""
        by_rank = [self.own_totals(), *self._others()]
        self._ranks = ranks = Counter(name for each in by_rank for name in each)
        counts = {name: sum(each.get(name, 0.0) for each in by_rank) for name in ranks}
        totals = {f"{name}_per_second": total for name, total in counts.items()}
        if (waited := self._waits.seconds) is not None:
            totals["data_wait_percent"] = 100 * waited
        return {"time": min(self._clock(), self.ended_at), **totals}

    def rates(self, earlier: Mapping[str, float], later: Mapping[str, float]) -> dict[str, float]:
        seconds = later["time"] - earlier["time"]
        found = {
            name: (later[name] - earlier.get(name, 0.0)) / seconds for name in later if name != "time" and seconds > 0
        }
        if "data_wait_percent" in found:  # a long wait is counted when it ends
            found["data_wait_percent"] = min(found["data_wait_percent"], 100.0)
        if "flops_per_second" in found:
            found["tflops_per_second"] = found.pop("flops_per_second") / 1e12
            if peak := self._peak_tflops or peak_tflops():
                found["mfu_percent"] = (
                    100 * found["tflops_per_second"] / (peak * self._gpus * max(1, self._ranks["flops"]))
                )
        if (fewest := min(self._ranks.values(), default=self._world_size)) < self._world_size:
            found["throughput_ranks"] = fewest
        return found
