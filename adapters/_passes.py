"""Evaluation and prediction in a plain loop."""

from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, ClassVar, TypeVar

from eventbus import events as ev
from eventbus._capture.compiler import never_compiled
from eventbus._capture.deferred import Value, read
from eventbus._capture.means import Means
from eventbus._reporter import Reporter
from eventbus.adapters._arguments import count_argument, length_of, merged, weight_of

_T = TypeVar("_T")
_P = TypeVar("_P", bound="_Pass")


class _Pass:
    _EVENTS: ClassVar[tuple[type[ev.Event], type[ev.Event], type[ev.Event]]]

    def __init__(self, reporter: Reporter, split: str) -> None:
        if not isinstance(split, str):
            raise TypeError(f'the split is a name such as "val", not {type(split).__name__}')
        self._reporter = reporter
        self._split = split
        self._start_time: float | None = None
        self._means = Means()
        self._whole_set: dict[str, Value] = {}
        self._batches = 0
        self._total: int | None = None
        self._iterated = False

    def batches(self, batches: Iterable[_T], *, total: int | None = None) -> Iterator[_T]:
        """Yield the batches and report progress through them."""
        self._require_open()
        count = length_of(batches) if total is None else count_argument("total", total)
        self._total, self._iterated = None if count is None else self._batches + count, True
        return self._iterate(batches)

    def _iterate(self, batches: Iterable[_T]) -> Iterator[_T]:
        for batch in batches:
            self._batches += 1  # first, so that a batch followed by `break` counts
            yield batch
            self._emit(self._EVENTS[1])

    @never_compiled
    def add(self, metrics: Mapping[str, Any] | None = None, /, *, weight: Any = 1.0, **named: Any) -> None:
        """Average one batch's metrics into the result. `weight` is usually the batch's size."""
        self._require_open()
        self._means.add(self._reporter.read(merged(metrics, named)), weight_of(weight, self._reporter))
        if not self._iterated:
            self._batches += 1
            self._emit(self._EVENTS[1])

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

    def _require_open(self) -> None:
        if self._start_time is None:
            name = type(self).__name__.lower()
            raise RuntimeError(f"this {name} is not open; make the call inside `with run.{name}(...)`")

    def _emit(self, kind: type[ev.Event], **fields: Any) -> None:
        self._reporter.emit(kind, split=self._split, batches=self._batches, total_batches=self._total, **fields)

    def __enter__(self: _P) -> _P:
        self._means, self._whole_set, self._batches, self._total = Means(), {}, 0, None
        self._start_time = self._reporter.clock()
        self._emit(self._EVENTS[0])
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        seconds = max(0.0, self._reporter.clock() - (self._start_time or 0.0))
        self._start_time = None
        # The mean of half an evaluation is no result, and must not become the best.
        metrics = self._means.metrics(self._whole_set) if error is None else {}
        self._emit(self._EVENTS[2], metrics=metrics, seconds=seconds)


class Evaluation(_Pass):
    """One pass over a split, from `run.evaluation()`. Its result is reported when the block ends."""

    _EVENTS = (ev.EvalStart, ev.EvalStep, ev.EvalEnd)


class Prediction(_Pass):
    """One prediction pass, from `run.prediction()`."""

    _EVENTS = (ev.PredictStart, ev.PredictStep, ev.PredictEnd)
