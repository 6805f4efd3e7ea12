"""The rules about a run's pace."""

import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from statistics import median

from pydantic import Field

from eventbus import events as ev
from eventbus._monitor.rule import Finding, Rule
from eventbus._support.optional import running_kernel
from eventbus._view import format as fmt

_NO_PROGRESS = (ev.Message, ev.Alert, ev.SystemStats)
_PASS_STARTS = (ev.EvalStart, ev.PredictStart)
_WARM_UP = 3


class Stall(Rule):
    """Anything that a run reports counts as progress. The first steps may compile, so they get no limit."""

    name = "stall"

    class Options(Rule.Options):
        seconds: float = Field(50.0, gt=0)
        factor: float = Field(10.0, gt=1)

    def __init__(self, options: Options) -> None:
        self._options = options
        self._thread = threading.get_ident()
        self._last: ev.Event | None = None
        self._gaps: deque[float] = deque(maxlen=25)
        self._batch_gaps: deque[float] = deque(maxlen=25)
        self._chores: dict[type[ev.Event], float] = {}
        self._total: int | None = None
        self._is_open = False

    def observe(self, events: Sequence[ev.Event]) -> Iterator[Finding]:
        for event in events:
            kind, last = type(event), self._last
            if kind in _NO_PROGRESS:
                continue
            gap = 0.0 if last is None else event.time - last.time
            if kind is ev.Step:
                self._gaps.append(gap)
            elif kind is ev.EvalStep or kind is ev.PredictStep:
                self._batch_gaps.append(gap)
            elif self._gaps:  # saving, or scoring a whole set, will take about as long next time
                self._chores[kind] = max(self._chores.get(kind, 0.0) / 4, gap)
            if type(event) is ev.RunStart:
                self._total = event.total_steps
            elif type(event) is ev.Step and event.totals is not None:
                self._total = event.totals.steps
            self._last = event
            if self._is_open:
                self._is_open = False
                yield Finding(f"progress has resumed after {fmt.duration(gap)}", "info", event.step)

    def _is_warm(self) -> bool:
        # An evaluation before training says nothing of how long the first steps take.
        is_in_pass = isinstance(self._last, ev.EvalStep | ev.PredictStep)
        return len(self._batch_gaps if is_in_pass and not self._gaps else self._gaps) >= _WARM_UP

    def _usual_gap(self) -> float:
        return max(median(gaps) for gaps in (self._gaps, self._batch_gaps) if gaps)

    def overdue(self, now: float) -> float:
        """The silence so far, as a share of what would be a stall."""
        if self._last is None or not self._is_warm():
            return 0.0
        chore = max(self._chores.values(), default=0.0)
        limit = max(self._options.seconds, self._options.factor * self._usual_gap(), 2 * chore)
        # A pass's first batch may compile, and after the last step come saving and uploading.
        is_unusual = type(self._last) in _PASS_STARTS or self._last.step == self._total
        return (now - self._last.time) / (limit * (5 if is_unusual else 1))

    def check(self, now: float, about_ranks: str) -> Iterator[Finding]:
        if self._is_open or self._last is None or self.overdue(now) < 1 or self._is_between_cells():
            return
        self._is_open = True
        pace = f"a step or batch usually takes {fmt.duration(self._usual_gap())}"
        text = f"no progress for {fmt.duration(now - self._last.time)} after step {self._last.step}; {pace}"
        headline, _, their_stack = about_ranks.partition("\n")
        parts = [f"{text}. {headline}" if headline else text, "The training thread is at:", self.stack(), their_stack]
        yield Finding("\n".join(filter(None, parts)))

    def stack(self) -> str:
        frame = sys._current_frames().get(self._thread)
        return "".join(traceback.format_stack(frame, limit=8)).rstrip() if frame else "  (it has ended)"

    def _is_between_cells(self) -> bool:
        frame = sys._current_frames().get(self._thread)
        if frame is None or running_kernel() is None or self._thread != threading.main_thread().ident:
            return False
        return all(each.f_code.co_name != "run_code" for each, _ in traceback.walk_stack(frame))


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

    def observe(self, events: Sequence[ev.Event]) -> Iterator[Finding]:
        for event in events:
            if type(event) is ev.Step:
                if self._last_time is not None:
                    self._steps += 1
                    self._seconds += event.time - self._last_time
                self._last_time = event.time
                if self._seconds >= self._STRETCH_SECONDS and self._steps >= self._STRETCH_STEPS:
                    yield from self._judge(self._seconds / self._steps, event.step)
                    self._steps, self._seconds = 0, 0.0
            elif type(event) in (ev.EvalEnd, ev.PredictEnd, ev.Checkpoint):
                self._last_time = None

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
