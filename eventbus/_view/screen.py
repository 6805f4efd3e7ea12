"""Writes to a terminal or log stream that bars, other sinks and the user's own prints share."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, TextIO

from eventbus._view.streams import descriptor_of, has_room, write_what_fits

_LOCK_SECONDS = 1.0
_SECONDS_TO_FINISH_A_LINE = 0.1
screens_with_bars: list["Screen"] = []


class _Cursor:
    """What the program is doing with the terminal's last line."""

    is_mid_line = False
    prompts = 0

    @property
    def is_taken(self) -> bool:
        """A bar that was drawn now would overwrite the program's text."""
        return self.is_mid_line or self.prompts > 0


cursor = _Cursor()


class Screen:
    """A file-like view of a text stream that never raises for a closed pipe or a missing glyph."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._descriptor = descriptor_of(stream)
        self._unwritten = b""
        self._closed = stream is None
        self.encoding = getattr(stream, "encoding", None) or "utf-8"

    @property
    def is_terminal(self) -> bool:
        """Whether the cursor can be moved."""
        try:
            is_tty = self._stream is not None and self._stream.isatty()
        except (AttributeError, ValueError):
            return False
        return is_tty and os.environ.get("TERM") not in ("dumb", "unknown")

    @property
    def has_bar(self) -> bool:
        return any(other == self or (other.is_terminal and self.is_terminal) for other in screens_with_bars)

    @property
    def is_unicode(self) -> bool:
        return self.encoding.lower().startswith("utf")

    @property
    def width(self) -> int | None:
        """The terminal's columns as of now, or None for a file or pipe."""
        with contextlib.suppress(OSError):
            if self._descriptor is not None:
                return os.get_terminal_size(self._descriptor).columns or 80
        return 80 if self.is_terminal else None

    def write(self, text: str) -> None:
        """Never blocks. What the reader has no room for is kept, and goes first the next time."""
        if self._closed or self._stream is None:
            return
        data = text.encode(self.encoding, "backslashreplace")
        try:
            if has_room(self._stream):
                self._stream.flush()
            if self._descriptor is None:
                self._stream.write(data.decode(self.encoding))
                self._stream.flush()
            else:
                # Past the stream's buffer: a daemon thread that holds the buffer's lock at exit aborts
                # the interpreter, and bytes left in it for a closed pipe change the exit code.
                self._unwritten = write_what_fits(self._descriptor, self._unwritten + data)
        except (BrokenPipeError, ValueError):
            self._closed = True

    def wait_until_read(self) -> None:
        """Block until all has been written. Hold no lock while calling this, least of all tqdm's."""
        pause = 0.001
        while self._unwritten and not self._closed:
            time.sleep(pause)
            before = len(self._unwritten)
            self.write("")
            pause = 0.001 if len(self._unwritten) < before else min(2 * pause, 0.25)

    def print(self, text: str) -> None:
        """Write whole lines above any bars, and wait for the reader to take them."""
        with bars_lifted():
            self.write(text)
        self.wait_until_read()

    def flush(self) -> None:
        """Nothing is ever held back."""

    # tqdm compares streams to decide which bars `tqdm.write` has to lift.
    def __eq__(self, other: object) -> bool:
        return self._stream is (other._stream if isinstance(other, Screen) else other)

    def __hash__(self) -> int:
        return id(self._stream)


def running_kernel() -> object | None:
    """The notebook kernel that this code runs in, if it does."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


def bar_lock() -> Any:
    """The thread half of tqdm's lock. Creating its process half would fix multiprocessing's start method."""
    module = sys.modules.get("tqdm.std")
    return getattr(getattr(module, "TqdmDefaultWriteLock", None), "th_lock", None) or _lock_without_tqdm


@contextlib.contextmanager
def bars_locked() -> Iterator[None]:
    """After a second it goes on without the lock, whose holder may be stuck on an unread terminal."""
    lock = bar_lock()
    is_held = lock.acquire(timeout=_LOCK_SECONDS)
    try:
        yield
    finally:
        if is_held:
            lock.release()


@contextlib.contextmanager
def bars_lifted() -> Iterator[None]:
    """Take all tqdm bars off the screen while our own lines are printed, and draw them again below."""
    deadline = time.monotonic() + _SECONDS_TO_FINISH_A_LINE
    while True:
        with bars_locked():
            if not cursor.is_mid_line or time.monotonic() >= deadline:
                if cursor.is_mid_line and screens_with_bars:
                    screens_with_bars[0].write("\n")
                cursor.is_mid_line = False
                clear_bars()
                yield
                redraw_bars()
                return
        time.sleep(0.002)


def clear_bars() -> None:
    for bar in _bars():
        bar.clear(nolock=True)


def redraw_bars() -> None:
    for bar in _bars():
        bar.refresh(nolock=True)


def _bars() -> list[Any]:
    """Those that this thread may draw now."""
    lock = bar_lock()
    if cursor.is_taken or lock is _lock_without_tqdm or not lock._is_owned():  # noqa: SLF001
        return []
    instances = tuple(sys.modules["tqdm.std"].tqdm._instances)  # noqa: SLF001
    return [bar for bar in instances if hasattr(bar, "start_t") and _is_on_screen(bar.fp)]


def _is_on_screen(stream: Any) -> bool:
    stream = getattr(stream, "_wrapped", stream)  # tqdm wraps the file that it is given
    return isinstance(stream, Screen) or (Screen(stream).is_terminal and has_room(stream))


def _before_fork() -> None:
    # A child that inherited the lock from one of our threads would hang in its first tqdm call.
    lock = bar_lock()
    _held.lock = lock if lock.acquire(timeout=_LOCK_SECONDS) else None


def _after_fork() -> None:
    if _held.lock is not None:
        _held.lock.release()


_lock_without_tqdm = threading.RLock()
_held = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
