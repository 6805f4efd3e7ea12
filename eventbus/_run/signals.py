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
import socket
import struct
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from eventbus._support.threads import start_thread

_GUARDED = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if os.name == "posix"]
_LONGEST_DELAY_SECONDS = 60.0
_READING_SECONDS = 0.5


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
        self._wakeup: _Wakeup | None = None
        self._fatal: int | None = None
        self._masks = threading.local()

    def install(self) -> None:
        if not _GUARDED or not _on_main_thread() or self._wakeup is not None:
            return
        wakeup = self._wakeup = _Wakeup(self._on_signal)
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
        """Note any signal that the listener has not got to yet."""
        if (wakeup := self._wakeup) is not None:
            wakeup.read()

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
            self._wakeup.nudge()

    def _handle(self, number: int, frame: FrameType | None, previous: Any) -> None:
        self._on_signal(number)
        if not callable(previous) and self._is_fatal(number):
            if self._fatal and self._wakeup is not None:
                self._wakeup.nudge()  # again, since `catch_up` on this thread may have read the first nudge
                time.sleep(_LONGEST_DELAY_SECONDS)  # the listener ends the process
            _die(number)
        elif callable(previous):
            self._flush()
            previous(number, frame)

    def _listen(self, wakeup: "_Wakeup") -> None:
        while wakeup.wait():
            wakeup.read()
            if number := self._fatal:
                with contextlib.suppress(Exception):
                    self._end_all()
                _die(number)


class _Wakeup:
    """Our wakeup descriptor. What arrives is passed on to the one that it replaced, such as asyncio's."""

    def __init__(self, on_signal: Callable[[int], None]) -> None:
        self._on_signal = on_signal
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(True)
        self._writer.setblocking(False)
        # A forked child shares the socket until it closes it. Linux can tell us who wrote, which lets us ignore the
        # child's signals.
        with contextlib.suppress(AttributeError, OSError):
            self._reader.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._replaced: tuple[int, int] | None = None
        """The descriptor that ours replaced, and a duplicate, since the original's number may be closed and reused."""
        self._reading = threading.RLock()
        self.take_over()

    def take_over(self) -> None:
        other = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        if other != self._writer.fileno():
            with self._reading, contextlib.suppress(OSError):
                self._let_go()
                self._replaced = None if other == -1 else (other, os.dup(other))

    def _let_go(self) -> None:
        replaced, self._replaced = self._replaced, None
        if replaced is not None:
            os.close(replaced[1])

    def nudge(self) -> None:
        with contextlib.suppress(OSError):
            self._writer.send(b"\0")

    def wait(self) -> bool:
        """Block until there is something to read. False once it is closed."""
        if self._reader.recv(1, socket.MSG_PEEK):
            return True
        self._reader.close()
        return False

    def read(self) -> None:
        # The main thread may be asleep in a fatal signal's handler, which interrupted its own reading.
        if self._reading.acquire(timeout=_READING_SECONDS):
            try:
                self._read()
            finally:
                self._reading.release()

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while (message := self._reader.recvmsg(256, socket.CMSG_SPACE(12), socket.MSG_DONTWAIT))[0]:
                numbers, credentials = message[0].replace(b"\0", b""), message[1]
                if credentials and struct.unpack_from("i", credentials[0][2])[0] not in (0, os.getpid()):
                    continue
                for number in numbers:
                    self._on_signal(number)
                if self._replaced is not None and numbers:
                    with contextlib.suppress(OSError):
                        os.write(self._replaced[1], numbers)

    def close(self, *, forked: bool) -> None:
        current = signal.set_wakeup_fd(-1)
        with contextlib.suppress(OSError, ValueError):
            if current != self._writer.fileno():
                signal.set_wakeup_fd(current)
            elif self._replaced is not None and os.path.sameopenfile(*self._replaced):
                signal.set_wakeup_fd(self._replaced[0])
        if forked:
            self._reader.close()
        else:
            self.read()
            self._writer.shutdown(socket.SHUT_WR)
        self._writer.close()
        self._let_go()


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
