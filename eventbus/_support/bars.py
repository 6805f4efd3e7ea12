"""Shares a terminal's last lines between progress bars, our own rows and the program's prints."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from eventbus._support.screen import Screen
from eventbus._support.streams import has_room

_LOCK_SECONDS = 1.0
_SECONDS_TO_FINISH_A_LINE = 0.1
screens_with_bars: list[Screen] = []


class _Cursor:
    """What the program is doing with the terminal's last line."""

    is_mid_line = False
    prompts = 0
    is_forked = False

    @property
    def is_taken(self) -> bool:
        """A bar that was drawn now would overwrite the program's text."""
        return self.is_mid_line or self.prompts > 0


cursor = _Cursor()


def has_bar(screen: Screen) -> bool:
    return any(other == screen or (other.is_terminal and screen.is_terminal) for other in screens_with_bars)


def print_above_bars(screen: Screen, text: str) -> None:
    """Write whole lines, and wait for the reader to take them."""
    if screen.is_terminal:  # the program's own bars may have left something on these rows
        text = "".join(f"\x1b[K{line}" for line in text.splitlines(keepends=True))
    with bars_lifted():
        screen.write(text)
    screen.wait_until_read()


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
    # A forked child's copy of a bar is as old as the fork. The parent draws it again soon.
    if cursor.is_forked:
        return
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


def _in_forked_child() -> None:
    cursor.is_forked = True
    _after_fork()


_lock_without_tqdm = threading.RLock()
_held = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_child)
