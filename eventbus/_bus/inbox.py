"""The queue between the threads that report and the dispatcher."""

import math
import queue
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from eventbus._support.threads import Latch, on_own_thread

WAKING_BYTES = 2**20
_HOLDING_BYTES = 4 * 2**20
# Bulky entries get more room, so that training does not wait while one batch of images is encoded.
_BULKY_BYTES, _BULKY_HOLDING_BYTES = 2**15, 32 * 2**20
_LONGEST_HOLD_SECONDS = 5.0


@dataclass(eq=False)
class Request:
    """Asks for all that came before it to be written. The deadlines, on the monotonic clock, are its own."""

    closes: bool = False
    only: Callable[[Any], bool] | None = None
    """Picks the sinks to wait for."""
    deadline: float = math.inf
    """When the sinks must be done, for a request that ends a run or the bus."""
    give_up_at: float = math.inf
    """When to stop waiting for a device that does not deliver."""
    abandoned_run: str | None = None
    """A run whose device has been waited for already."""
    fault: str | None = None
    """The error that stopped that device."""
    ranks_seconds: float | None = math.inf
    """How long values may still wait for other ranks'. With None, they are left waiting."""
    reached: Latch = field(default_factory=Latch)
    drains: list["Drain"] = field(default_factory=list)

    def wait(self, deadline: float) -> bool:
        return self.reached.wait(deadline) and all(each.wait(deadline) and each.is_written for each in self.drains)


class Drain(Latch):
    """Opens when one sink has written all before a request, or has failed to."""

    is_written = True


class Inbox:
    """Producers take no lock, so a signal handler can use it wherever it interrupts.

    An entry is three items of one flat list: how to treat it, the thing itself, and its size in bytes. A tuple for
    each would be one more object for the garbage collector to follow. It soon drops one that holds only numbers.
    """

    def __init__(self) -> None:
        self.is_open = True
        self.is_polled = False
        """The dispatcher sets this while it looks in often, to see device values arrive."""
        self.requests: list[Request] = []
        """The requests that the dispatcher has not reached. Their deadlines also apply to the entries ahead of them."""
        self._entries: list[Any] = []
        self._bytes = 0
        self._bytes_to_act_at = WAKING_BYTES
        self._is_woken = self._has_bulk = False
        self._calls: queue.SimpleQueue[Latch | None] = queue.SimpleQueue()

    def put(self, how: Any, what: Any, size: int) -> None:
        if self.is_open:
            self._entries.extend((how, what, size))
            self._bytes = queued = self._bytes + size
            if queued >= self._bytes_to_act_at:
                self._make_room(size)

    def _make_room(self, size: int) -> None:
        self._has_bulk = self._has_bulk or size >= _BULKY_BYTES
        holding_bytes = _BULKY_HOLDING_BYTES if self._has_bulk else _HOLDING_BYTES
        # A worker that waited here could be the one that the dispatcher is waiting for.
        if self._bytes >= holding_bytes and not on_own_thread():
            emptied = Latch()
            self._calls.put(emptied)
            emptied.wait(monotonic() + _LONGEST_HOLD_SECONDS)
        else:
            self._bytes_to_act_at = holding_bytes
            self.wake()

    def wake(self) -> None:
        """The dispatcher otherwise comes round on a timer."""
        if not self._is_woken:
            self._calls.put(None)
            self._is_woken = True

    def submit(self, request: Request, *before: tuple[Any, Any, int]) -> Request:
        """Add a request. It goes in together with the entries `before` it, or not at all."""
        self._entries += (*(item for entry in before for item in entry), Request, request, 0)
        self.requests.append(request)
        self._calls.put(None)
        return request

    def open_requests(self) -> list[Request]:
        """For the dispatcher's thread."""
        for request in [each for each in self.requests if each.reached.is_open]:
            self.requests.remove(request)
        return list(self.requests)

    def is_empty(self) -> bool:
        return not self._entries

    def take(self, timeout: float) -> tuple[list[Any], bool]:
        """The entries so far, and whether somebody asked for them to be handled now."""
        calls = []
        try:
            calls.append(self._calls.get(timeout=max(0.0, timeout)))
            while True:
                calls.append(self._calls.get_nowait())
        except queue.Empty:
            pass
        self._is_woken = self._has_bulk = False
        self._bytes, self._bytes_to_act_at = 0, WAKING_BYTES
        count = len(self._entries)
        entries = self._entries[:count]
        del self._entries[:count]
        for emptied in filter(None, calls):
            emptied.open()
        return entries, bool(calls)
