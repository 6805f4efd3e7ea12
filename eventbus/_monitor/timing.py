"""The rules about a run's pace."""

import math
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from time import monotonic

from pydantic import Field

from eventbus import events as ev
from eventbus._monitor.places import place_in
from eventbus._monitor.rule import Finding, Rule
from eventbus._state.rows import Block, Item, first_of
from eventbus._view import format as fmt

_WARM_UP = 3
_GAPS_KEPT = 25


class Jumps:
    """Notices when the wall clock is set, by comparing it with the monotonic one.

    A clock that has never kept pace with the monotonic clock is a test's, so its jumps are not reported.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last = clock(), monotonic()
        self._ticks = False

    def has_jumped(self) -> bool:
        last, self._last = self._last, (self._clock(), monotonic())
        passed, truly = (now - before for now, before in zip(self._last, last, strict=True))
        self._ticks |= abs(passed - truly) < min(truly / 10, 0.001)
        return self._ticks and abs(passed - truly) > 0.5


class Stall(Rule):
    """Alerts when a run reports no progress for too long. The first steps may compile, so they have no time limit."""

    name = "stall"

    class Options(Rule.Options):
        seconds: float = Field(50.0, gt=0)
        factor: float = Field(10.0, gt=1)
        abort: bool = False

    def __init__(self, options: Options) -> None:
        self._options = options
        self._thread = threading.get_ident()
        self._last: Item | None = None
        self._silent_since: float | None = None
        """When the run last made progress. None while a silence cannot count as a stall."""
        self._others_evaluate_until = -math.inf
        self._gaps: deque[float] = deque(maxlen=_GAPS_KEPT)
        self._batch_gaps: deque[float] = deque(maxlen=_GAPS_KEPT)
        self._chores: dict[type[Item], float] = {}
        self._total: int | None = None
        self._is_open = False

    def observe(self, items: Sequence[Item]) -> Iterator[Finding]:
        for item in items:
            if item.__traits__.is_remark:
                continue
            first = first_of(item)
            gap = 0.0 if self._silent_since is None else max(0.0, first.time - self._silent_since)
            self._note_gaps(item, gap)
            if isinstance(item, ev.EvalEnd | ev.PredictEnd) and item.lag_seconds:
                self._others_evaluate_until = item.time + item.lag_seconds
            elif type(item) is Block and item.has_steps:
                self._others_evaluate_until = -math.inf
            self._last = item.part(-1) if type(item) is Block else item
            self._silent_since = max(item.time, self._others_evaluate_until)
            if self._is_open:
                self._is_open = False
                yield Finding(f"progress has resumed after {fmt.duration(gap)}", "info", first.step)

    def _note_gaps(self, item: Item, gap: float) -> None:
        if type(item) is Block and item.has_steps:
            times = item.updates[0]
            self._gaps += (gap, *(later - earlier for earlier, later in pairwise(times[-_GAPS_KEPT - 1 :])))
            if totals := item.newest_totals():
                self._total = totals.steps
        elif type(item) is ev.EvalStep or type(item) is ev.PredictStep:
            self._batch_gaps.append(gap)
        elif type(item) is ev.RunStart:
            self._total = item.total_steps
        elif self._gaps:  # saving, or scoring a whole set, will take about as long next time
            self._chores[type(item)] = max(self._chores.get(type(item), 0.0) / 4, gap)

    def count_from(self, time: float | None) -> None:
        """Count the silence from `time` instead. With None, no stall is reported until the run makes progress again."""
        if self._silent_since is not None:
            self._silent_since = time

    def _is_warm(self) -> bool:
        # An evaluation before training says nothing of how long the first steps take.
        is_in_pass = isinstance(self._last, ev.EvalStep | ev.PredictStep)
        return len(self._batch_gaps if is_in_pass and not self._gaps else self._gaps) >= _WARM_UP

    def _usual_gap(self) -> float:
        return max(median(gaps) for gaps in (self._gaps, self._batch_gaps) if gaps)

    def overdue(self, now: float) -> float:
        """The silence so far, as a share of what would be a stall."""
        if self._last is None or self._silent_since is None or not self._is_warm():
            return 0.0
        chore = max(self._chores.values(), default=0.0)
        limit = max(self._options.seconds, self._options.factor * self._usual_gap(), 2 * chore)
        # A pass's first batch may compile, and after the last step come saving and uploading.
        is_unusual = self._last.__traits__.marks_a_pass or self._last.step == self._total
        return (now - self._silent_since) / (limit * (5 if is_unusual else 1))

    def check(self, now: float, about_ranks: Callable[[], str]) -> Iterator[Finding]:
        if self._is_open or self._last is None or self._silent_since is None or self.overdue(now) < 1:
            return
        self._is_open = True
        pace = f"a step or batch usually takes {fmt.duration(self._usual_gap())}"
        text = f"no progress for {fmt.duration(now - self._silent_since)} after step {self._last.step}; {pace}"
        headline, _, their_stack = about_ranks().partition("\n")
        parts = [f"{text}. {headline}" if headline else text, "The training thread is at:", self.stack(), their_stack]
        yield Finding("\n".join(filter(None, parts)))

    def place(self) -> str:
        return place_in(sys._current_frames().get(self._thread))  # noqa: SLF001

    def stack(self) -> str:
        frame = sys._current_frames().get(self._thread)  # noqa: SLF001
        return "".join(traceback.format_stack(frame, limit=8)).rstrip() if frame else "  (it has ended)"


class Slowdown(Rule):
    """Compares stretches of back-to-back steps, so that evaluation and one long pause do not count."""

    name = "slowdown"
    _STRETCH_STEPS, _STRETCH_SECONDS = 10, 5.0
    _STRETCHES_TO_CHANGE = 4

    class Options(Rule.Options):
        factor: float = Field(1.7, gt=1)

    def __init__(self, options: Options) -> None:
        self._factor = options.factor
        self._last_time: float | None = None
        self._steps, self._seconds = 0, 0.0
        self._usual: deque[float] = deque(maxlen=60)
        self._changed: list[float] = []
        self._is_open = False

    def observe(self, items: Sequence[Item]) -> Iterator[Finding]:
        for item in items:
            if type(item) is Block:
                yield from self._add_steps(*item.updates)
            elif type(item) in (ev.EvalEnd, ev.PredictEnd, ev.Checkpoint):
                self._last_time = None

    def _add_steps(self, times: list[float], steps: list[int]) -> Iterator[Finding]:
        # If these steps cannot complete a stretch, which is usual for quick steps, add them all at once.
        are_few = (
            bool(times)
            and self._last_time is not None
            and self._seconds + times[-1] - self._last_time < self._STRETCH_SECONDS
        )
        for at in range(len(times) - 1 if are_few else 0, len(times)):
            if self._last_time is not None:
                self._steps += len(times) if are_few else 1
                self._seconds += max(0.0, times[at] - self._last_time)
            self._last_time = times[at]
            if self._seconds >= self._STRETCH_SECONDS and self._steps >= self._STRETCH_STEPS:
                yield from self._judge(self._seconds / self._steps, steps[at])
                self._steps, self._seconds = 0, 0.0

    def _judge(self, pace: float, step: int) -> Iterator[Finding]:
        usual = median(self._usual) if len(self._usual) >= _WARM_UP else pace
        is_slow = pace > usual * ((1 + self._factor) / 2 if self._is_open else self._factor)
        if not is_slow:
            self._usual.append(pace)
        self._changed = [*self._changed, pace] if is_slow != self._is_open else []
        if len(self._changed) >= self._STRETCHES_TO_CHANGE:
            now, self._changed, self._is_open = median(self._changed), [], is_slow
            if is_slow:
                yield Finding(f"slowed from {fmt.rate(1 / usual)} to {fmt.rate(1 / now)}", step=step)
            else:
                yield Finding(f"back at {fmt.rate(1 / now)}", "info", step)
