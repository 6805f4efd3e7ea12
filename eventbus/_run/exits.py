"""Ends the runs and buses that are still open when the process ends, and disowns them in a fork."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from eventbus._bus.channel import close_all, open_channels
from eventbus._bus.uploads import close_uploads, has_uploads
from eventbus._record.code import wait_for_code
from eventbus._run.output import close_outputs
from eventbus._run.signals import SignalGuard
from eventbus._support.program import is_interactive

_UNINTERRUPTED_SECONDS = 2.0


class OpenRun(Protocol):
    is_automatic: bool

    def end_with_process(self, error: BaseException | None) -> None: ...
    def note_signal(self, number: int) -> None: ...
    def end_by_signal(self) -> None: ...
    def abandon(self) -> None: ...


_runs: list[OpenRun] = []
_finalizer_pid: int | None = None
_runs_so_far = 0
before_exit: list[Callable[[], None]] = []
"""Are called while the runs are still open."""


def watch(run: OpenRun) -> None:
    global _runs_so_far
    _runs_so_far += 1
    _runs.append(run)
    watch_for_exit()


def watch_for_exit() -> None:
    global _finalizer_pid
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _finalizer_pid != os.getpid():
        from multiprocessing.util import Finalize

        # A multiprocessing child can leave through os._exit, which skips atexit.
        _finalizer_pid = os.getpid()
        Finalize(None, _at_exit, exitpriority=100)


def forget(run: OpenRun) -> None:
    with contextlib.suppress(ValueError):
        _runs.remove(run)
    if not _runs:
        signals.uninstall()


def runs_so_far() -> int:
    return _runs_so_far


def has_users_run() -> bool:
    return any(not run.is_automatic for run in tuple(_runs))


def is_exiting() -> bool:
    return not threading.main_thread().is_alive()


def uncaught_error() -> BaseException | None:
    """The exception that the interpreter last reported, unless it carried on afterwards."""
    return None if is_interactive() else getattr(sys, "last_value", None)


def _at_exit() -> None:
    error = sys.exc_info()[1] or uncaught_error()
    if isinstance(error, SystemExit) and error.code and error.__context__ is not None:
        error = error.__context__  # torch's spawn catches a child's exception, and then exits
    began = monotonic()
    while True:
        try:
            for prepare in before_exit:
                prepare()
            for run in tuple(_runs):
                run.end_with_process(error)
            return close_everything()
        except KeyboardInterrupt:  # a launcher passes on the terminal's Ctrl-C, so it comes twice
            if monotonic() - began > _UNINTERRUPTED_SECONDS:
                raise


def _note_signal(number: int) -> None:
    for run in tuple(_runs):
        run.note_signal(number)


def _flush() -> None:
    for channel in tuple(open_channels):
        channel.flush_files(0.5)


def _end_by_signal() -> None:
    for run in tuple(_runs):
        run.end_by_signal()
    close_everything()


def close_everything() -> None:
    """The last thing that a process does, however it ends. Its companions may go with its container."""
    close_all()
    close_outputs()
    if has_uploads():
        wait_for_code()
        close_uploads()


def _in_forked_child() -> None:
    global _runs_so_far
    _runs_so_far = 0
    while _runs:
        _runs.pop().abandon()
    signals.uninstall(forked=True)
    signals.after_fork()


signals = SignalGuard(_note_signal, _flush, _end_by_signal)
# Registered twice, because a Ctrl-C can end one call before it gets to its `try`.
atexit.register(_at_exit)
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=signals.before_fork, after_in_parent=signals.after_fork, after_in_child=_in_forked_child)
