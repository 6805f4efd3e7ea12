"""Puts Python log records on the bus."""

import logging
from typing import Protocol

from eventbus._support.threads import on_own_thread
from eventbus.events import Level


class _TakesMessages(Protocol):
    def message(self, text: str, level: Level = ...) -> None: ...


class LogHandler(logging.Handler):
    """Turns log records into `Message` events of a run.

    logging.getLogger().addHandler(eventbus.LogHandler(run))
    """

    def __init__(self, run: _TakesMessages, level: int | str = logging.NOTSET) -> None:
        super().__init__(level)
        self._run = run

    def emit(self, record: logging.LogRecord) -> None:
        # A library that logs while a sink delivers would otherwise feed that sink for ever.
        if on_own_thread() and record.name != "eventbus":
            return
        try:
            self._run.message(self.format(record), _level_of(record))
        except Exception:
            self.handleError(record)

    def handle(self, record: logging.LogRecord) -> bool:
        # No lock: a producer held back in `emit` must not block the worker that it waits for.
        wanted = bool(self.filter(record))
        if wanted:
            self.emit(record)
        return wanted


def _level_of(record: logging.LogRecord) -> Level:
    if record.levelno >= logging.ERROR:
        return "error"
    if record.levelno >= logging.WARNING:
        return "warning"
    return "info" if record.levelno >= logging.INFO else "debug"
