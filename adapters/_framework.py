"""What the frameworks' callbacks share."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from eventbus import Bus, Session
from eventbus import events as ev
from eventbus._view.format import error_text
from eventbus.adapters._arguments import options_among
from eventbus.adapters._private import private
from eventbus.adapters._samples import ExamplePicker, Sampler, is_sharded, run_sampler
from eventbus.adapters.loop import Run
from eventbus.extending import Alerts, Folder, RunOptions, Sinks, WarnOnce

if TYPE_CHECKING:
    from typing_extensions import Self

Task = Literal["train", "evaluate", "predict"]
PassTask = Literal["evaluate", "predict"]
Lineage = Mapping[str, str]
Criterion = tuple[str, Literal["min", "max"] | None]
"""The metric by which the trainer itself keeps its best checkpoint."""
_F = TypeVar("_F", bound=Callable[..., None])


def guarded(hook: _F) -> _F:
    """Turn a hook's exception into a warning. A hook may fail on a newer framework, and must not end the training."""

    @functools.wraps(hook)
    def guarded_hook(self: "FrameworkCallback", *args: Any, **kwargs: Any) -> None:
        try:
            hook(self, *args, **kwargs)
        except Exception as error:
            if self._options.is_strict:
                raise
            self._warn(hook, f"{hook.__name__.lstrip('_')} could not be reported: {error_text(error)}")

    return cast(_F, guarded_hook)


class FrameworkCallback:
    """Reports each call on a trainer as one attempt. A copy or a pickle keeps only the callback's configuration."""

    def __init__(
        self,
        sinks: Sinks = None,
        *,
        bus: Bus | None = None,
        name: str | None = None,
        monitor: str | None = None,
        mode: Literal["min", "max"] | None = None,
        samples: bool | Sampler = False,
        alerts: Alerts = True,
        system: bool | float = True,
        sync_stop: bool = False,
        id: str | int | None = None,
        group: str | None = None,
        tags: Iterable[str] = (),
        show: Iterable[str] = (),
        config: object = None,
        layers: bool | int = False,
        peak_tflops: float | None = None,
        folder: Folder = None,
        output: bool = True,
    ) -> None:
        self._options, self._samples = options_among(locals()), checked_samples(samples)
        self._reset()

    @classmethod
    def _attached(cls, callbacks: Iterable[object], options: RunOptions, samples: bool | Sampler) -> "Self":
        """Find our callback among `callbacks` and give it these settings, or else make a new one."""
        callback = next((each for each in callbacks if isinstance(each, cls)), None)
        settings = {"_options": options, "_samples": checked_samples(samples)}
        if callback is None:
            callback = cls.__new__(cls)
            callback.__setstate__(settings)
        elif not options.is_automatic:
            vars(callback).update(settings)
        return callback

    def _reset(self) -> None:
        self._run: Run | None = None
        self._session: Session | None = None
        self._preview: Lineage | None = None
        """The lineage of an evaluation made before any training. That evaluation belongs to the run that follows."""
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

    def _begin(
        self,
        task: Task,
        *,
        trained_by: Lineage | None,
        name: str | None = None,
        rank: int | None = None,
        best: Criterion | None = None,
        **start: Any,
    ) -> Session:
        """Start an attempt. `trained_by` is the attempt that made the weights, if that is known."""
        self._end("unknown")
        options = dataclasses.replace(self._options, name=name or self._options.name, rank=rank)
        if options.monitor is None and best is not None and task == "train":
            options = dataclasses.replace(options, monitor=best[0])
        if best is not None and best[1] is not None:
            start["modes"] = {best[0]: best[1]}
        preview = self._preview if task == "train" or trained_by is None else None
        session = self._session = Session(options, task=task, follows=filter(None, (preview, trained_by)), **start)
        self._preview = session.lineage if task != "train" and trained_by is None and not session.step else None
        self._run = Run(session)
        if task == "train" and self._stop_is_pending:
            self._stop_is_pending = False
            session.request_stop()
        return session

    def _end(self, status: ev.Status | None = None, error: BaseException | None = None) -> None:
        session, self._session, self._run = self._session, None, None
        self._picker.take()
        if session is not None:
            session.finish(status, error)

    def _offer(self, batch: Any) -> None:
        if self._samples and self._session is not None and self._session.start.rank == 0:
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

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options, "_samples": self._samples}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Self":
        return copy.copy(self)


def checked_samples(samples: bool | Sampler) -> bool | Sampler:
    if not isinstance(samples, bool) and not callable(samples):
        raise TypeError(f"samples must be True, False or a function of model and example, not {samples!r}")
    return samples


def lineage_in(saved: object) -> Lineage | None:
    """The lineage that a checkpoint holds under our key, or None if the value is something else."""
    is_ours = isinstance(saved, Mapping) and all(isinstance(saved.get(key), str) for key in ("id", "attempt"))
    return cast(Lineage, saved) if is_ours else None


def learning_rates(optimizer: Any, name: str = "learning_rate") -> dict[str, Any]:
    """The first parameter group's rate, and that of each later one that has a rate of its own."""
    rates: dict[str, Any] = {}
    for index, group in enumerate(optimizer.param_groups):
        rate = group.get("lr")
        # A tensor is not compared, as that would wait for its device.
        if rate is not None and not any(
            rate is each or (isinstance(rate, float) and isinstance(each, float) and rate == each)
            for each in rates.values()
        ):
            rates[f"{name}/{group.get('name', f'group_{index}')}" if index else name] = rate
    return rates


def intercept(owner: Any, method: str, around: Callable[..., Any]) -> None:
    """Send one object's calls of a method to `around(original, *args, **kwargs)`. The object still pickles."""
    original = private(owner, method, "what its calls would show is left out")
    if original is not None and not _leads_to(original, around):
        # Not its annotations, since one that is written as a text cannot be pickled.
        copied = ("__module__", "__name__", "__qualname__", "__doc__")
        setattr(owner, method, functools.update_wrapper(functools.partial(around, original), original, copied))


def release(owner: Any, method: str, around: Callable[..., Any]) -> None:
    """Undo `intercept`, unless the program has since wrapped the method itself."""
    wrapper = vars(owner).get(method)
    if wrapper is not None and _leads_to(wrapper, around):
        del vars(owner)[method]
        if getattr(owner, method, None) != wrapper.args[0]:  # the original was not its class's
            vars(owner)[method] = wrapper.args[0]


def _leads_to(method: object, around: Callable[..., Any]) -> bool:
    return isinstance(method, functools.partial) and method.func == around
