"""Tells the user about a fault that training survives.

This goes through `logging`: under `-W error`, `warnings.warn` would raise into the training loop.
"""

import contextlib
import logging
import os
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

from eventbus._support.bars import bars_lifted
from eventbus._support.secrets import redact
from eventbus._support.streams import descriptor_of, has_room, write_what_fits
from eventbus._support.text import clip, error_text, one_line

logger = logging.getLogger("eventbus")
_unsaid: deque[str] = deque(maxlen=100)


def warn(text: str) -> None:
    """Log a warning, with secrets masked. If the output is full, the warning is kept until there is room."""
    _unsaid.append(f"eventbus: {clip(one_line(redact(text)), 2000)}")
    say_unsaid()


def say_unsaid() -> None:
    # A thread that blocked in `logging` would hold a handler's lock, which the program needs to log and to exit.
    while _unsaid and all(map(has_room, _streams())):
        with bars_lifted(), contextlib.suppress(IndexError):  # another thread may have said it
            if rest := _say(_unsaid.popleft()):
                _unsaid.appendleft(rest)
                return


def _say(line: str) -> str:
    """Write one warning. Returns the part that did not fit."""
    descriptor = descriptor_of(sys.stderr)
    is_logged = logger.hasHandlers() or logger.filters or not logger.isEnabledFor(logging.WARNING)
    if is_logged or descriptor is None or not os.isatty(descriptor):
        logger.warning("%s", line)
        return ""
    # A terminal reports room even if only one byte fits, so `logging.lastResort` could block. Write only what fits.
    with contextlib.suppress(OSError):
        rest = write_what_fits(descriptor, f"{line}\n".encode(sys.stderr.encoding, "backslashreplace"))
        return rest.decode(sys.stderr.encoding, "ignore").removesuffix("\n")
    return ""


def _streams() -> Iterator[Any]:
    """The streams to which our log records would be written."""
    if not logger.hasHandlers():
        yield sys.stderr
    for each in (logger, logging.root) if logger.propagate else (logger,):
        yield from (getattr(handler, "stream", sys.stderr) for handler in each.handlers)


class WarnOnce:
    """Call it with a key and a text. It warns once for each key, and falls silent after 1,000 keys."""

    _MOST_KEYS = 1000

    def __init__(self) -> None:
        self._seen: set[object] = set()

    def __call__(self, key: object, text: str) -> None:
        if key not in self._seen and len(self._seen) < self._MOST_KEYS:
            self._seen.add(key)
            warn(text)


class Guard:
    """A `with` block that swallows exceptions, so that the code after it still runs. It warns once for each type."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._warn = WarnOnce()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self._warn(type(error), f"{self._what} failed: {error_text(error)}")
        return isinstance(error, Exception)
