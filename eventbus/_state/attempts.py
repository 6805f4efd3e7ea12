"""An attempt, and the run that its attempts make up."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from eventbus import events as ev
from eventbus._state.rows import Block, Item, first_of
from eventbus._state.snapshot import RunState

_CLOCK_SKEW_SECONDS = 60.0
SECONDS_TO_ANSWER_A_SIGNAL = 120.0

Key: TypeAlias = tuple[str, float]


@dataclass(eq=False)
class Attempt:
    """What is known of one start of a job."""

    start: ev.RunStart
    step: int
    """The furthest step that the attempt reached."""
    time: float
    """The time of the attempt's last sign of life."""
    status: ev.Status | None = None
    """None while it has no end."""
    has_steps: bool = False
    epoch: int | None = None
    signalled: tuple[str, float] | None = None
    """The last signal that it got, and when."""
    source: object = None
    """The file that records the attempt. `began_at` and `spoke_at` are the positions of its first and last lines."""
    began_at: int = 0
    spoke_at: int = 0
    settings: dict[str, Any] = field(init=False)
    """Its configuration as of its first step."""
    run: "RunRecord" = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.settings = self.start.config

    @classmethod
    def beginning_with(cls, first: Item, source: object = None, position: int = 0) -> "Attempt":
        """Make an attempt from its first item. If that is not a `RunStart`, the attempt's id serves as its name."""
        if type(first) is not ev.RunStart:
            opening = first_of(first)
            first = ev.RunStart(run=first.run, name=first.run, time=opening.time, step=max(0, opening.step - 1))
        return cls(first, first.step, first.time, source=source, began_at=position, spoke_at=position)

    @classmethod
    def as_of(cls, state: RunState) -> "Attempt":
        start = state.start or ev.RunStart(run=state.run, name=state.name, time=state.time - state.elapsed)
        status = state.end.status if state.end else None
        attempt = cls(start, state.step, state.time, status, has_steps=state.step > start.step)
        attempt.settings = dict(state.config)
        return attempt

    def note(self, item: Item, position: int = 0) -> None:
        if self.status is not None:  # version 0.1 could write a message after the end
            return
        self.time, self.spoke_at = max(self.time, item.time), position
        self.step, self.epoch = max(self.step, item.step), item.epoch
        if type(item) is ev.Step or (type(item) is Block and item.has_steps):
            self.has_steps = True
        elif type(item) is ev.RunEnd:
            self.status = item.status
        elif type(item) is ev.ConfigUpdate and not self.has_steps:
            self.settings = {**self.settings, **item.config}

    def note_heartbeat(self, time: float, signal: str | None, position: int) -> None:
        if self.status is None:
            self.time, self.spoke_at = max(self.time, time), position
            self.signalled = self.signalled if signal is None else (signal, time)

    def end_without_word(self, cause: str) -> ev.RunEnd:
        """Make a `RunEnd` for an attempt that could not report its own."""
        name, time = self.signalled or ("", -math.inf)
        was_signalled = self.time - time < SECONDS_TO_ANSWER_A_SIGNAL
        error = ev.ErrorInfo(type="NoRunEnd", message=f"it fell silent after {name}" if was_signalled else cause)
        status: ev.Status = "interrupted" if was_signalled else "unknown"
        return ev.RunEnd(
            run=self.start.run, time=self.time, step=self.step, epoch=self.epoch, status=status, error=error
        )

    @property
    def only_looked(self) -> bool:
        """Whether it evaluated or predicted with a model that other attempts trained."""
        return self.run.trains and not (
            self.trains and (self.has_steps or self.status != "finished" or self is self.run.main)
        )

    @property
    def key(self) -> Key:
        """Identifies the attempt in every record of it. The id alone will not do, as a program may reuse an id."""
        return self.start.run, self.start.time

    @property
    def may_continue(self) -> bool:
        """False for an attempt that is plainly the first of its run."""
        return bool(self.start.step or self.start.continues or self.given_id is not None)

    @property
    def trains(self) -> bool:
        return self.start.task == "train"

    @property
    def given_id(self) -> str | None:
        """The id of the run that the attempt was told to continue. None if the attempt made up its own id."""
        return None if self.start.id == self.start.run else self.start.id

    def was_alive_at(self, later: "Attempt") -> bool:
        """Whether the record shows that this attempt was still running after `later` began."""
        skew = 0.0 if self.start.host == later.start.host else _CLOCK_SKEW_SECONDS
        if self.source is not None and self.source == later.source:  # the order of lines needs no clock
            return self.spoke_at > later.began_at and self.time >= later.start.time - skew
        return self.time > later.start.time + skew


@dataclass(eq=False)
class RunRecord:
    """One job as its user thinks of it."""

    id: str
    name: str
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def main(self) -> Attempt:
        """The attempt whose status and settings are the run's: the last that trained, or tried to."""
        main, *later = self.attempts
        for attempt in later:
            # An attempt that only evaluated a checkpoint must not make a run that died look finished.
            goal = max(main.step, attempt.start.total_steps or main.start.total_steps or 0) if main.trains else 0
            only_looked = not attempt.has_steps and attempt.status == "finished" and attempt.start.step < goal
            if not main.trains or (attempt.trains and not only_looked):
                main = attempt
        return main

    @property
    def has_steps(self) -> bool:
        return any(attempt.has_steps for attempt in self.attempts)

    @property
    def trains(self) -> bool:
        return any(attempt.trains for attempt in self.attempts)

    def up_to(self, attempt: Attempt) -> list[Attempt]:
        return self.attempts[: self.attempts.index(attempt) + 1]

    def seconds(self, before: Attempt | None = None) -> float:
        """The time of its attempts at training, without the waits between them."""
        attempts = self.attempts if before is None else self.up_to(before)[:-1]
        return sum(each.time - each.start.time for each in attempts if not each.only_looked)

    def kept_until(self, attempt: Attempt) -> float:
        """The last step of `attempt` that still counts, because a later attempt repeated the steps after it."""
        later = self.attempts[self.attempts.index(attempt) + 1 :]
        return min((each.start.step for each in later if each.has_steps), default=math.inf)
