"""Lets runs report a SIGTERM, and then has the signal do what it would have done."""

import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from eventbus._support.threads import start_thread

_LONGEST_DELAY_SECONDS = 60.0


class SigtermGuard:
    """Python runs signal handlers only between bytecodes of the main thread. A main thread stuck
    in a collective would never get there, and would outlive a signal that used to kill it. So the
    signal also wakes a thread of ours, through a pipe, and that thread does the reporting.

    `report(fatal)` is told whether the process is about to die, or the user's handler decides.
    """

    def __init__(self, report: Callable[[bool], None]) -> None:
        self._report = report
        self._previous: Any = signal.SIG_DFL
        self._pipe: tuple[int, int] | None = None
        self._dying = False

    def install(self) -> None:
        current = signal.getsignal(signal.SIGTERM)
        usable = os.name == "posix" and threading.current_thread() is threading.main_thread()
        # None is a handler installed from C, which we could neither call nor put back.
        if not usable or self._pipe is not None or current in (signal.SIG_IGN, None):
            return
        if current != self._handle:
            self._previous = current
        reader, writer = self._pipe = os.pipe()
        os.set_blocking(writer, False)
        other = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        if other != -1:  # asyncio's
            signal.set_wakeup_fd(other)
        start_thread("sigterm", lambda: self._listen(reader))
        signal.signal(signal.SIGTERM, self._handle)

    def uninstall(self, *, forked: bool = False) -> None:
        if self._pipe is None or threading.current_thread() is not threading.main_thread():
            return
        if self._dying and not forked:
            return
        (reader, writer), self._pipe = self._pipe, None
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, self._previous)
        other = signal.set_wakeup_fd(-1)
        if other not in (writer, -1):
            signal.set_wakeup_fd(other)
        os.close(writer)
        if forked:
            os.close(reader)

    def _is_fatal(self) -> bool:
        # If a later handler has replaced ours and chains to it, the process's fate is that one's.
        return bool(self._previous == signal.SIG_DFL and signal.getsignal(signal.SIGTERM) == self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self._is_fatal():
            self._report(False)
            if callable(self._previous):
                self._previous(number, frame)
            return
        if self._pipe is not None:
            os.write(self._pipe[1], bytes([number]))
            threading.Event().wait(_LONGEST_DELAY_SECONDS)  # the listener ends the process
        _die()

    def _listen(self, reader: int) -> None:
        while numbers := os.read(reader, 64):
            if signal.SIGTERM in numbers and self._is_fatal():
                self._dying = True
                with contextlib.suppress(Exception):
                    self._report(True)
                _die()
        os.close(reader)


def _die() -> None:
    # Through libc, because Python lets only the main thread change a handler.
    ctypes.CDLL(None).signal(signal.SIGTERM, ctypes.c_void_p(0))
    os.kill(os.getpid(), signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # process 1 of a container ignores the default action
