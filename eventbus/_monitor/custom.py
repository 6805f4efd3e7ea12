"""Users' own rules."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping
from time import monotonic
from typing import TypeAlias

from eventbus._monitor.rule import Finding, Rule
from eventbus._state.snapshot import RunState
from eventbus._support.text import error_text
from eventbus._support.threads import start_thread
from eventbus._support.warn import WarnOnce

Check: TypeAlias = Callable[[RunState], object]
"""Gives a text for as long as something is wrong."""

_PATIENCE_SECONDS = 0.1
_SHARE_OF_TIME = 0.1


class CheckOptions(Rule.Options):
    check: Check


class Checks:
    """Runs the user's rules on their own thread. The dispatcher spends at most a tenth of its time waiting for them."""

    def __init__(self, checks: Mapping[str, Check]) -> None:
        self._checks = checks
        self._open: set[str] = set()
        self._found: deque[tuple[str, Finding]] = deque()
        self._states: queue.SimpleQueue[RunState | None] = queue.SimpleQueue()
        self._idle = threading.Event()
        self._idle.set()
        self._rested_at = 0.0
        self._warn = WarnOnce()
        start_thread("rules", self._run)

    def ask(self, state: RunState) -> list[tuple[str, Finding]]:
        if self._idle.is_set():
            self._idle.clear()
            self._states.put(state)
            start = monotonic()
            if start > self._rested_at - 1:  # one second of credit, so that quick rules are always waited for
                self._idle.wait(_PATIENCE_SECONDS)
                self._rested_at = max(start, self._rested_at) + (monotonic() - start) / _SHARE_OF_TIME
        return [self._found.popleft() for _ in range(len(self._found))]

    def close(self) -> None:
        self._states.put(None)

    def _run(self) -> None:
        while (state := self._states.get()) is not None:
            for name, check in self._checks.items():
                try:
                    self._note(name, check(state))
                except KeyError:  # a metric that has yet to be logged
                    pass
                except Exception as error:
                    self._warn(name, f"alert rule {name!r} raised {error_text(error)}")
            self._idle.set()

    def _note(self, name: str, trouble: object) -> None:
        if trouble and name not in self._open:
            self._open.add(name)
            self._found.append((name, Finding(trouble if isinstance(trouble, str) else f"{name} holds")))
        elif not trouble and name in self._open:
            self._open.remove(name)
            self._found.append((name, Finding(f"{name} no longer holds", "info")))
