"""Lets a rank stop only where all ranks do. A thread talks to the store, and the training thread never does."""

import contextlib
import math
import queue
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Protocol

from eventbus._monitor.store import seconds_to_tick
from eventbus._run.ballot import Ballot, Promise, Result, seconds_between_looks, seconds_to_answer
from eventbus._support.text import error_text
from eventbus._support.threads import start_torch_thread

_READS_COMPARED = 8
_SPARE_SECONDS = 3.0
_CLOSE_SECONDS = 2.0
# A refused round has held training up. A program that asks at every step must not pay that each time.
_PATIENCES_BETWEEN_ROUNDS = 20


class Position(Protocol):
    step: int


class Round:
    """One attempt to agree."""

    def __init__(self) -> None:
        self.limit: int | None = None
        """From this step on, a read waits for the result."""
        self.deadline = math.inf
        self.result: Result | None = None


class Agreement:
    """`connect` gives None while there is no store.

    `tell` is called with the reason when a request that was made on this rank is refused.
    """

    def __init__(
        self,
        world_size: int,
        position: Position,
        connect: Callable[[], Ballot | None],
        tell: Callable[[str], None],
    ) -> None:
        self._position, self._connect, self._tell = position, connect, tell
        self._look_seconds, self._patience = seconds_between_looks(world_size), seconds_to_answer(world_size)
        self.was_heeded = False
        self._first = position.step
        self._reads = deque([self._first], maxlen=_READS_COMPARED)
        self._round: Round | None = None
        self._is_requested = self._is_closing = False
        self._resting_until = -math.inf
        self._failure: str | None = None
        # Both are reentrant, as a signal's handler may ask for a stop.
        self._lock = threading.RLock()
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = start_torch_thread("stop", self._run)

    def request(self) -> None:
        """Ask for a round, which is put off for a while after a refusal."""
        self._is_requested = True
        if monotonic() >= self._resting_until:
            self._open_round()

    def request_now(self) -> Round:
        self._is_requested = True
        return self._open_round()

    def _open_round(self) -> Round:
        with self._lock:
            current = self._round
            if current is None:
                current = self._round = Round()
                self._wakes.put(None)
            if self._failure is not None:
                self._settle(current, self._failure)
            return current

    @property
    def is_due(self) -> bool:
        current = self._round
        return current is not None and isinstance(current.result, int) and self._position.step >= current.result

    def heed(self) -> bool:
        """On the training thread: whether to stop now. It waits only while a round is undecided."""
        step = self._position.step
        is_new = step != self._reads[-1]
        if is_new:
            self._reads.append(step)  # before the round is looked at, so that no promise can miss this read
        if (current := self._round) is None:
            return False
        if is_new:
            self._bind(current, step)
            self._wakes.put(None)
        while current.result is None and current.limit is not None and step >= current.limit:
            if monotonic() > current.deadline:
                self._settle(current, "the store does not answer")
            sleep(0.002)
        self.was_heeded = self.is_due
        return self.was_heeded

    def close(self) -> None:
        self._is_closing = True
        self._wakes.put(None)
        self._thread.join(_CLOSE_SECONDS)  # so that it can tell the other ranks

    def _bind(self, current: Round, limit: int) -> int:
        with self._lock:
            if current.limit is None:
                self._extend(current)
                current.limit = limit
            return current.limit

    def _extend(self, current: Round) -> bool:
        """Give the store time for one more exchange. Returns False if the training thread has given up on it."""
        with self._lock:
            current.deadline = monotonic() + self._patience + _SPARE_SECONDS
            return current.result is None

    def _settle(self, current: Round, result: Result) -> None:
        with self._lock:
            if current.result is not None:
                return
            if isinstance(result, str):
                if self._is_requested and not self._is_closing:
                    self._tell(result)
                self._round, self._is_requested = None, False
                self._resting_until = monotonic() + _PATIENCES_BETWEEN_ROUNDS * self._patience
            current.result = result

    def _run(self) -> None:
        ballot = None
        try:
            while not self._is_closing:
                ballot = ballot or self._connect()  # the process group may be set up after the run has started
                if self._is_requested:
                    self.request()
                if self._round is None and ballot is not None and ballot.is_called():
                    self._open_round()
                if (current := self._round) is not None:
                    if ballot is not None:
                        self._settle(current, self._take_part(ballot, current))
                    elif self._has_read():
                        self._settle(current, "its ranks have no torch.distributed store to agree through")
                    if isinstance(current.result, int):
                        return
                self._rest()
        except Exception as error:
            self._failure = f"the store is out of reach ({error_text(error).splitlines()[0][:200]})"
        finally:
            self._failure = self._failure or "the run has ended"
            if (current := self._round) is not None:
                self._settle(current, self._failure)

    def _has_read(self) -> bool:
        """A read before the first step does not count, since this rank may never report one."""
        return self._reads[-1] != self._first

    def _rest(self) -> None:
        with contextlib.suppress(queue.Empty):
            self._wakes.get(timeout=seconds_to_tick(self._look_seconds))

    def _take_part(self, ballot: Ballot, current: Round) -> Result:
        if self._is_requested:
            ballot.call()
        if not self._has_read():
            # A loop may read only once an epoch, or never. So the round stays open until some rank's first read.
            ballot.excuse()
            while not self._has_read():
                if self._is_closing:
                    return "the run has ended"
                if (refusal := ballot.result()) is not None:
                    return str(refusal)
                self._rest()
        # Steps are counted from the start, as a program may pass `start_step` on rank 0 alone.
        step, reads = self._position.step - self._first, [each - self._first for each in self._reads.copy()]
        limit = self._bind(current, self._reads[-1] + 1) - self._first
        self._extend(current)
        result = ballot.promise(Promise(limit, step, reads), lambda: not self._is_closing)
        for meeting in ("ready", "go"):
            if isinstance(result, int) and self._extend(current):
                result = ballot.confirm(meeting, result)
        return result if isinstance(result, str) else self._first + result
