"""Assigns an attempt's time to its uses. Each stretch between two events is judged by the event that ends it."""

import copy
from bisect import bisect_right
from dataclasses import dataclass, field
from operator import sub

from eventbus import events as ev
from eventbus._state.account import USES, Account, Use
from eventbus._state.rank_figures import STRAGGLER_SECONDS
from eventbus._state.rows import Block, Item

# As for the stall alert. Such a pause with no alert may be anything, such as a notebook between two cells.
_PAUSE_SECONDS, _PAUSE_STEPS = 50.0, 10
_MOST_OF_IT = 0.9


@dataclass
class Ledger:
    """The result does not depend on how the steps are cut into blocks, so it is the same live and afterwards."""

    until: float
    """All time before this has been assigned."""
    reached: int
    """The furthest step of earlier attempts."""
    earlier: Account | None = None
    """Of the attempts before, so that the next one need not look at them."""
    seconds: dict[Use, float] = field(default_factory=lambda: dict.fromkeys(USES, 0.0))
    """The waits for data and for slow ranks are still within the steps."""
    steps: int = 0
    is_starting: bool = True
    has_logged: bool = False
    is_in_pass: bool = False
    is_stalled: bool = False
    untimed_checkpoints: int = 0
    untimed_evaluations: int = 0
    waited: float = 0.0
    """The last `data_wait_seconds`."""
    measured: float = 0.0
    """The time of the steps until then."""
    recent_stalls: float = 0.0
    recent_pauses: float = 0.0
    """Both are since then."""
    waited_in_stalls: float = 0.0
    straggled: float = 0.0
    others_evaluate_until: float = 0.0
    """Rank 0's next step may have to wait that long."""

    def copy(self) -> "Ledger":
        twin = copy.copy(self)
        twin.seconds = dict(self.seconds)
        return twin

    def apply(self, item: Item) -> None:
        match item:
            case Block() if item.has_steps:
                self._add_steps(*item.updates)
            case Block() | ev.Log():
                self.has_logged = True
            case ev.Step():
                self._add_steps([item.time], [item.step])
            case ev.EvalStart() | ev.PredictStart():
                self._close(self._current_use(), item.time)
                self.is_in_pass = True
            case ev.EvalStep() | ev.PredictStep():
                self._close("evaluation", item.time)
                self.is_in_pass = True
            case ev.EvalEnd() | ev.PredictEnd():
                self._end_pass(item.time, item.seconds)
                if item.lag_seconds:
                    self.others_evaluate_until = max(self.others_evaluate_until, item.time + item.lag_seconds)
            case ev.Checkpoint():
                if item.seconds is None:
                    self.untimed_checkpoints += 1
                self._close_timed("checkpoints", item.time, item.seconds)
                self._note_waits(item.data_wait_seconds)
            case ev.EpochStart() | ev.EpochEnd() | ev.Sample():
                self._close(self._current_use(), item.time)
            case ev.Alert(rule="stall", rank=0) if item.level != "info":
                self.is_stalled = True
            case ev.SystemStats() if not self.is_stalled:
                self._note_waits(item.data_wait_seconds)
                self.straggled = item.metrics.get(STRAGGLER_SECONDS, self.straggled)
            case ev.RunEnd():
                self.straggled = item.system.get(STRAGGLER_SECONDS, self.straggled)
                # If it ended well with no step, it was not on its way to one.
                if item.status in ev.WENT_WELL:
                    self.is_starting = False
                self._close(self._current_use(), item.time)
                self._note_waits(item.data_wait_seconds)

    def _current_use(self) -> Use:
        if self.is_in_pass:
            return "evaluation"
        # A program that only logs may be at work, and never make a step.
        return "starting" if self.is_starting and not self.has_logged else "unassigned"

    def _assign(self, use: Use, time: float) -> float:
        seconds = max(0.0, time - self.until)  # a clock that is set back adds nothing until it has caught up
        self.seconds[use] += seconds
        self.until = max(self.until, time)
        return seconds

    def _wait_for_others(self, time: float) -> None:
        if self.until < self.others_evaluate_until:
            self._assign("evaluation", min(time, self.others_evaluate_until))

    def _close(self, use: Use, time: float) -> None:
        self._wait_for_others(time)
        if self.is_stalled:
            self.recent_stalls += self._assign("stalls", time)
            self.is_stalled = False
        else:
            self._assign(use, time)

    def _close_timed(self, use: Use, time: float, seconds: float | None) -> None:
        """For work that is reported when it is over. Its own length counts, even if it was taken for a stall."""
        if seconds is None:
            self._close("evaluation" if self.is_in_pass else "unassigned", time)
        else:
            self._close(self._current_use(), time - seconds)
            self._assign(use, time)

    def _end_pass(self, time: float, seconds: float | None) -> None:
        if self.is_in_pass:
            self._close("evaluation", time)
        else:
            if seconds is None:
                self.untimed_evaluations += 1
            self._close_timed("evaluation", time, seconds)
        self.is_in_pass = False

    def _add_steps(self, times: list[float], steps: list[int]) -> None:
        self._add_step(times[0], steps[0])
        if times[-1] - times[0] > _PAUSE_SECONDS and max(map(sub, times[1:], times)) > _PAUSE_SECONDS:
            for time, step in zip(times[1:], steps[1:], strict=True):
                self._add_step(time, step)
            return
        if repeats := bisect_right(steps, self.reached):
            self._assign("repeated", min(times[repeats - 1], times[-1]))
        self._assign("steps", times[-1])
        self.steps += len(times) - 1

    def _add_step(self, time: float, step: int) -> None:
        self._wait_for_others(time)
        self.others_evaluate_until = 0.0
        if self.is_starting:  # the first step loads and compiles
            self._close("starting", time)
        elif not self.is_stalled and self._is_a_pause(time - self.until):
            self.recent_pauses += self._assign("unassigned", time)
        else:
            self._close("repeated" if step <= self.reached else "steps", time)
            self.steps += 1
        self.is_starting = self.is_in_pass = False

    def _is_a_pause(self, seconds: float) -> bool:
        usual = self.seconds["steps"] + self.seconds["repeated"]
        return seconds > _PAUSE_SECONDS and seconds * self.steps > _PAUSE_STEPS * usual > 0

    def _note_waits(self, waited: float | None) -> None:
        if waited is None:
            return
        # A stall or a pause may have been one long wait, which must not be taken out of the other steps.
        new = waited - self.waited
        if new >= _MOST_OF_IT * self.recent_stalls:
            self.waited_in_stalls += min(new, self.recent_stalls)
            new -= self.recent_stalls
        if new >= _MOST_OF_IT * self.recent_pauses:
            self.seconds["unassigned"] -= self.recent_pauses
            self.seconds["steps"] += self.recent_pauses
        self.waited, self.measured = waited, self.seconds["steps"]
        self.recent_stalls = self.recent_pauses = 0.0

    def account(self, start: ev.RunStart, now: float) -> Account:
        """Of this attempt alone."""
        seconds = dict(self.seconds)
        seconds["stalls" if self.is_stalled else self._current_use()] += max(0.0, now - self.until)
        unmeasured = seconds["steps"] - self.measured
        seconds["data"] = max(0.0, min(self.waited - self.waited_in_stalls, self.measured))
        seconds["steps"] -= seconds["data"]
        seconds["stragglers"] = max(0.0, min(self.straggled, seconds["steps"]))
        seconds["steps"] -= seconds["stragglers"]
        return Account(
            seconds, start.step, start.time, now, unmeasured, self.untimed_checkpoints, self.untimed_evaluations
        )

    def life(self, start: ev.RunStart, now: float) -> Account:
        """Of the run, up to and with this attempt."""
        own = self.account(start, now)
        return own if self.earlier is None else self.earlier.followed_by(own)
