"""Says which delivery is next, at a cost that does not grow with the number of runs."""

import heapq
import itertools
import math
from collections import OrderedDict
from typing import Generic, TypeVar

from eventbus.sinks._remote.outbox import URGENT, Job, Outbox

Box = TypeVar("Box", bound=Outbox)


class Agenda(Generic[Box]):
    def __init__(self) -> None:
        self._due: dict[Job, OrderedDict[Box, None]] = {job: OrderedDict() for job in Job}
        self._reviews: list[tuple[float, int, Box]] = []
        self._next_review: dict[Box, float] = {}
        self._numbers = itertools.count()

    @property
    def has_urgent(self) -> bool:
        return any(self._due[job] for job in URGENT)

    @property
    def next_time(self) -> float:
        """When more may become due."""
        return self._reviews[0][0] if self._reviews else math.inf

    def review(self, outbox: Box, now: float) -> None:
        """Call it whenever the outbox has changed."""
        times = outbox.due_times()
        for job, queue in self._due.items():
            if times.get(job, math.inf) <= now:
                queue.setdefault(outbox)
            else:
                queue.pop(outbox, None)
        later = min((time for time in times.values() if time > now), default=math.inf)
        if later < self._next_review.get(outbox, math.inf):
            self._next_review[outbox] = later
            heapq.heappush(self._reviews, (later, next(self._numbers), outbox))

    def take(self, now: float) -> tuple[Job, Box] | None:
        """The first job of the attempt that is most urgent, and has waited longest."""
        while self.next_time <= now:
            time, _, outbox = heapq.heappop(self._reviews)
            if self._next_review.get(outbox) == time:
                del self._next_review[outbox]
                self.review(outbox, now)
        for queue in (self._due[job] for job in (*URGENT, *Job)):
            if queue:
                outbox = next(iter(queue))
                job = min(job for job in Job if outbox in self._due[job])
                del self._due[job][outbox]
                return job, outbox
        return None
