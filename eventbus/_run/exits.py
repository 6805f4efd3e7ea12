"""Ends the runs and buses that are still open when the process ends, and disowns them in a fork."""

import atexit
import contextlib
import os
import sys
from typing import Protocol

from eventbus._run.signals import SigtermGuard


class OpenRun(Protocol):
    def end_with_process(self, error: BaseException | None) -> None: ...
    def note_sigterm(self, *, fatal: bool) -> None: ...
    def abandon(self) -> None: ...


class OpenBus(Protocol):
    def flush(self, timeout: float | None = ...) -> bool: ...
    def close(self) -> None: ...
    def _abandon(self) -> None: ...


runs: list[OpenRun] = []
buses: list[OpenBus] = []
_finalizer_pid: int | None = None


def watch(run: OpenRun) -> None:
    global _finalizer_pid
    runs.append(run)
    _guard.install()
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _finalizer_pid != os.getpid():
        from multiprocessing.util import Finalize

        # A multiprocessing child can leave through os._exit, which skips atexit.
        _finalizer_pid = os.getpid()
        Finalize(None, _at_exit, exitpriority=100)


def forget(run: OpenRun) -> None:
    if run in runs:
        runs.remove(run)
    if not runs:
        _guard.uninstall()


def uncaught_error() -> BaseException | None:
    """The exception that the interpreter last reported, unless it carried on afterwards."""
    interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
    return None if interactive else getattr(sys, "last_value", None)


def _close_buses() -> None:
    for bus in tuple(buses):
        with contextlib.suppress(Exception):  # a strict bus has nobody left to tell
            bus.close()


def _at_exit() -> None:
    error = sys.exc_info()[1] or uncaught_error()
    if isinstance(error, SystemExit) and error.code and error.__context__ is not None:
        error = error.__context__  # torch's spawn catches a child's exception, and then exits
    for run in tuple(runs):
        run.end_with_process(error)
    _close_buses()


def _on_sigterm(fatal: bool) -> None:
    for run in tuple(runs):
        run.note_sigterm(fatal=fatal)
    if fatal:
        _close_buses()
        return
    for bus in tuple(buses):  # the user's handler may exit without unwinding
        with contextlib.suppress(Exception):
            bus.flush(0.5)


def _after_fork() -> None:
    for bus in buses:
        bus._abandon()
    for run in runs:
        run.abandon()
    buses.clear()
    runs.clear()
    _guard.uninstall(forked=True)


_guard = SigtermGuard(_on_sigterm)
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
