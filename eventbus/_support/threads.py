"""Our background threads, and a way to wait for them that a signal cannot break."""

import atexit
import math
import threading
from collections.abc import Callable
from time import monotonic

_SECONDS_AT_EXIT = 5.0


class _OwnThread(threading.Thread):
    pass


class _TorchThread(_OwnThread):
    pass


def start_thread(name: str, target: Callable[[], None]) -> threading.Thread:
    """Start a background thread. It cannot hold up the exit, and what it logs does not come back as messages."""
    return _start(_OwnThread, name, target)


def start_torch_thread(name: str, target: Callable[[], None]) -> threading.Thread:
    """The exit waits a little for this one, since a thread that comes back from torch during it aborts the process."""
    return _start(_TorchThread, name, target)


def _start(kind: type[_OwnThread], name: str, target: Callable[[], None]) -> threading.Thread:
    thread = kind(target=target, name=f"eventbus-{name}", daemon=True)
    thread.start()
    return thread


@atexit.register  # before the handlers that end these threads are registered, so it runs after them
def _await_torch_threads() -> None:
    deadline = monotonic() + _SECONDS_AT_EXIT
    for thread in threading.enumerate():
        if isinstance(thread, _TorchThread):
            thread.join(max(0.0, deadline - monotonic()))


def on_own_thread() -> bool:
    return isinstance(threading.current_thread(), _OwnThread)


class Latch:
    """A flag that opens once and stays open.

    Unlike `threading.Event`, it cannot be left locked by a Ctrl-C during `wait`.
    """

    def __init__(self) -> None:
        self.is_open = False
        self._closed = threading.Lock()
        self._closed.acquire()

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._closed.release()

    def wait(self, deadline: float = math.inf) -> bool:
        """Whether it opened by `deadline`, a time on the monotonic clock."""
        while not self.is_open and (seconds := deadline - monotonic()) > 0:
            if self._closed.acquire(timeout=min(seconds, 1.0)):
                self._closed.release()
        return self.is_open
