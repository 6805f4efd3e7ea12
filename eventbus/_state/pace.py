"""The rate of a run, and the time that it has left."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median_low

_WINDOW_MARKS = 60
_SECONDS_BETWEEN_MARKS = 1.0


class Pace:
    """Times training and evaluation apart, since they come at different rhythms.

    The rate covers about the last minute, or the last 60 steps if those take longer. It leaves
    out the first step, which often compiles, as soon as there is a second.
    """

    def __init__(self, step: int, time: float) -> None:
        self._next_mark_time = -math.inf
        self._first_step = self._step = step
        self._start_time = self._busy_time = self._accounted_until = time
        self._paused = 0.0
        self._marks: deque[tuple[int, float]] = deque(maxlen=_WINDOW_MARKS)
        self._evaluations: dict[int, float] = {}  # seconds spent evaluating after each recent step

    def stepped(self, times: Sequence[float], steps: Sequence[int]) -> None:
        """Note some steps.

        About one step a second is kept as a possible start of the window over which the rate is measured.
        """
        at = 0
        while (at := bisect_left(times, self._next_mark_time, at)) < len(times):
            self._marks.append((steps[at], times[at] - self._paused))
            self._next_mark_time, at = times[at] + _SECONDS_BETWEEN_MARKS, at + 1
        self._step, self._busy_time, self._accounted_until = steps[-1], times[-1] - self._paused, times[-1]

    def paused(self, until: float, *, recurs: bool) -> None:
        """Count the time since the last step or pause as not spent on training."""
        seconds = max(0.0, until - self._accounted_until)
        self._paused += seconds
        self._accounted_until = max(until, self._accounted_until)
        if recurs:
            self._evaluations[self._step] = self._evaluations.get(self._step, 0.0) + seconds
            if len(self._evaluations) > 8:
                del self._evaluations[next(iter(self._evaluations))]

    @property
    def rate(self) -> float | None:
        step, time = self._marks[0] if self._marks else (self._step, self._busy_time)
        if step >= self._step:
            step, time = self._first_step, self._start_time
        if self._step <= step or self._busy_time - time < 1e-9:
            return None
        return (self._step - step) / (self._busy_time - time)

    def eta(self, total_steps: int | None, now: float, *, evaluating: bool) -> float | None:
        rate = self.rate
        if rate is None or total_steps is None or self._step > total_steps:
            return None
        count, seconds_each = self._evaluations_to_come(total_steps)
        spent = min(max(0.0, now - self._accounted_until), seconds_each) if evaluating and count else 0.0
        return (total_steps - self._step) / rate + count * seconds_each - spent

    def _evaluations_to_come(self, total_steps: int) -> tuple[int, float]:
        # An evaluation before training says nothing about the interval, and its time includes setting up.
        rounds = {step: seconds for step, seconds in self._evaluations.items() if step > self._first_step}
        if not rounds:
            return 0, 0.0
        steps = sorted(rounds) if len(rounds) > 1 else [self._first_step, *rounds]
        interval = median_low(later - earlier for earlier, later in pairwise(steps))
        overdue = max(0, self._step - 1 - steps[-1]) // interval
        return max(0, (total_steps - steps[-1]) // interval - overdue), fmean(rounds.values())
