"""The adapter for a loop that you write yourself. It needs no framework."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, TypeVar, get_args

from eventbus import Bus, Session
from eventbus import events as ev
from eventbus.adapters._arguments import count_argument, length_of, merged, options_among
from eventbus.adapters._passes import Evaluation, Prediction
from eventbus.extending import Alerts, Folder, Sinks, WarnOnce, never_compiled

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
    mode: Literal["min", "max"] | None = None,
    rank: int | None = None,
    alerts: Alerts = True,
    system: bool | float = True,
    sync_stop: bool = False,
    id: str | int | None = None,
    group: str | None = None,
    tags: Iterable[str] = (),
    show: Iterable[str] = (),
    layers: bool | int = False,
    peak_tflops: float | None = None,
    folder: Folder = None,
    output: bool = True,
) -> "Run":
    """Start a run. Use it in a `with` block, or end it with `finish()`.

        with eventbus.track("digits", sinks=["auto", "tensorboard"], model=model) as run:
            for epoch in run.epochs(10):
                for x, y in run.batches(loader):
                    run.step(loss=train_on(x, y))

    To resume a run, pass its `id` and, as `start_step`, the number of steps already done. `monitor` and `mode` say
    what "best" means, as in `monitor="val/accuracy", mode="max"`. A `bus` passed in stays open. The run is recorded in
    `folder`, which is EVENTBUS_DIR or `runs` by default; False records nothing. What Python prints is kept there
    too, unless `output` is False.

    `group` and `tags` label the run, and `show` names the metrics that views put first. `alerts` tunes or adds
    rules, and `system` is the time between samples of system figures; False turns either off. `layers` is the number
    of steps between measurements of each of `model`'s parameters. `sync_stop` has no effect.
    """
    options = options_among(locals())
    start_step = count_argument("start_step", start_step)
    total_steps = None if total_steps is None else count_argument("total_steps", total_steps)
    return Run(Session(options, start_step=start_step, total_steps=total_steps, model=model))


class Run:
    """A run in progress, as `track` returns it.

    Calls that take metrics take a mapping, keywords or both. None of them waits for a device or
    for a sink. The keyword `weight` is reserved; a mapping's keys are always metrics.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._total_is_given = session.totals.steps is not None
        self._epochs_after_this: int | None = 0
        self._handled_at_start = sys.exc_info()[1]
        self._warn = WarnOnce()

    @property
    def bus(self) -> Bus:
        return self._session.bus

    @property
    def id(self) -> str:
        """Keep it in your checkpoints, and pass it to `track` when you resume."""
        return str(self._session.start.id)

    def update_config(self, config: object) -> None:
        """Add settings or replace some, as `dict.update` does. It takes whatever `config=` takes."""
        self._session.update_config(config)

    def epochs(self, epochs: int | Iterable[int], *, start: int = 0) -> Iterator[int]:
        """Yield 0 to `epochs - 1`, or the items of a range, and report each as an epoch.

        `start` is how many to skip, because an earlier attempt finished them.
        """
        numbers = epochs if isinstance(epochs, Iterable) else range(count_argument("epochs", epochs))
        start = count_argument("start", start)
        if start and not self._session.step:
            self._warn("start", "epochs are skipped, but steps count from 0; to resume a run, pass start_step= too")
        return self._epochs(numbers, start)

    def _epochs(self, numbers: Iterable[int], start: int) -> Iterator[int]:
        session, count = self._session, length_of(numbers)
        # range(3, 10) is a resume, and range(1, 11) counts from 1.
        counted = session.epoch or 0
        if isinstance(numbers, range) and not start and (numbers.start > 1 or session.step > 0):
            counted = max(counted, numbers.start)
        try:
            for position, number in enumerate(numbers, 1):
                if position <= start:
                    continue
                self._epochs_after_this = None if count is None else count - position
                total = None if count is None else counted + count
                session.revise_totals(epochs=total, steps_before_epoch=session.step)
                session.start_epoch(counted + position)
                yield number
                session.end_epoch()
        finally:
            self._epochs_after_this = 0
            session.end_epoch(unless_failing=True)

    def batches(self, batches: Iterable[_T], *, total: int | None = None, accumulate: int = 1) -> Iterator[_T]:
        """Yield the batches, and learn the run's length from them.

        `total` is their number if `len` cannot tell, and `accumulate` how many make one step.
        """
        count = length_of(batches) if total is None else count_argument("total", total)
        return self._batches(batches, count, count_argument("accumulate", accumulate, least=1))

    def _batches(self, batches: Iterable[_T], count: int | None, accumulate: int) -> Iterator[_T]:
        session, first_step = self._session, self._session.step
        if count is not None:
            self._expect(math.ceil(count / accumulate), first_step)
        session.begin_wait()
        for batch in batches:
            session.end_wait()
            yield batch
            session.begin_wait()
        session.end_wait(counts=False)
        if count is None and session.step > first_step and session.epoch is not None:
            self._expect(session.step - first_step, first_step, is_guess=True)  # the next epochs may be as long

    def _expect(self, steps: int, first_step: int, *, is_guess: bool = False) -> None:
        session = self._session
        if session.epoch is not None:
            session.revise_totals(epoch_steps=steps)
        if not self._total_is_given and self._epochs_after_this is not None:
            total = first_step + steps * (1 + self._epochs_after_this)
            # Outside epochs, more passes may follow.
            session.revise_totals(
                steps=total, is_guess=session.epoch is None or (is_guess and self._epochs_after_this > 0)
            )

    @never_compiled
    def step(self, metrics: Mapping[str, Any] | None = None, /, *, weight: Any = None, **named: Any) -> None:
        """Count one update, and record its metrics together with the means of those added for it.

        With a `weight`, the metrics join those means as a last micro-batch instead.
        """
        if "step" in named:
            self._warn_of_step()
        if weight is not None:
            self._session.add(merged(metrics, named), weight)
            self._session.advance({})
        elif metrics is None:
            self._session.advance(named)
        elif type(metrics) is dict and not named:
            self._session.advance(metrics)
        else:
            self._session.advance(merged(metrics, named))

    @never_compiled
    def add(self, metrics: Mapping[str, Any] | None = None, /, *, weight: Any = 1.0, **named: Any) -> None:
        """Average a micro-batch's metrics into the next step."""
        self._session.add(merged(metrics, named), weight)

    @never_compiled
    def log(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record metrics without advancing the step."""
        if "step" in named:
            self._warn_of_step()
        self._session.log(merged(metrics, named))

    def _warn_of_step(self) -> None:
        self._warn("step", "step= is recorded as a metric here; to record at a step, use run.record(metrics, step=...)")

    @never_compiled
    def record(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Record metrics at a step, by default the next, as `wandb.log` does.

            run.record({"train/loss": loss, "val/loss": val_loss}, step=100)

        A later step moves the run forward to it, and an earlier one gets the metrics added. The split `train` is
        dropped from a name, and names such as `val/loss`, `val_loss` and `Loss/test` make evaluations.
        """
        self._session.record(merged(metrics, {}), None if step is None else count_argument("step", step))

    @never_compiled
    def count(self, *, samples: Any = None, tokens: Any = None, flops: Any = None) -> None:
        """Add to the work that this rank has done. That gives samples, tokens and TFLOPs a second."""
        self._session.count(samples=samples, tokens=tokens, flops=flops)

    def evaluation(self, split: str = "val", *, reduce: bool = False) -> Evaluation:
        """Report an evaluation, as a `with` block. With `reduce`, its end is a collective that averages all ranks."""
        return Evaluation(self._session, split, reduce)

    def prediction(self, split: str = "predict", *, reduce: bool = False) -> Prediction:
        """Report a prediction pass, as a `with` block like `evaluation`."""
        return Prediction(self._session, split, reduce)

    def evaluated(self, split: str, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Report an evaluation that has already finished."""
        if not isinstance(split, str):
            raise TypeError('evaluated takes the split first, as in run.evaluated("val", loss=0.3)')
        self._session.emit(ev.EvalEnd, split=split, metrics=merged(metrics, named))

    def sample(self, input: object, output: object, expected: object = None) -> None:
        """Show what the model made of one example."""
        texts = {"input": _as_text(input), "output": _as_text(output)}
        self._session.emit(ev.Sample, **texts, expected=None if expected is None else _as_text(expected))

    def image(
        self,
        name: str,
        images: Any,
        *,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
        grid: bool = False,
    ) -> None:
        """Record an image, or a batch as `name/0`, `name/1` and so on. With `grid`, a batch is one picture.

        `layout` names the axes, as in "CHW" or "NHWC", and `value_range` the values of black and white.
        """
        self._session.image(str(name), images, layout=layout, value_range=value_range, grid=grid)

    def matrix(self, name: str, values: Any, cluster: bool = True) -> None:
        """Record a matrix. With `cluster`, views put related rows and columns side by side."""
        self._session.matrix(str(name), values, bool(cluster))

    @never_compiled
    def histogram(self, name: str, values: Any) -> None:
        """Record how the values of a tensor or array are spread. They are binned on their device."""
        self._session.histogram(str(name), values)

    def begin_checkpoint(self) -> None:
        """Call it just before you save, so that the run's account has the time until `checkpoint_saved`."""
        self._session.begin_checkpoint()

    def checkpoint_saved(self, path: str | os.PathLike[str]) -> None:
        """Report a checkpoint. This waits up to half a second for the files, so that a kill now leaves no hole.

        Before that, rank 0 waits up to 4 s for values that other ranks are about to deliver.
        """
        self._session.checkpoint_saved(path)

    def message(self, text: str, level: ev.Level = "info") -> None:
        """Add a line to the run's record."""
        self._session.emit(ev.Message, text=str(text), level=_checked_level(level))

    def alert(self, text: str, level: ev.Level = "warning", *, rule: str = "user") -> None:
        """Raise an alert, which every sink shows."""
        self._session.emit(ev.Alert, text=str(text), level=_checked_level(level), rule=str(rule))

    def request_stop(self) -> None:
        """Ask the loop to stop, from any thread. The loop finds out by reading `should_stop`, on every rank."""
        self._session.request_stop()

    @property
    def should_stop(self) -> bool:
        return self._session.should_stop

    def finish(self, status: ev.Status | None = None, error: BaseException | None = None) -> None:
        """End the run and wait, up to the bus's deadline, for the sinks. Later calls do nothing.

        With no arguments inside `finally` or `except`, or at exit, the exception in flight gives the status.
        """
        if error is not None and not isinstance(error, BaseException):
            raise TypeError(f"error must be an exception, not {type(error).__name__}")
        if status is None and error is None and sys.exc_info()[1] is not self._handled_at_start:
            error = sys.exc_info()[1]
        self._session.finish(status, error)

    def __enter__(self) -> "Run":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._session.finish(None, error)


def _as_text(value: Any) -> str:
    is_one_number = hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1
    return str(value.item() if is_one_number else value)


def _checked_level(level: ev.Level) -> ev.Level:
    if level not in get_args(ev.Level):
        raise ValueError(f"level must be one of {', '.join(get_args(ev.Level))}, not {level!r}")
    return level
