"""An attempt, and the run that its attempts make up. Which steps supersede which is decided here alone."""

import hashlib
import math
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from eventbus import events as ev
from eventbus._state.rows import Block, Item

SECONDS_TO_ANSWER_A_SIGNAL = 120.0

Key: TypeAlias = tuple[str, float]
_MADE_UP_ID = re.compile("[0-9a-f]{12}")


def suffixed(id: str, first_attempt: str) -> str:
    """What a run is called if an earlier one has its name and id."""
    return f"{id}-{first_attempt[:6]}"


def shortened(id: str) -> str:
    """The first six characters of a generated id, or the whole of an id that the user gave."""
    return id[:6] if _MADE_UP_ID.fullmatch(id) else id


@dataclass(eq=False)
class Outline:
    """How far an attempt got, without its values."""

    start: ev.RunStart
    step: int
    """The furthest step that it reached."""
    time: float
    """The time of its last line, by its own clock."""
    status: ev.Status | None = None
    """None while it has no end."""
    first_step: int | None = None
    epoch: int | None = None
    signalled: tuple[str, float] | None = None
    """The last signal that it got, and when."""

    def note(self, item: Item) -> None:
        if self.status is not None:  # the first release could write a message after the end
            return
        self.time, self.step, self.epoch = max(self.time, item.time), max(self.step, item.step), item.epoch
        if type(item) is ev.RunEnd:
            self.status = item.status
        elif type(item) is Block and item.has_steps:
            if self.first_step is None:
                self.first_step = item.updates[1][0]
            if item.layouts[-1].kind is ev.Log:  # it may have been added to an earlier step
                self.step = max(self.step, item.updates[1][-1])

    def note_heartbeat(self, time: float, signal: str | None) -> None:
        if self.status is None:
            self.time = max(self.time, time)
            if signal is not None:
                self.signalled = signal, time

    def end_without_word(self, cause: str) -> ev.RunEnd:
        """Make a `RunEnd` for an attempt that could not report its own."""
        status: ev.Status = "unknown"
        if self.signalled is not None and self.time - self.signalled[1] < SECONDS_TO_ANSWER_A_SIGNAL:
            status, cause = "interrupted", f"it fell silent after {self.signalled[0]}"
        error = ev.ErrorInfo(type="NoRunEnd", message=cause)
        return ev.RunEnd(
            run=self.start.run, time=self.time, step=self.step, epoch=self.epoch, status=status, error=error
        )

    @property
    def key(self) -> Key:
        """Identifies the attempt in every copy of it. The id alone will not do, as a program may reuse an id."""
        return self.start.run, self.start.time

    @property
    def has_steps(self) -> bool:
        return self.first_step is not None

    @property
    def trains(self) -> bool:
        return self.start.task == "train"


@dataclass(eq=False)
class Attempt(Outline):
    """One start of a job, and its place in its run. `RunRecord.settle` works that place out."""

    heard_at: float = 0.0
    """The time of its last sign of life, by our clock."""
    parts: list[Any] = field(default_factory=list, repr=False)
    """Where its events are, in order."""
    run: "RunRecord" = field(init=False, repr=False)
    main_before: "Attempt | None" = field(default=None, repr=False)
    """The attempt that stood for the run when this one began."""
    goal_before: int = 0
    """The step that the run had reached by then, or was meant to."""
    base: "Attempt | None" = field(default=None, repr=False)
    """The attempt whose steps lead up to this one's start."""
    lineage: str = ""
    """Names all that leads up to its start. A summary that was made on other grounds does not count."""
    known_from: int = 0
    """Above 0 if the run's steps up to this one are not in the record, so that its best may not be the true one."""
    limit: float = math.inf
    """What it measured after this step is superseded, because a later attempt went back to here."""
    only_looked: bool = False
    """Whether it evaluated or predicted with a model that other attempts trained."""
    seconds_before: float = 0.0
    timed_before: "Attempt | None" = field(default=None, repr=False)
    """The last of the attempts that make up those seconds."""
    reached_before: int = 0
    """The furthest step that they made. It repeats its own steps up to there."""

    @property
    def source(self) -> Any:
        """The file that it writes to, or wrote to last."""
        return self.parts[-1][0]

    @property
    def is_guest(self) -> bool:
        """It is a worker's, which logs beside the training and may begin before it."""
        return not self.trains and self.start.origin is not None and self.start.origin.source is not None

    @property
    def is_preview(self) -> bool:
        """It came before any training, as an evaluation does that runs before its checkpoint is loaded."""
        return not self.has_steps and not self.start.step


