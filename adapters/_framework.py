"""What the callbacks for Hugging Face and Lightning share."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from eventbus import events as ev
from eventbus._capture.deferred import Value, marked
from eventbus._delivery.builtin import BuiltinSink
from eventbus._delivery.bus import Bus
from eventbus._delivery.registry import Sinks, make_sinks
from eventbus._monitor.options import Alerts
from eventbus._run.options import RunOptions
from eventbus._run.reporter import Reporter, Task
from eventbus._support.warn import WarnOnce, describe
from eventbus.adapters._passes import Progress
from eventbus.adapters._samples import ExamplePicker, Sampler, is_sharded, run_sampler
from eventbus.adapters.loop import Run

if TYPE_CHECKING:
    from typing_extensions import Self

Criterion = tuple[str, Literal["min", "max"]]
"""The metric by which the trainer itself keeps its best checkpoint."""
_F = TypeVar("_F", bound=Callable[..., None])


def guarded(hook: _F) -> _F:
    """A hook that fails, perhaps on a newer framework, must not end the training."""

    @functools.wraps(hook)
    def guarded_hook(self: "FrameworkCallback", *args: Any, **kwargs: Any) -> None:
        try:
            hook(self, *args, **kwargs)
        except Exception as error:
            if self._options.bus is not None and self._options.bus._strict:
                raise
            self._warn(hook, f"{hook.__name__.lstrip('_')} could not be reported: {describe(error)}")

    return cast(_F, guarded_hook)


class FrameworkCallback:
    """Makes one run of each call on a trainer. It copies and pickles as its configuration."""

    def __init__(
        self,
        sinks: Sinks = None,
        *,
        bus: Bus | None = None,
        name: str | None = None,
        monitor: str | None = None,
        mode: Literal["min", "max"] = "min",
        samples: bool | Sampler = False,
        alerts: Alerts = True,
        system: bool | float = True,
        sync_stop: bool = False,
    ) -> None:
        if not isinstance(samples, bool) and not callable(samples):
            raise TypeError(f"samples must be True, False or a function of model and example, not {samples!r}")
        self._options = RunOptions(
            name=name,
            sinks=sinks,
            bus=bus,
            monitor=monitor,
            mode=mode,
            alerts=alerts,
            system=system,
            sync_stop=sync_stop,
        )
        self._sinks = make_sinks(sinks) if bus is None else bus._sinks
        self._samples = samples
        self._reset()

    def _reset(self) -> None:
        self._run: Run | None = None
        self._reporter: Reporter | None = None
        self._pass: Progress | None = None
        self._picker = ExamplePicker()
        self._stop_is_pending = False
        self._warn = WarnOnce()

    @property
    def run(self) -> Run | None:
        """The run in progress, for logging images, matrices and messages from your own hooks."""
        return self._run

    def request_stop(self) -> None:
        """Stop after the current step, saving a checkpoint if saving is configured. Any thread may ask."""
        run = self._run
        if run is None:
            self._stop_is_pending = True
        else:
            run.request_stop()

    @property
    def _has_display(self) -> bool:
        return any(sink._is_display for sink in self._sinks)

    def _begin(
        self,
        task: Task,
        *,
        name: str | None = None,
        rank: int | None = None,
        best: Criterion | None = None,
        **start: Any,
    ) -> Reporter:
        self._end("unknown")
        options = dataclasses.replace(self._options, name=name or self._options.name, rank=rank)
        if options.monitor is None and best is not None and task == "train":
            options = dataclasses.replace(options, monitor=best[0], mode=best[1])
        if options.bus is None:
            sinks = [copy.copy(sink) if isinstance(sink, BuiltinSink) else sink for sink in self._sinks]
            options = dataclasses.replace(options, sinks=sinks)
        reporter = self._reporter = Reporter(options, task=task, **start)
        self._run = Run(reporter)
        if task == "train" and self._stop_is_pending:
            self._stop_is_pending = False
            reporter.stop.request()
        return reporter

    def _end(self, status: ev.Status | None = None, error: BaseException | None = None) -> None:
        reporter, self._reporter, self._run, self._pass = self._reporter, None, None, None
        self._picker.take()
        if reporter is not None:
            reporter.finish(status, error)

    def _offer(self, batch: Any) -> None:
        if self._samples and self._reporter is not None and self._reporter.rank == 0:
            self._picker.offer(batch)

    @guarded
    def _sample(self, sampler: Sampler, model: Any) -> None:
        example = self._picker.take()
        if example is None or self._run is None:
            return
        if is_sharded(model):
            self._warn("sharded", "samples are left out, because one rank cannot run a sharded model alone")
        elif (texts := run_sampler(sampler, model, example)) is not None:
            self._run.sample(*texts)

    def _take_settings_of(self, other: "FrameworkCallback") -> None:
        self._options, self._sinks, self._samples = other._options, other._sinks, other._samples

    def __getstate__(self) -> dict[str, Any]:
        # A bus cannot leave its process, so the copy makes its own from the same sinks.
        options = dataclasses.replace(self._options, bus=None, sinks=None)
        return {"_options": options, "_sinks": self._sinks, "_samples": self._samples}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Self":
        twin = copy.copy(self)
        twin._options = self._options
        return twin


def without_prefixes(metrics: Mapping[str, Value], *prefixes: str) -> dict[str, Value]:
    """`eval_loss` and `val/loss` become `loss`, unless that name is taken."""
    renamed: dict[str, Value] = {}
    for name, value in metrics.items():
        short = _without_prefix(name, prefixes)
        renamed[name if short in metrics or short in renamed else short] = value
    return marked(renamed)


@functools.lru_cache(maxsize=4096)
def _without_prefix(name: str, prefixes: tuple[str, ...]) -> str:
    for prefix in prefixes:
        if name.startswith((f"{prefix}_", f"{prefix}/")):
            return name[len(prefix) + 1 :] or name
    return name


def intercept(owner: Any, method: str, around: Callable[..., Any]) -> None:
    """Send one object's calls of a method to `around(original, *args, **kwargs)`. The object still pickles."""
    original = getattr(owner, method)
    if not (isinstance(original, functools.partial) and original.func == around):
        setattr(owner, method, functools.update_wrapper(functools.partial(around, original), original))
