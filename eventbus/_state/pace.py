"""The rate of a run, and the time that it has left."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median_low

_WINDOW_MARKS = 60
_SECONDS_BETWEEN_MARKS = 1.0
_MOST_EVALUATIONS = 8


@dataclass
class Pace:
    """Times training and evaluation apart, since they come at different rhythms.

    The rate covers about the last minute, or the last 60 steps if those take longer. It leaves
    out the first step, which often compiles, as soon as there is a second.
    """

    first_step: int
    start_time: float
    step: int
    busy_time: float
    accounted_until: float
    next_mark_time: float = 0.0
    paused_seconds: float = 0.0
    marks: tuple[tuple[int, float], ...] = ()
    evaluations: tuple[tuple[int, float], ...] = ()
    """The seconds spent evaluating after each recent step."""
    stepped_at: float | None = None
    others_evaluate_until: float = 0.0

    @classmethod
    def starting_at(cls, step: int, time: float) -> "Pace":
        return cls(step, time, step, time, time)

    def stepped(self, times: Sequence[float], steps: Sequence[int]) -> None:
        """Note some steps.

        About one step a second is kept as a possible start of the window over which the rate is measured.
        """
        if self.others_evaluate_until > self.accounted_until:
            self.paused(min(times[0], self.others_evaluate_until), recurs=self.step in dict(self.evaluations))
        self.others_evaluate_until = 0.0
        at, marks = 0, []
        while (at := bisect_left(times, self.next_mark_time, at)) < len(times):
            marks.append((steps[at], times[at] - self.paused_seconds))
            self.next_mark_time, at = times[at] + _SECONDS_BETWEEN_MARKS, at + 1
        self.marks = (*self.marks, *marks)[-_WINDOW_MARKS:]
        self.step, self.busy_time, self.accounted_until = steps[-1], times[-1] - self.paused_seconds, times[-1]
        self.stepped_at = times[-1]

    def paused(self, until: float, *, recurs: bool, lag: float | None = None) -> None:
        """Count the time since the last step or pause as not spent on training.

        Other ranks go on for `lag` seconds. That counts too, as far as it holds the next step up.
        """
        if lag:
            self.others_evaluate_until = max(self.others_evaluate_until, until + lag)
        seconds = max(0.0, until - self.accounted_until)
        self.paused_seconds += seconds
        self.accounted_until = max(until, self.accounted_until)
        if recurs:
            evaluations = dict(self.evaluations)
            evaluations[self.step] = evaluations.get(self.step, 0.0) + seconds
            self.evaluations = tuple(evaluations.items())[-_MOST_EVALUATIONS:]

    @property
    def rate(self) -> float | None:
        step, time = self.marks[0] if self.marks else (self.step, self.busy_time)
        if step >= self.step:
            step, time = self.first_step, self.start_time
        if self.step <= step or self.busy_time - time < 1e-9:
            return None
        return (self.step - step) / (self.busy_time - time)

    def eta(self, total_steps: int | None, now: float, *, evaluating: bool) -> float | None:
        rate = self.rate
        if rate is None or total_steps is None or self.step > total_steps:
            return None
        count, seconds_each = self._evaluations_to_come(total_steps)
        spent = min(max(0.0, now - self.accounted_until), seconds_each) if evaluating and count else 0.0
        return (total_steps - self.step) / rate + count * seconds_each - spent

    def _evaluations_to_come(self, total_steps: int) -> tuple[int, float]:
        # An evaluation before training says nothing about the interval, and its time includes setting up.
        rounds = {step: seconds for step, seconds in self.evaluations if step > self.first_step}
        if not rounds:
            return 0, 0.0
        steps = sorted(rounds) if len(rounds) > 1 else [self.first_step, *rounds]
        interval = median_low(later - earlier for earlier, later in pairwise(steps))
        overdue = max(0, self.step - 1 - steps[-1]) // interval
        return max(0, (total_steps - steps[-1]) // interval - overdue), fmean(rounds.values())
