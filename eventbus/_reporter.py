"""The sending side of one run, which every adapter drives."""

import contextlib
import dataclasses
import os
import re
import socket
import sys
import threading
import traceback
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

from eventbus import _exits
from eventbus import events as ev
from eventbus._bus import Bus
from eventbus._capture.deferred import Value
from eventbus._capture.model import describe_model
from eventbus._capture.pictures import build_matrix, capture_matrix
from eventbus._capture.values import MetricReader, reason_for
from eventbus._cluster.collectives import on_any_rank
from eventbus._health.monitor import Monitor
from eventbus._health.options import Alerts, rule_options
from eventbus._health.work import Work
from eventbus._rank import find_place
from eventbus._registry import Sinks
from eventbus._warn import WarnOnce, describe

Task = Literal["train", "evaluate", "predict"]
_SYSTEM_SECONDS = 10.0
_HIGHER_IS_BETTER = re.compile(r"(^|[_/])(acc|accuracy|f1|auc|auroc|bleu|precision|recall)$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What the user chooses, whichever adapter they use."""

    name: str | None = None
    sinks: Sinks = None
    bus: Bus | None = None
    monitor: str | None = None
    mode: Literal["min", "max"] = "min"
    rank: int | None = None
    alerts: Alerts = True
    system: bool | float = True
    sync_stop: bool = False

    def __post_init__(self) -> None:
        if self.bus is not None and self.sinks is not None:
            raise ValueError("pass sinks or bus, not both: a bus already has its sinks")
        if self.bus is not None and not isinstance(self.bus, Bus):
            raise TypeError(f"bus must be an eventbus.Bus, not {type(self.bus).__name__}")
        if self.mode not in ("min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', not {self.mode!r}")
        if not isinstance(self.system, int | float) or not (self.system is False or 0 < self.system < 1e6):
            raise ValueError(f"system must be True, False or the seconds between samples, not {self.system!r}")
        rule_options(self.alerts)


class Reporter:
    """Keeps a run's position, stamps it on events, and sees to it that there is exactly one end.

    It only captures and queues. Events are built and checked on the dispatcher's thread.
    """

    def __init__(
        self,
        options: RunOptions,
        *,
        task: Task = "train",
        start_step: int = 0,
        total_steps: int | None = None,
        model: object = None,
        config: object = None,
    ) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.rank, self.world_size = find_place(options.rank)
        self.task = task
        self.step = start_step
        self.epoch: int | None = None
        self.totals = ev.Totals(steps=total_steps)
        self.read = MetricReader(self.hold_matrix)
        self.warn = WarnOnce()
        self.stop_requested = False
        self.is_open = True
        self.stop_was_heeded = self.total_is_guessed = False
        self._step_fields: dict[str, Any] = {"run": self.id, "rank": self.rank, "time": 0, "step": 0, "metrics": None}
        self._told_totals = self.totals
        self._held_matrices: list[dict[str, Any]] = []
        self._in_epoch = False
        self._left_epoch_at: float | None = None
        self._stopped_early = self._stop_is_agreed = False
        self._votes_on_stop = options.sync_stop and self.world_size > 1
        self._sigterm_seen = False
        self._ending = threading.Lock()
        self._earlier_error = _exits.uncaught_error()
        # Built before any sink opens, so that a bad argument leaves nothing behind.
        start = ev.RunStart(
            run=self.id,
            step=start_step,
            rank=self.rank,
            name=script_name() if options.name is None else str(options.name),
            task=task,
            total_steps=total_steps,
            config=config,  # type: ignore[arg-type]  # the field's validator makes it plain
            model=None if model is None else describe_model(model),
            monitor=options.monitor,
            mode=options.mode,
            host=socket.gethostname(),
            pid=os.getpid(),
            world_size=self.world_size,
        )
        if options.mode == "min" and _HIGHER_IS_BETTER.search(options.monitor or ""):
            self.warn("mode", f'the lowest {options.monitor} will count as the best; pass mode="max" for the highest')
        self._owns_bus = options.bus is None
        self.bus = Bus(options.sinks, rank=self.rank) if options.bus is None else options.bus
        self.clock = self.bus._clock
        self._put = self.bus._inbox.put
        self.work = Work(self.clock)
        self._start(start.model_copy(update={"time": self.clock()}), options)

    def _start(self, start: ev.RunStart, options: RunOptions) -> None:
        if self.rank == 0:
            self.bus._open_sinks()
        else:
            self.bus._publisher.unshown_runs.add(self.id)
        if self.bus._inbox.is_open:
            monitor = Monitor(start, rule_options(options.alerts), self.clock, self.request_stop)
            if options.system:
                seconds = _SYSTEM_SECONDS if options.system is True else options.system
                monitor.sample_system(seconds, self.work, self.bus._files_for(start.name) if self.rank == 0 else set())
            self.bus._publisher.monitors[self.id] = monitor
        self.bus._stoppers[self.id] = self.request_stop
        self.bus.emit(start)
        _exits.watch(self)

    def emit(self, build: Callable[..., ev.Event], **fields: Any) -> None:
        """Queue an event at the current position. `metrics` must have come from `read`."""
        if self._left_epoch_at is not None:
            self.end_epoch()
        fields.setdefault("time", self.clock())
        fields.update(run=self.id, step=self.step, epoch=self.epoch, rank=self.rank)
        self._put((build, fields))
        if self._held_matrices:
            self.emit_matrices()

    def log(self, metrics: dict[str, Value]) -> None:
        if metrics:
            self.emit(ev.Log, metrics=metrics)
        self.emit_matrices()

    def hold_matrix(self, name: str, values: Any, cluster: bool = True) -> None:
        """Copy a matrix now. It follows the next event, so that it has the step that it was logged with."""
        try:
            self._held_matrices.append({"name": name, "values": capture_matrix(values), "cluster": cluster})
        except Exception as error:
            self.warn(("matrix", name), f"matrix {name!r} is skipped, because {reason_for(error)}")

    def emit_matrices(self) -> None:
        held, self._held_matrices = self._held_matrices, []
        for fields in held:
            self.emit(build_matrix, **fields)

    def advance(self, metrics: dict[str, Value]) -> None:
        """Count one update. This is the hot path."""
        if self._left_epoch_at is not None:
            self.end_epoch()
        self.step += 1
        fields = self._step_fields.copy()
        fields["time"], fields["step"], fields["metrics"] = self.clock(), self.step, metrics
        if self.totals is not self._told_totals:
            fields["totals"] = self._told_totals = self.totals
        self._put((ev.Step, fields))
        if self._held_matrices:
            self.emit_matrices()
        if self._votes_on_stop:
            self._vote_on_stop()

    def _vote_on_stop(self) -> None:
        try:
            self._stop_is_agreed = on_any_rank(self.stop_requested)
        except RuntimeError as error:  # if a rank has died, the trainer's own collective will say so
            self._votes_on_stop = False
            self.warn("vote", f"the ranks can no longer agree on a stop: {describe(error)}")

    def revise_totals(self, **changes: int | None) -> None:
        """The next step or epoch start tells the sinks."""
        if any(getattr(self.totals, name) != value for name, value in changes.items()):
            self.totals = ev.Totals(**{**dict(self.totals), **changes})

    def start_epoch(self, number: int) -> None:
        self.end_epoch()
        self.epoch, self._in_epoch, self._told_totals = number, True, self.totals
        self._step_fields["epoch"] = number
        self.emit(ev.EpochStart, totals=self.totals)

    def leave_epoch(self) -> None:
        """By `break` or by an exception. Only what comes next can tell, and a crash ends no epoch."""
        self._left_epoch_at = self.clock()

    def end_epoch(self) -> None:
        time, self._left_epoch_at = self._left_epoch_at or self.clock(), None
        if self._in_epoch and self.is_open:
            self._in_epoch = False
            self.emit(ev.EpochEnd, time=time)

    def request_stop(self) -> str | None:
        """Gives the reason if the request cannot be heeded."""
        self.stop_requested = True
        # One rank that stopped alone would leave the others waiting in a collective.
        if self.world_size > 1 and not self._votes_on_stop:
            self.warn("stop", "a stop was requested, but several processes can stop only with sync_stop=True")
            return "It cannot: several processes can stop only with sync_stop=True."
        return None

    def should_stop(self) -> bool:
        self.stop_was_heeded = self._stop_is_agreed if self.world_size > 1 else self.stop_requested
        return self.stop_was_heeded

    def note_early_stop(self) -> None:
        self._stopped_early = True

    def finish(self, status: ev.Status | None = None, error: BaseException | None = None) -> None:
        """End the run, if it has not ended, and wait for the sinks. The status follows from `error`."""
        if status is not None and status not in get_args(ev.Status):
            raise ValueError(f"status must be one of {', '.join(get_args(ev.Status))}, not {status!r}")
        if not self._end(status or self._status_after(error), error):
            return
        try:
            self._deliver()
        except Exception:
            if error is None:  # a strict bus must not replace the user's exception
                raise
        finally:
            _exits.forget(self)

    def _end(self, status: ev.Status, error: BaseException | None) -> bool:
        if not self.is_open or not self._ending.acquire(blocking=False):
            return False
        if status in ("finished", "stopped"):
            self.end_epoch()
        self._left_epoch_at = None
        self.emit(ev.RunEnd, status=status, error=_describe_error(error))
        self.bus._stoppers.pop(self.id, None)
        self.is_open, self._put = False, self._ignore_after_end
        return True

    def _deliver(self) -> None:
        if self._owns_bus:
            self.bus.close()
        else:
            self.bus._expect_end()
            self.bus.flush(self.bus._close_seconds)

    def _status_after(self, error: BaseException | None) -> ev.Status:
        if isinstance(error, KeyboardInterrupt):
            return "interrupted"
        if error is not None and not isinstance(error, SystemExit | GeneratorExit):
            return "failed"
        complete = self.totals.steps is not None and self.step >= self.totals.steps
        if self._sigterm_seen and (error is not None or not complete or self.total_is_guessed):
            return "interrupted"
        if isinstance(error, SystemExit) and not _is_clean_exit(error):
            return "failed"
        left_early = error is not None and self.totals.steps is not None and not complete
        stop_heeded = self.stop_was_heeded or (self.stop_requested and self.world_size == 1 and not complete)
        return "stopped" if left_early or stop_heeded or self._stopped_early else "finished"

    def _ignore_after_end(self, item: object) -> None:
        if not self.bus._forked:
            self.warn("ended", "the run has ended, so later calls on it are ignored")

    def end_with_process(self, error: BaseException | None) -> None:
        if error is None or error is self._earlier_error:
            self._end("interrupted" if self._sigterm_seen else "unknown", None)
        else:
            self._end(self._status_after(error), error)

    def note_sigterm(self, *, fatal: bool) -> None:
        self._sigterm_seen = True
        if fatal:
            self._end("interrupted", None)

    def abandon(self) -> None:
        self.is_open = False


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and error.code in (None, 0))


def _describe_error(error: BaseException | None) -> ev.ErrorInfo | None:
    if error is None or _is_clean_exit(error):
        return None
    message = "<unprintable>"
    with contextlib.suppress(Exception):
        message = str(error)
    return ev.ErrorInfo(
        type=type(error).__name__, message=message, traceback="".join(traceback.format_exception(error))
    )


def script_name() -> str:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script is None or "ipykernel" in sys.modules:
        return "run"
    path = Path(os.path.abspath(script))
    return path.parent.name if path.stem == "__main__" else path.stem
