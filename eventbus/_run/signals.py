"""Sees the signals that ask a process to end, whoever handles them, and then lets each do what it would have done.

Python writes the number of every signal that has a handler to its wakeup descriptor. A thread of ours listens there.
That works whenever the handler was set, and also while the main thread is stuck in a collective, where it would never
run a handler and so would outlive a signal that used to kill it.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from eventbus._run.wakeup import Wakeup
from eventbus._support.threads import start_thread

_GUARDED = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if os.name == "posix"]
_LONGEST_DELAY_SECONDS = 60.0


class _Handler:
    """Our handler for one signal. It remembers the handler that it replaced."""

    def __init__(self, handle: Callable[[int, FrameType | None, Any], None], previous: Any) -> None:
        self.handle, self.previous = handle, previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.handle(number, frame, self.previous)


class _UnseenHandler(_Handler, int):
    """A handler that equals SIG_DFL, so that `signal.getsignal` reports the signal as having no handler.

    Programs act on that answer. Lightning, for one, sets its requeue handler only on a signal that has none.
    """

    def __new__(cls, *_: Any) -> "_UnseenHandler":
        return int.__new__(cls, signal.SIG_DFL)


class SignalGuard:
    """Installs our signal handlers, and calls back when a signal arrives.

    `note` is called with each signal's number, on any thread. `flush` is called before a handler of the user's, as that
    may exit without unwinding. `end_all` is called when a signal is about to kill the process.
    """

    def __init__(self, note: Callable[[int], None], flush: Callable[[], None], end_all: Callable[[], None]) -> None:
        self._note, self._flush, self._end_all = note, flush, end_all
        self._wakeup: Wakeup | None = None
        self._fatal: int | None = None
        self._masks = threading.local()

    def install(self) -> None:
        if not _GUARDED or not _on_main_thread() or self._wakeup is not None:
            return
        wakeup = self._wakeup = Wakeup(self._on_signal)
        start_thread("signals", lambda: self._listen(wakeup))
        self.renew()

    def renew(self) -> None:
        """Get in front of any handler that has been set since, and take the wakeup descriptor back."""
        if self._wakeup is None or not _on_main_thread():
            return
        self._wakeup.take_over()
        for number in _GUARDED:
            if not isinstance(current := _signal.getsignal(number), _Handler) and _may_handle(number, current):
                kind = _Handler if callable(current) or number == signal.SIGTERM else _UnseenHandler
                _signal.signal(number, kind(self._handle, current))

    def catch_up(self) -> None:
        """Wait until every signal so far has been noted."""
        if (wakeup := self._wakeup) is not None:
            wakeup.catch_up()

    def uninstall(self, *, forked: bool = False) -> None:
        if self._wakeup is None or not _on_main_thread() or (self._fatal and not forked):
            return
        wakeup, self._wakeup, self._fatal = self._wakeup, None, None
        for number in _GUARDED:
            while isinstance(current := _signal.getsignal(number), _Handler):
                _signal.signal(number, current.previous)
        wakeup.close(forked=forked)

    def before_fork(self) -> None:
        """Block the signals during a fork.

        A signal that reached the child before it had its own handlers back would be lost.
        """
        self._masks.before = None if self._wakeup is None else signal.pthread_sigmask(signal.SIG_BLOCK, _GUARDED)

    def after_fork(self) -> None:
        if (mask := getattr(self._masks, "before", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _is_fatal(self, number: int) -> bool:
        # If a later handler has replaced ours and chains to it, that handler decides whether the process dies.
        return isinstance(current := _signal.getsignal(number), _Handler) and not callable(current.previous)

    def _on_signal(self, number: int) -> None:
        if number in (*_GUARDED, signal.SIGINT):
            self._note(number)
        if self._is_fatal(number) and not self._fatal and self._wakeup is not None:
            self._fatal = number

    def _handle(self, number: int, frame: FrameType | None, previous: Any) -> None:
        self._on_signal(number)
        if not callable(previous) and self._is_fatal(number):
            if self._fatal and self._wakeup is not None:
                self._wakeup.nudge()
                time.sleep(_LONGEST_DELAY_SECONDS)  # the listener ends the process
            _die(number)
        elif callable(previous):
            self.catch_up()  # or the listener could note this signal again, many steps later
            self._flush()
            previous(number, frame)

    def _listen(self, wakeup: Wakeup) -> None:
        while wakeup.listen():
            if number := self._fatal:
                with contextlib.suppress(Exception):
                    self._end_all()
                _die(number)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _may_handle(number: int, current: Any) -> bool:
    if current != signal.SIG_DFL:
        return callable(current)
    # Python does not know of a handler that was set from C, as by `faulthandler.register`.
    action = (ctypes.c_void_p * 32)()
    ctypes.CDLL(None).sigaction(number, None, action)
    return not action[0]


def _die(number: int) -> None:
    # Through libc, because Python lets only the main thread change a handler.
    ctypes.CDLL(None).signal(number, ctypes.c_void_p(0))
    os.kill(os.getpid(), number)
    time.sleep(0.1)
    os._exit(128 + number)  # process 1 of a container ignores the default action
