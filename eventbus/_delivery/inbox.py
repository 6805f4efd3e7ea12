"""The queue between the training thread and the dispatcher."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from eventbus._support.threads import on_own_thread
from eventbus.events import Event

_HIGH_WATER = 2048
_LONGEST_HOLD_SECONDS = 5.0

Draft: TypeAlias = tuple[Callable[..., Event], dict[str, Any]]
"""An event that is yet to be built, and its fields. Building is left to the dispatcher."""


class Barrier:
    """Passes through the inbox. Once `reached`, `drained` has an event for each sink."""

    def __init__(self, *, closes: bool) -> None:
        self.closes = closes
        self.reached = threading.Event()
        self.drained: list[threading.Event] = []


Item: TypeAlias = Draft | Event | Barrier


class Inbox:
    """Producers take no shared lock, so a signal handler can use it wherever it interrupts."""

    def __init__(self) -> None:
        self.is_open = True
        self._items: deque[Item] = deque()
        self._calls: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()

    def put(self, item: Item) -> None:
        if self.is_open:
            self._items.append(item)
            if len(self._items) >= _HIGH_WATER:
                self._hold_back()

    def put_all(self, items: Iterable[Item]) -> None:
        self._items.extend(items)
        while len(self._items) >= _HIGH_WATER:
            self._hold_back()

    def _hold_back(self) -> None:
        # A worker that waited here could be the one that the dispatcher is waiting for.
        if not on_own_thread():
            emptied = threading.Event()
            self._calls.put(emptied)
            emptied.wait(_LONGEST_HOLD_SECONDS)

    def put_now(self, item: Item) -> None:
        """Add an item and wake the dispatcher, which otherwise comes round on a timer."""
        self._items.append(item)
        self._calls.put(None)

    def is_empty(self) -> bool:
        return not self._items

    def take(self, timeout: float) -> list[Item]:
        try:
            emptied = self._calls.get(timeout=timeout)
        except queue.Empty:
            emptied = None
        pop = self._items.popleft
        items = [pop() for _ in range(len(self._items))]
        if emptied is not None:
            emptied.set()
        return items
