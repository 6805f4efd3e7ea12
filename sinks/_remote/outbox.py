"""What one attempt has yet to send, and when."""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from eventbus import RunState


class Job(enum.IntEnum):
    """A kind of delivery. Of those that are due, the first in this order goes first."""

    OPENING = enum.auto()
    ALERTS = enum.auto()
    END = enum.auto()
    LIVE = enum.auto()
    RESULTS = enum.auto()
    POINTS = enum.auto()
    REACTIONS = enum.auto()
    CLOSING = enum.auto()


URGENT = (Job.ALERTS, Job.END)


class Outbox(ABC):
    """Hold the courier's lock while using one."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self._done_at = dict.fromkeys(Job, -math.inf)
        self._held_until: dict[tuple[Job, bool], float] = {}

    @abstractmethod
    def add(self, events: Sequence[Any], state: RunState) -> None:
        """Take what `Sink.write` was given."""

    @abstractmethod
    def gaps(self) -> dict[Job, float | None]:
        """The seconds that each job leaves between two of its turns. None means that it has nothing to send."""

    @abstractmethod
    def is_owed(self) -> bool:
        """Whether it holds something that the user must be warned of, if that is never delivered."""

    @abstractmethod
    def is_worth_waiting_for(self) -> bool:
        """Whether the sink's close should wait until it is delivered."""

    def is_full(self) -> bool:
        """Whether a replay should wait before it adds more."""
        return False

    def due_times(self) -> dict[Job, float]:
        """When each job should next run, on the monotonic clock. Once the run has ended, the gaps do not apply."""
        has_ended = self.state.end is not None
        return {
            job: max(self._done_at[job] + (0 if has_ended else gap), self._held_until.get((job, has_ended), -math.inf))
            for job, gap in self.gaps().items()
            if gap is not None
        }

    def mark_done(self, job: Job, now: float) -> None:
        self._done_at[Job.LIVE if job is Job.OPENING else job] = now

    def hold(self, job: Job, until: float, *, had_ended: bool) -> None:
        """A hold on a try that began before the run's end lapses with that end, so that each job gets a last try."""
        self._held_until[job, had_ended] = until
