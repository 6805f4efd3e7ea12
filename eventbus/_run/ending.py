"""Makes sure that an attempt ends exactly once, with the right status, after all its other events."""

import signal
import sys
import threading
from collections.abc import Callable
from time import sleep
from typing import Any, NamedTuple

from eventbus import events as ev
from eventbus._bus.channel import Channel
from eventbus._bus.inbox import Request
from eventbus._run import exits
from eventbus._run.scheduler import scheduler_cause
from eventbus._run.sender import Sender
from eventbus._run.status import Circumstances, describe_error, status_after
from eventbus._run.stop import Stop
from eventbus._support.text import error_text
from eventbus.events import WENT_WELL

_STEPS_TO_ANSWER = 10
_SECONDS_TO_ANSWER = 600.0
_STEP_TIMES_OF_PATIENCE = 3


class _Signal(NamedTuple):
    number: int
    step: int
    epoch: int | None
    time: float


class Ending:
    """Ends one attempt.

    Any method may be interrupted and called again, as the bus drops all that follows the first end.
    """

    def __init__(self, sender: Sender, channel: Channel, stop: Stop, *, owns_channel: bool, is_automatic: bool) -> None:
        self.is_automatic = is_automatic
        self.total_is_guessed = self.stopped_early = False
        self.awaits_a_pass: Callable[[], bool] | None = None
        """On rank 0, whether other ranks are still evaluating."""
        self._sender, self._channel, self._stop, self._owns_channel = sender, channel, stop, owns_channel
        self._began = sender.step, sender.clock()
        self._is_queued = False
        self._request: Request | None = None
        self._signal: _Signal | None = None
        self._earlier_error = exits.uncaught_error()
        self._cell_error: tuple[BaseException, int] | None = None
        self._cell_mark: tuple[int, float, ev.Totals] | None = None
        self._first_cell: str | None = None
        self._shell: Any = None

    def watch(self) -> None:
        exits.watch(self)
        ipython = sys.modules.get("IPython")
        self._shell = (
            ipython.get_ipython() if ipython and threading.current_thread() is threading.main_thread() else None
        )
        if self._shell is not None:
            self._shell.events.register("post_run_cell", self._after_cell)
            self._shell.events.register("pre_run_cell", self._before_cell)

    def finish(self, status: ev.Status | None, error: BaseException | None) -> None:
        if self._channel.is_forked:
            return
        try:
            self._end_on_own_thread(status, error)
        except (KeyboardInterrupt, SystemExit) as interrupt:  # from a signal's handler
            self._queue_end(status or self._status_after(error or interrupt), error or interrupt)
            raise
        if self._owns_channel:
            self._channel.close()
        elif self._request is not None:
            self._request.wait(self._request.deadline)
        self._let_go()
        if error is None:  # a strict bus must not replace the user's exception
            self._channel.raise_if_strict()

    def _end_on_own_thread(self, status: ev.Status | None, error: BaseException | None) -> None:
        if self._is_queued:
            return
        error = self._unreported_error() if status is None and error is None else error
        status = status or self._status_after(error)
        self._sender.log_leftovers()
        if status in WENT_WELL:
            self._sender.end_epoch()
        fault = self._sender.devices.wait_for_all(self._patience(went_well=status in WENT_WELL))
        if fault is not None:
            status, error = "failed", error or fault
        if status in WENT_WELL:
            self._wait_for_other_ranks()
        self._queue_end(status, error, has_waited=True, fault=None if fault is None else str(fault))

    def _wait_for_other_ranks(self) -> None:
        """The job is not over while they evaluate, and the last result needs their part."""
        if self.awaits_a_pass is not None:
            while self._channel.flush(1.0, only=lambda _: False, ranks_seconds=None) and self.awaits_a_pass():
                sleep(0.05)

    def _patience(self, *, went_well: bool) -> float:
        """How long to wait for the device's next value.

        Slow steps get longer, as the device may be in the middle of one.
        """
        steps, seconds = self._sender.step - self._began[0], self._sender.clock() - self._began[1]
        step_seconds = min(seconds / steps, 100.0) if steps and went_well else 0.0
        return max(self._channel.close_seconds / 2, _STEP_TIMES_OF_PATIENCE * step_seconds)

    def _queue_end(
        self, status: ev.Status, error: BaseException | None, *, has_waited: bool = False, fault: str | None = None
    ) -> None:
        if not self._is_queued:
            fields = {"status": status, "error": describe_error(error), **self._sender.place()}
            self._sender.close()
            if status == "interrupted" and self._signal is not None and self._sender.rank == 0:
                fields["error"] = scheduler_cause() or fields["error"]
            self._request = self._channel.end(fields, has_waited=has_waited, fault=fault)
            self._is_queued = True
            self._stop.close()

    def _let_go(self) -> None:
        shell, self._shell = self._shell, None
        if shell is not None:
            shell.events.unregister("post_run_cell", self._after_cell)
            shell.events.unregister("pre_run_cell", self._before_cell)
        exits.forget(self)

    def _unreported_error(self) -> BaseException | None:
        """The exception that is ending the process, or that ended the last cell that made a step."""
        if self._cell_error is not None and self._cell_error[1] == self._sender.step:
            return self._cell_error[0]
        error = exits.uncaught_error() if exits.is_exiting() else None
        return None if error is self._earlier_error else error

    def _status_after(self, error: BaseException | None) -> ev.Status:
        exits.signals.catch_up()
        total = self._sender.totals.steps
        complete = None if total is None else self._sender.step >= total
        was_stopped = self.stopped_early or self._stop.was_heeded or (self._stop.is_due and not complete)
        answers_signal = self._answers_signal(is_short=complete is False)
        return status_after(
            error, Circumstances(complete, self.total_is_guessed, answers_signal, was_stopped, exits.is_exiting())
        )

    def _answers_signal(self, *, is_short: bool) -> bool:
        """Whether the run is ending because of the last signal.

        Any signal but SIGTERM may only ask for a checkpoint, so it does not explain an end that comes long afterwards.
        """
        if (got := self._signal) is None:
            return False
        sender = self._sender
        is_soon = sender.step - got.step <= _STEPS_TO_ANSWER or (got.epoch is not None and got.epoch == sender.epoch)
        is_recent = is_short and not self.stopped_early and sender.clock() - got.time < _SECONDS_TO_ANSWER
        return got.number == signal.SIGTERM or is_soon or is_recent

    def note_signal(self, number: int) -> None:
        sender = self._sender
        if self._signal is None or self._signal.number != signal.SIGTERM:
            self._signal = _Signal(number, sender.step, sender.epoch, sender.clock())
        self._channel.note_signal(sender.run, signal.Signals(number).name)

    def end_by_signal(self) -> None:
        self._sender.devices.ripen()
        self._queue_end("interrupted", None)

    def end_by_error(self, error: BaseException) -> None:
        """Called on another thread, while the training thread hangs."""
        self._queue_end("failed", error)

    def end_with_process(self, error: BaseException | None) -> None:
        error = self._unreported_error() if error is None or error is self._earlier_error else error
        status = self._status_after(error)
        if error is None and self._signal is not None and self._signal.step == self._sender.step:
            status = "interrupted"  # the signal's handler exited before `finish` could begin
        if error is not None or status == "interrupted":
            self._end_on_own_thread(status, error)
        elif self._channel.leave_end_to_parent(self._sender.run):
            self._sender.devices.wait_for_all(self._patience(went_well=True))
            self._wait_for_other_ranks()
            self._stop.close()
        else:
            self._end_on_own_thread("unknown", None)

    def abandon(self) -> None:
        self._sender.close()

    def _before_cell(self, cell: Any) -> None:
        """The cell that started a broken-off run is about to start another. Any other cell may go on with it."""
        if _identity_of(cell) == self._first_cell and self._unreported_error() is not None:
            self.finish(None, None)

    def _after_cell(self, result: Any) -> None:
        """Note how a notebook cell ended. The run stays open, since the next cell may go on with it."""
        sender, error = self._sender, getattr(result, "error_in_exec", None)
        mark, self._cell_mark = self._cell_mark, (sender.step, sender.last_time, sender.totals)
        self._first_cell = self._first_cell or _identity_of(getattr(result, "info", None))
        if not sender.is_open:
            return
        if error is not None:
            exits.signals.catch_up()
            self._signal = None
        if error is not None and mark != self._cell_mark:  # otherwise the cell had nothing to do with this run
            self._cell_error = error, sender.step
            what = "was interrupted" if isinstance(error, KeyboardInterrupt) else f"failed with {error_text(error)}"
            sender.emit(ev.Alert, rule="cell", level="error", text=f"the cell {what}; the run is still open")
        self._channel.rest(sender.run)


def _identity_of(cell: Any) -> str:
    """Not every front end gives cells an id."""
    return str(getattr(cell, "cell_id", None) or getattr(cell, "raw_cell", None))
