"""Tells the user about a fault that training survives.

This goes through `logging`: under `-W error`, `warnings.warn` would raise into the training loop.
"""

import logging

from eventbus._support.secrets import redact
from eventbus._view.format import one_line
from eventbus._view.screen import bars_lifted

logger = logging.getLogger("eventbus")


def warn(text: str) -> None:
    with bars_lifted():
        logger.warning("eventbus: %s", one_line(redact(text)))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


class WarnOnce:
    """Warns once for each key, and falls silent if the keys never stop coming."""

    _MOST_KEYS = 1000

    def __init__(self) -> None:
        self._seen: set[object] = set()

    def __call__(self, key: object, text: str) -> None:
        if key not in self._seen and len(self._seen) < self._MOST_KEYS:
            self._seen.add(key)
            warn(text)


class Guard:
    """A `with` block whose failure is one warning, so that what follows it still happens."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._warn = WarnOnce()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self._warn(type(error), f"{self._what} failed: {describe(error)}")
        return isinstance(error, Exception)
