"""The adapter for a loop that you write yourself. It needs no framework."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, TypeVar, get_args

from eventbus import events as ev
from eventbus._capture.compiler import exempt_from_compiler, never_compiled
from eventbus._capture.means import Means
from eventbus._capture.pictures import LAYOUTS, build_image, capture_images
from eventbus._capture.values import reason_for
from eventbus._delivery.bus import Bus
from eventbus._delivery.registry import Sinks
from eventbus._monitor.options import Alerts
from eventbus._run.options import RunOptions
from eventbus._run.reporter import Reporter
from eventbus.adapters._arguments import count_argument, length_of, merged, weight_of
from eventbus.adapters._passes import Evaluation, Prediction

__all__ = ["Evaluation", "Prediction", "Run", "track"]

_T = TypeVar("_T")


def track(
    name: str | None = None,
    *,
    sinks: Sinks = None,
    bus: Bus | None = None,
    total_steps: int | None = None,
    start_step: int = 0,
    model: object = None,
    config: object = None,
    monitor: str | None = None,
    mode: Literal["min", "max"] = "min",
    rank: int | None = None,
    alerts: Alerts = True,
    system: bool | float = True,
    sync_stop: bool = False,
) -> "Run":
    """Start a run. Use it in a `with` block, or end it with `finish()`.

        with eventbus.track("digits", sinks=["auto", "tensorboard"], model=model) as run:
            for epoch in run.epochs(10):
                for x, y in run.batches(loader):
                    run.step(loss=train_on(x, y))

    `start_step` is the number of steps already done, when resuming. `monitor` and `mode` say what
    "best" means, as in `monitor="val/accuracy", mode="max"`. A `bus` passed in stays open.

    `alerts` tunes or adds rules, and `system` is the time between samples of system figures; False
    turns either off. With `sync_stop`, all ranks vote at each step on whether to stop.
    """
    reporter = Reporter(
        RunOptions(
            name=name,
            sinks=sinks,
            bus=bus,
            monitor=monitor,
            mode=mode,
            rank=rank,
            alerts=alerts,
            system=system,
            sync_stop=sync_stop,
        ),
        start_step=count_argument("start_step", start_step),
        total_steps=None if total_steps is None else count_argument("total_steps", total_steps),
        model=model,
        config=config,
    )
    return Run(reporter)


class Run:
    """A run in progress, as `track` returns it.

    Calls that take metrics take a mapping, keywords or both. None of them waits for a device or
    for a sink. The keyword `weight` is reserved; a mapping's keys are always metrics.
    """

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._added = Means()
        self._total_is_given = reporter.totals.steps is not None
        self._epochs_after_this: int | None = 0
        self._handled_at_start = sys.exc_info()[1]
        exempt_from_compiler()

    @property
    def bus(self) -> Bus:
        return self._reporter.bus

    def epochs(self, epochs: int | Iterable[int], *, start: int = 0) -> Iterator[int]:
        """Yield 0 to `epochs - 1`, or the items of a range, and report each as an epoch.

        `start` is how many to skip, because an earlier attempt finished them.
        """
        numbers = epochs if isinstance(epochs, Iterable) else range(count_argument("epochs", epochs))
        return self._epochs(numbers, count_argument("start", start))

    def _epochs(self, numbers: Iterable[int], start: int) -> Iterator[int]:
        reporter, count = self._reporter, length_of(numbers)
        # range(3, 10) is a resume, and range(1, 11) counts from 1.
        counted = reporter.epoch or 0
        if isinstance(numbers, range) and not start and (numbers.start > 1 or reporter.step > 0):
            counted = max(counted, numbers.start)
        try:
            for position, number in enumerate(numbers, 1):
                if position <= start:
                    continue
                self._epochs_after_this = None if count is None else count - position
                total = None if count is None else counted + count
                reporter.revise_totals(epochs=total, steps_before_epoch=reporter.step)
                reporter.start_epoch(counted + position)
                yield number
                reporter.end_epoch()
        finally:
            self._epochs_after_this = 0
            reporter.leave_epoch()

    def batches(self, batches: Iterable[_T], *, total: int | None = None, accumulate: int = 1) -> Iterator[_T]:
        """Yield the batches, and learn the run's length from them.

        `total` is their number if `len` cannot tell, and `accumulate` how many make one step.
        """
        count = length_of(batches) if total is None else count_argument("total", total)
        return self._batches(batches, count, count_argument("accumulate", accumulate, least=1))

    def _batches(self, batches: Iterable[_T], count: int | None, accumulate: int) -> Iterator[_T]:
        reporter, first_step = self._reporter, self._reporter.step
        if count is not None:
            self._expect(math.ceil(count / accumulate), first_step)
        work = reporter.work
        work.begin_wait()
        for batch in batches:
            work.end_wait()
            yield batch
            work.begin_wait()
        if reporter.step > first_step and reporter.epoch is not None:  # now the length is a fact
            self._expect(reporter.step - first_step, first_step, only_if_unknown=True)

    def _expect(self, steps: int, first_step: int, *, only_if_unknown: bool = False) -> None:
        reporter = self._reporter
        if only_if_unknown and reporter.totals.epoch_steps is not None:
            return
        if reporter.epoch is not None:
            reporter.revise_totals(epoch_steps=steps)
        if not self._total_is_given and self._epochs_after_this is not None:
            reporter.total_is_guessed = reporter.epoch is None  # more passes may follow
            reporter.revise_totals(steps=first_step + steps * (1 + self._epochs_after_this))

    @never_compiled
    def step(self, metrics: Mapping[str, Any] | None = None, /, *, weight: Any = None, **named: Any) -> None:
        """Count one update, and record its metrics together with the means of those added for it.

        With a `weight`, the metrics join those means as a last micro-batch instead.
        """
        read = self._reporter.read
        values = read.in_place(named) if metrics is None else read(merged(metrics, named))
        if weight is not None:
            self._added.add(values, weight_of(weight, self._reporter))
            values = {}
        if self._added:
            values, self._added = self._added.metrics(values), Means()
        self._reporter.advance(values)

    @never_compiled
    def add(self, metrics: Mapping[str, Any] | None = None, /, *, weight: Any = 1.0, **named: Any) -> None:
        """Average a micro-batch's metrics into the next step."""
        self._added.add(self._reporter.read(merged(metrics, named)), weight_of(weight, self._reporter))

    @never_compiled
    def log(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record metrics without advancing the step."""
        self._reporter.log(self._reporter.read(merged(metrics, named)))

    @never_compiled
    def count(self, *, samples: Any = None, tokens: Any = None) -> None:
        """Add to the work that this rank has done, for samples and tokens a second."""
        counts = {name: count for name, count in (("samples", samples), ("tokens", tokens)) if count is not None}
        self._reporter.work.count(self._reporter.read(counts))

    def evaluation(self, split: str = "val", *, reduce: bool = False) -> Evaluation:
        """Report an evaluation, as a `with` block. With `reduce`, its end is a collective that averages all ranks."""
        return Evaluation(self._reporter, split, reduce)

    def prediction(self, split: str = "predict", *, reduce: bool = False) -> Prediction:
        """Report a prediction pass, in the same way."""
        return Prediction(self._reporter, split, reduce)

    def evaluated(self, split: str, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Report an evaluation that has already finished."""
        if not isinstance(split, str):
            raise TypeError('evaluated takes the split first, as in run.evaluated("val", loss=0.3)')
        self._reporter.emit(ev.EvalEnd, split=split, metrics=self._reporter.read(merged(metrics, named)))

    def sample(self, input: object, output: object, expected: object = None) -> None:
        """Show what the model made of one example."""
        texts = {"input": _as_text(input), "output": _as_text(output)}
        self._reporter.emit(ev.Sample, **texts, expected=None if expected is None else _as_text(expected))

    def image(
        self, name: str, images: Any, *, layout: str | None = None, value_range: tuple[float, float] | None = None
    ) -> None:
        """Record an image, or a batch as `name/0`, `name/1` and so on.

        `layout` names the axes, as in "CHW" or "NHWC", and `value_range` the values of black and white.
        """
        if layout is not None and layout not in LAYOUTS:
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
        if value_range is not None and not -math.inf < value_range[0] < value_range[1] < math.inf:
            raise ValueError(f"value_range must be (low, high) with low below high, not {value_range!r}")
        try:
            for fields in capture_images(str(name), images, layout):
                self._reporter.emit(build_image, **fields, value_range=value_range)
        except Exception as error:
            self._reporter.warn(("image", name), f"images of {name!r} are skipped, because {reason_for(error)}")

    def matrix(self, name: str, values: Any, cluster: bool = True) -> None:
        """Record a matrix. With `cluster`, views put related rows and columns side by side."""
        self._reporter.hold_matrix(str(name), values, bool(cluster))
        self._reporter.emit_matrices()

    def checkpoint_saved(self, path: str | os.PathLike[str]) -> None:
        self._reporter.emit(ev.Checkpoint, path=os.fspath(path))

    def message(self, text: str, level: ev.Level = "info") -> None:
        """Add a line to the run's record."""
        self._reporter.emit(ev.Message, text=str(text), level=_checked_level(level))

    def alert(self, text: str, level: ev.Level = "warning", *, rule: str = "user") -> None:
        """Raise an alert, which every sink shows."""
        self._reporter.emit(ev.Alert, text=str(text), level=_checked_level(level), rule=str(rule))

    def request_stop(self) -> None:
        """Ask the loop to stop, from any thread. The loop finds out by reading `should_stop`."""
        self._reporter.stop.request()

    @property
    def should_stop(self) -> bool:
        return self._reporter.stop.heed()

    def finish(self, status: ev.Status | None = None, error: BaseException | None = None) -> None:
        """End the run and wait, up to the bus's deadline, for the sinks. Later calls do nothing.

        With no arguments inside `finally` or `except`, the exception in flight gives the status.
        """
        if error is not None and not isinstance(error, BaseException):
            raise TypeError(f"error must be an exception, not {type(error).__name__}")
        if status is None and error is None and sys.exc_info()[1] is not self._handled_at_start:
            error = sys.exc_info()[1]
        self._finish(status, error)

    def _finish(self, status: ev.Status | None, error: BaseException | None) -> None:
        if self._added and self._reporter.is_open:  # micro-batches that no step followed
            self._reporter.emit(ev.Log, metrics=self._added.metrics({}))
        self._reporter.finish(status, error)

    def __enter__(self) -> "Run":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._finish(None, error)


def _as_text(value: Any) -> str:
    is_one_number = hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1
    return str(value.item() if is_one_number else value)


def _checked_level(level: ev.Level) -> ev.Level:
    if level not in get_args(ev.Level):
        raise ValueError(f"level must be one of {', '.join(get_args(ev.Level))}, not {level!r}")
    return level
