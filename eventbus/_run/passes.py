"""One evaluation or prediction over one split."""

from collections.abc import Mapping
from typing import Any, Literal

from eventbus import events as ev
from eventbus._capture.deferred import Captured, awaited, merged
from eventbus._capture.means import Means
from eventbus._monitor.tally import CUT_SHORT
from eventbus._run.collectives import over_all_ranks
from eventbus._run.sender import Sender
from eventbus._run.weights import Weighed, as_metrics
from eventbus._state.rows import WEIGHT_OF

PassTask = Literal["evaluate", "predict"]

_EVENTS: dict[PassTask, tuple[type[ev.Event], ...]] = {
    "evaluate": (ev.EvalStart, ev.EvalStep, ev.EvalEnd),
    "predict": (ev.PredictStart, ev.PredictStep, ev.PredictEnd),
}


class Pass:
    """An evaluation or prediction that is under way, as `Session.begin_pass` returns it.

    `batches` counts those done, and `total` is how many there will be, or None. An adapter may set both.
    """

    def __init__(self, sender: Sender, task: PassTask, split: str, total: int | None, reduces: bool) -> None:
        self.task, self.split, self.total = task, split, total
        self.batches = 0
        self._sender, self._reduces = sender, reduces
        self._means = Means()
        self._whole_set: list[Captured] = []
        self._start_time = sender.clock()
        start, self._step, self._end = _EVENTS[task]
        self._emit(start)

    def advance(self, batches: int = 1) -> None:
        self.batches += batches
        self._sender.devices.count_batch()
        self._emit(self._step)

    def add(self, metrics: Mapping[str, Any], weight: Any = 1.0) -> None:
        """Average one batch's metrics into the result."""
        self._sender.add_to(self._means, metrics, weight)

    def set(self, metrics: Mapping[str, Any], weights: Mapping[str, Any] | None = None) -> None:
        """Record metrics of the whole split. They replace means of the same name. `weights` is as in `Session.log`."""
        self._whole_set.append(self._sender.read(self._sender.with_weights(metrics, weights), self.split))

    def result(self) -> dict[str, float]:
        """The metrics so far. This waits for the device."""
        metrics = awaited(merged(self._means.captured(), *self._whole_set))
        return {name: value for name, value in metrics.items() if not name.startswith(WEIGHT_OF)}

    def end(self, *, is_complete: bool = True) -> None:
        """Report the result. An incomplete pass reports no metrics, so that it cannot become the best."""
        if self._reduces and is_complete:
            self._means = over_all_ranks(self._means)
        seconds = max(0.0, self._sender.clock() - self._start_time)
        self._emit(self._end, metrics=self._metrics(is_complete=is_complete), seconds=seconds)

    def _metrics(self, *, is_complete: bool) -> Captured:
        if not is_complete:
            return {CUT_SHORT: 1.0} if self._sender.has_peers else {}
        means = self._means.captured()
        if self._reduces:
            means = merged(means, as_metrics(dict.fromkeys(self._means.totals, "whole")))
        elif self._sender.has_peers:
            means = Weighed(self._means).read() if isinstance(means, dict) else Weighed(self._means)
        return merged(means, *self._whole_set)

    def _emit(self, kind: type[ev.Event], **fields: Any) -> None:
        self._sender.emit(kind, split=self.split, batches=self.batches, total_batches=self.total, **fields)
