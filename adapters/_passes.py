"""Evaluation and prediction in a plain loop."""

from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, ClassVar, Literal, TypeVar

from eventbus import Session
from eventbus.adapters._arguments import count_argument, length_of, merged
from eventbus.extending import Pass, never_compiled

_T = TypeVar("_T")
_P = TypeVar("_P", bound="_PassBlock")


class _PassBlock:
    _TASK: ClassVar[Literal["evaluate", "predict"]]

    def __init__(self, session: Session, split: str, reduce: bool) -> None:
        if not isinstance(split, str):
            raise TypeError(f'the split is a name such as "val", not {type(split).__name__}')
        self._session, self._split, self._reduce = session, split, reduce
        self._pass: Pass | None = None
        self._is_open = self._iterated = False

    def batches(self, batches: Iterable[_T], *, total: int | None = None) -> Iterator[_T]:
        """Yield the batches and report progress through them."""
        progress = self._require_open()
        count = length_of(batches) if total is None else count_argument("total", total)
        progress.total = None if count is None else progress.batches + count
        self._iterated = True
        return self._iterate(batches, progress)

    def _iterate(self, batches: Iterable[_T], progress: Pass) -> Iterator[_T]:
        for batch in batches:
            progress.batches += 1  # first, so that a batch followed by `break` counts
            yield batch
            progress.advance(0)

    @never_compiled
    def add(self, metrics: Mapping[str, Any] | None = None, /, *, weight: Any = 1.0, **named: Any) -> None:
        """Average one batch's metrics into the result. `weight` is usually the batch's size."""
        progress = self._require_open()
        progress.add(merged(metrics, named), weight)
        if not self._iterated:
            progress.advance()

    def set(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record a metric of the whole set, such as F1."""
        self._require_open().set(merged(metrics, named))

    @property
    def metrics(self) -> dict[str, float]:
        """The result so far. Unlike every other call, this waits for the device."""
        return {} if self._pass is None else self._pass.result()

    def _require_open(self) -> Pass:
        if self._pass is None or not self._is_open:
            name = type(self).__name__.lower()
            raise RuntimeError(f"this {name} is not open; make the call inside `with run.{name}(...)`")
        return self._pass

    def __enter__(self: _P) -> _P:
        self._pass, self._is_open = self._session.begin_pass(self._TASK, self._split, reduce=self._reduce), True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        progress, self._is_open = self._require_open(), False
        progress.end(is_complete=error is None)


class Evaluation(_PassBlock):
    """One pass over a split, from `run.evaluation()`. Its result is reported when the block ends."""

    _TASK = "evaluate"


class Prediction(_PassBlock):
    """One prediction pass, from `run.prediction()`."""

    _TASK = "predict"
