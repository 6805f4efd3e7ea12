"""Stamps a run's position on its events."""

import os
import socket
import threading
import uuid
from collections.abc import Callable
from typing import Any, Literal, get_args

from eventbus import events as ev
from eventbus._capture.deferred import Value
from eventbus._capture.model import describe_model
from eventbus._capture.pictures import build_matrix, capture_matrix
from eventbus._capture.values import MetricReader, reason_for
from eventbus._delivery.bus import Bus
from eventbus._monitor.monitor import Monitor
from eventbus._monitor.options import rule_options
from eventbus._monitor.work import Work
from eventbus._run import exits
from eventbus._run.ending import Circumstances, describe_error, status_after
from eventbus._run.options import RunOptions, script_name
from eventbus._run.stop import Stop
from eventbus._support.rank import find_place
from eventbus._support.warn import WarnOnce

Task = Literal["train", "evaluate", "predict"]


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
        self.stop = Stop(self.world_size, sync=options.sync_stop)
        self.is_open = True
        self.total_is_guessed = False
        self._step_fields: dict[str, Any] = {"run": self.id, "rank": self.rank, "time": 0, "step": 0, "metrics": None}
        self._told_totals = self.totals
        self._held_matrices: list[dict[str, Any]] = []
        self._in_epoch = False
        self._left_epoch_at: float | None = None
        self._stopped_early = False
        self._sigterm_seen = False
        self._ending = threading.Lock()
        self._earlier_error = exits.uncaught_error()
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
        if options.has_doubtful_mode:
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
            monitor = Monitor(start, rule_options(options.alerts), self.clock, self.stop.request)
            if options.system:
                files = self.bus._files_for(start.name) if self.rank == 0 else set()
                monitor.sample_system(options.system_seconds, self.work, files)
            self.bus._publisher.monitors[self.id] = monitor
        self.bus._stoppers[self.id] = self.stop.request
        self.bus.emit(start)
        exits.watch(self)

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
        if self.stop.needs_votes:
            self.stop.vote()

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
            exits.forget(self)

    def _end(self, status: ev.Status, error: BaseException | None) -> bool:
        if not self.is_open or not self._ending.acquire(blocking=False):
            return False
        if status in ("finished", "stopped"):
            self.end_epoch()
        self._left_epoch_at = None
        self.emit(ev.RunEnd, status=status, error=describe_error(error))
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
        complete = None if self.totals.steps is None else self.step >= self.totals.steps
        was_stopped = self._stopped_early or self.stop.was_heeded or (self.stop.is_due and not complete)
        return status_after(error, Circumstances(complete, self.total_is_guessed, self._sigterm_seen, was_stopped))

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
