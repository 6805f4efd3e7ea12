"""Evaluation and prediction."""

from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, ClassVar, TypeVar

from eventbus import events as ev
from eventbus._capture.compiler import never_compiled
from eventbus._capture.deferred import Value, read
from eventbus._capture.means import Means
from eventbus._run.collectives import over_all_ranks, require_group
from eventbus._run.reporter import Reporter, Task
from eventbus.adapters._arguments import count_argument, length_of, merged, weight_of

_T = TypeVar("_T")
_P = TypeVar("_P", bound="_Pass")


_EVENTS: dict[Task, tuple[type[ev.Event], ...]] = {
    "evaluate": (ev.EvalStart, ev.EvalStep, ev.EvalEnd),
    "predict": (ev.PredictStart, ev.PredictStep, ev.PredictEnd),
}


class Progress:
    """Reports a pass over one split, from the moment that it is made."""

    def __init__(self, reporter: Reporter, task: Task, split: str, total: int | None) -> None:
        self.reporter, self.task, self.split, self.total = reporter, task, split, total
        self.batches = 0
        self._start_time = reporter.clock()
        reporter.work.cancel_wait()
        start, self._step, self._end = _EVENTS[task]
        self._emit(start)

    def advance(self, batches: int = 1) -> None:
        self.batches += batches
        self._emit(self._step)

    def end(self, metrics: dict[str, Value]) -> None:
        self._emit(self._end, metrics=metrics, seconds=max(0.0, self.reporter.clock() - self._start_time))

    def _emit(self, kind: type[ev.Event], **fields: Any) -> None:
        self.reporter.emit(kind, split=self.split, batches=self.batches, total_batches=self.total, **fields)


class _Pass:
    _TASK: ClassVar[Task]

    def __init__(self, reporter: Reporter, split: str, reduce: bool) -> None:
        if not isinstance(split, str):
            raise TypeError(f'the split is a name such as "val", not {type(split).__name__}')
        self._reduces = reduce and reporter.world_size > 1
        if self._reduces:
            require_group("reduce=True")
        self._reporter = reporter
        self._split = split
        self._progress: Progress | None = None
        self._means = Means()
        self._whole_set: dict[str, Value] = {}
        self._iterated = False

    def batches(self, batches: Iterable[_T], *, total: int | None = None) -> Iterator[_T]:
        """Yield the batches and report progress through them."""
        progress = self._require_open()
        count = length_of(batches) if total is None else count_argument("total", total)
        progress.total, self._iterated = None if count is None else progress.batches + count, True
        return self._iterate(batches, progress)

    def _iterate(self, batches: Iterable[_T], progress: Progress) -> Iterator[_T]:
        for batch in batches:
            progress.batches += 1  # first, so that a batch followed by `break` counts
            yield batch
            progress.advance(0)

    @never_compiled
    def add(self, metrics: Mapping[str, Any] | None = None, /, *, weight: Any = 1.0, **named: Any) -> None:
        """Average one batch's metrics into the result. `weight` is usually the batch's size."""
        progress = self._require_open()
        self._means.add(self._reporter.read(merged(metrics, named)), weight_of(weight, self._reporter))
        if not self._iterated:
            progress.advance()

    def set(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record a metric of the whole set, such as F1."""
        self._require_open()
        self._whole_set.update(self._reporter.read(merged(metrics, named)))

    @property
    def metrics(self) -> dict[str, float]:
        """The result so far. Unlike every other call, this waits for the device."""
        values = self._means.metrics(self._whole_set)
        for value in values.values():
            if not isinstance(value, float):
                value.wait()
        return {name: read(value) for name, value in values.items()}

    def _require_open(self) -> Progress:
        if self._progress is None:
            name = type(self).__name__.lower()
            raise RuntimeError(f"this {name} is not open; make the call inside `with run.{name}(...)`")
        return self._progress

    def __enter__(self: _P) -> _P:
        self._means, self._whole_set = Means(), {}
        self._progress = Progress(self._reporter, self._TASK, self._split, None)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        progress, self._progress = self._require_open(), None
        if self._reduces and error is None:
            self._means = over_all_ranks(self._means)
        # The mean of half an evaluation is no result, and must not become the best.
        progress.end(self._means.metrics(self._whole_set) if error is None else {})


class Evaluation(_Pass):
    """One pass over a split, from `run.evaluation()`. Its result is reported when the block ends."""

    _TASK = "evaluate"


class Prediction(_Pass):
    """One prediction pass, from `run.prediction()`."""

    _TASK = "predict"