def kept_part(item: Item, limit: float) -> Item | None:
    """What is left of an item if the measurements after the step `limit` are superseded."""
    if type(item) is Block:
        steps = item.places()[1]
        return item if max(steps) <= limit else item.only(step <= limit for step in steps)
    return None if item.__traits__.measures and item.step > limit else item


def is_a_look(start: ev.RunStart, status: ev.Status | None, *, has_steps: bool, goal: int) -> bool:
    """Whether an attempt at a run that has trained only evaluated it. That must not make a dead run look finished."""
    if start.task != "train":
        return True
    return not has_steps and status == "finished" and start.step < max(goal, start.total_steps or 0)


@dataclass(frozen=True)
class Labels:
    """What `eventbus label` has given a run. Views show them, and they have no part in its identity."""

    name: str | None = None
    tags: tuple[str, ...] = ()
    removed_tags: tuple[str, ...] = ()
    note: str | None = None


@dataclass(eq=False)
class RunRecord:
    """One job as its user thinks of it."""

    id: str
    name: str
    first_attempt: str
    unique_id: str
    """The id, with a suffix if an earlier run of this name has the same."""
    short_id: str = ""
    """For tables: the start of a generated id if no other run answers to that, or else the whole."""
    parent: Attempt | None = field(default=None, repr=False)
    """The attempt of another run that this one branches from, if that is among those read."""
    attempts: list[Attempt] = field(default_factory=list)
    main: Attempt = field(init=False, repr=False)
    """The attempt whose status and settings are the run's: the last that trained, or tried to."""
    chain: list[Attempt] = field(default_factory=list, repr=False)
    """The attempts whose steps make up the run's curves."""
    seconds: float = 0.0
    """The time of its attempts at training, without the waits between them."""
    labels: Labels = field(default=Labels(), repr=False)

    @property
    def shown_name(self) -> str:
        return self.labels.name or self.name

    @property
    def tags(self) -> list[str]:
        given = dict.fromkeys((*self.main.start.tags, *self.labels.tags))
        return [tag for tag in given if tag not in self.labels.removed_tags]

    def add(self, attempt: Attempt) -> None:
        before = self.main if self.attempts else None
        attempt.run, attempt.main_before = self, before
        self.attempts.append(attempt)
        attempt.only_looked = False
        if before is not None and before.trains:
            reached = self.chain[-1].step if self.chain else 0  # `before` may have died before its first step
            attempt.goal_before = max(reached, before.step, before.start.total_steps or 0)
            if attempt.goal_before and not (before.start.total_steps or attempt.start.total_steps):
                attempt.goal_before = attempt.start.step + 1  # nothing shows that the run has no more steps to make
            attempt.only_looked = is_a_look(
                attempt.start, attempt.status, has_steps=attempt.has_steps, goal=attempt.goal_before
            )
        if not attempt.only_looked:
            self.main = attempt
        attempt.base = self.base_at(attempt.start.step) if attempt.trains else None
        attempt.lineage, attempt.known_from = _lineage_of(attempt), self._known_from(attempt)
        if self._is_extended_by(attempt):
            while self.chain and self.chain[-1].start.step > attempt.start.step:
                self.chain.pop()
            self.chain.append(attempt)

    def _known_from(self, attempt: Attempt) -> int:
        if attempt.base is not None:
            return attempt.base.known_from
        is_a_branch = self.parent is not None or attempt.start.parent is not None
        if is_a_branch and any(each.start.run == self.first_attempt for each in self.attempts):
            return 0  # it is judged by its own values
        return attempt.start.step if attempt.trains else 0

    def remove(self, attempt: Attempt) -> None:
        others = [each for each in self.attempts if each is not attempt]
        self.attempts, self.chain = [], []
        for each in others:
            self.add(each)

    def _is_extended_by(self, attempt: Attempt) -> bool:
        """An attempt with no steps supersedes nothing, and counts only if it goes on from the run's last step."""
        if attempt.has_steps or not self.chain:
            return attempt.has_steps
        return not attempt.only_looked and attempt.start.step >= self.chain[-1].step

    def base_at(self, step: int) -> Attempt | None:
        if not step:
            return None
        return next((each for each in reversed(self.chain) if each.start.step <= step), None)

    def settle(self) -> None:
        """Work out what each attempt's successors, and the time that has passed, mean for it."""
        limit = math.inf
        for attempt in reversed(self.attempts):
            # If a later attempt went back to before its start, nothing of it is on the run's curves.
            attempt.limit = limit if limit >= attempt.start.step else -1
            if attempt.is_guest:
                attempt.limit = math.inf
            attempt.only_looked |= self.trains and not attempt.trains
            if attempt.has_steps:
                limit = min(limit, attempt.start.step)
        self.seconds, timed, reached = 0.0, None, 0
        for attempt in self.attempts:
            attempt.seconds_before, attempt.timed_before, attempt.reached_before = self.seconds, timed, reached
            if not attempt.only_looked:
                self.seconds += attempt.time - attempt.start.time
                timed = attempt
            if attempt.has_steps:
                reached = max(reached, attempt.step)

    @property
    def own_ids(self) -> set[str]:
        """All that a listing may have shown for it, and that a job may so be given."""
        return {self.id, self.unique_id, shortened(self.id), suffixed(self.id, self.first_attempt)}

    @property
    def ids(self) -> set[str]:
        """A branch that began under its parent's id has added a suffix, and its job may pass the bare id again."""
        bare = self.id.removesuffix(suffixed("", self.first_attempt))
        return {*self.own_ids, bare, shortened(bare)}

    @property
    def trains(self) -> bool:
        return self.main.trains

    @property
    def step(self) -> int:
        """An attempt that has made no step leaves the run where it was."""
        return self.chain[-1].step if self.chain and not self.main.has_steps else self.main.step

    @property
    def first_start(self) -> ev.RunStart:
        """Of its training, which an evaluation may have come before."""
        first = next((each for each in self.attempts if not each.is_preview), None)
        return (first or next((each for each in self.attempts if each.trains), self.attempts[0])).start

    @property
    def parent_id(self) -> str | None:
        """An attempt that never learnt its step has only taken over the parent of the run that it hoped to continue."""
        if self.parent is not None:
            return self.parent.run.unique_id
        return None if self.first_start.awaits_step else self.first_start.parent

    @property
    def parent_step(self) -> int:
        """Where a branch leaves its parent. That is earlier than its start, if it has gone back since."""
        return min(self.first_start.step, self.chain[0].start.step) if self.chain else self.first_start.step

    def ancestors(self) -> list[tuple[Attempt, int]]:
        """The attempts that lead up to a branch, from the oldest, each with the last of its steps that counts."""
        found: list[tuple[Attempt, int]] = []
        attempt: Attempt | None = self.parent
        step = self.parent_step
        while attempt is not None and len(found) < _MOST_ANCESTORS:
            found.append((attempt, step))
            step = min(step, attempt.start.step)
            attempt = attempt.base or attempt.run.parent
        return found[::-1]


_MOST_ANCESTORS = 100_000  # files that were edited could name each other as parents


def _lineage_of(attempt: Attempt) -> str:
    if (base := attempt.base) is None:
        return ""
    # Its first step and its number of parts show if some of it had been moved out of sight.
    grounds = base.lineage, base.key, min(base.step, attempt.start.step), base.first_step, len(base.parts)
    return hashlib.sha256(repr(grounds).encode()).hexdigest()[:16]
